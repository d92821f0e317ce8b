"""Launches from C, and CUDA graphs. "mock" tests look inside the mock driver."""

import signal
import subprocess
import sys
import time
from importlib.resources import files

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import mock_cuda
from support.cuda_arrays import W, X, Y, compiled, shared, to_device
from support.mock_cuda import changes
from support.onnx_text import floats, parse

import tenfuse

pytestmark = [pytest.mark.gpu, pytest.mark.slow, pytest.mark.usefixtures("cuda")]

COUNTS = "launches", "graph_launches", "node_updates"
LOOP = """(int64 count, float[64] x) => (float[] y) {
    y = Loop(count, "", x) <body = step (int64 i, bool go, float[64] a) => (bool go, float[64] c) {
        b = Add(a, w)  c = Neg(b)
    }>
}"""


def test_mock_a_call_that_repeats_its_shapes_replays_a_graph():
    model = compiled()

    def counts(x):
        return changes(lambda: assert_array_equal(model.run({"x": x})["y"], -(x * W)), *COUNTS)

    long = floats(100, 64)
    assert [counts(long), counts(2 * long), counts(3 * long)] == [[2, 0, 0], [2, 1, 0], [2, 1, 0]]
    assert [counts(X), counts(X), counts(long), counts(X)] == [[2, 0, 0], *[[2, 1, 0]] * 3]
    assert counts(X[:4]) == [2, 1, 2]  # The grids are the same, but not the sizes.


def test_a_replay_follows_arrays_and_a_workspace_that_have_moved():
    model = compiled()
    inputs = [to_device(n * X) for n in range(6)]
    results = [model.run({"x": x})["y"] for x in inputs[:4]]
    model.run({"x": floats(300, 64)})
    results.append(model.run({"x": inputs[4]})["y"])
    model.release()
    results.append(model.run({"x": inputs[5]})["y"])
    assert_array_equal(results, [-(n * X * W) for n in range(6)])


def test_more_shapes_than_there_are_graphs():
    model = shared()
    for rows in [*range(16, 16 * 40, 16)] * 2:
        for x in (floats(rows, 64), floats(rows, 64, seed=1)):
            assert_array_equal(model.run({"x": x})["y"], -(x * W))


def test_each_arm_of_a_branch_replays_its_own_launches():
    text = """(bool c, float[64] x) => (float[] y) { y = If(c) <
        then_branch = one () => (float[] a) { e = Abs(x) a = Neg(e) },
        else_branch = other () => (float[] b) { f = Neg(x) b = Relu(f) }
    > }"""
    model = tenfuse.compile(parse(text), target="cuda", fusion="none")
    for condition in (True, False, False, True, True, False):
        y = model.run({"c": to_device(np.array(condition)), "x": W})["y"]
        assert_array_equal(y, -abs(W) if condition else np.maximum(-W, 0))


@pytest.fixture
def loop():
    return tenfuse.compile(parse(LOOP, w=np.ones(64, np.float32)), target="cuda", fusion="none")


def test_a_loop_with_more_launches_than_a_trace_holds(loop):
    x = np.arange(64, dtype=np.float32)
    for count in (1501, 1501, 1500, 3):
        assert_array_equal(loop.run({"count": count, "x": x})["y"], -x - 1 if count % 2 else x)


def test_no_python_runs_between_launches(loop):
    def calls(count):
        seen = []
        sys.setprofile(lambda frame, event, argument: seen.append(event))
        try:
            loop.run({"count": count, "x": W})
        finally:
            sys.setprofile(None)
        return len(seen)

    calls(1)
    assert calls(200) == calls(1)


def test_a_signal_ends_a_long_loop(loop):
    loop.run({"count": 1, "x": W})
    old, start = signal.signal(signal.SIGALRM, signal.default_int_handler), time.monotonic()
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            loop.run({"count": 1 << 40, "x": W})
    finally:
        signal.signal(signal.SIGALRM, old)
    assert time.monotonic() - start < 60
    assert_array_equal(loop.run({"count": 1, "x": W})["y"], -(W + 1))


def test_mock_a_failed_launch_ends_the_call():
    model, launches = compiled(), mock_cuda.variable("launches")
    for _ in range(4):  # alone, in a new graph, and so again
        mock_cuda.variable("failing_launch").value = failing = launches.value + 1
        with pytest.raises(tenfuse.ResourceError, match="CUDA_ERROR_LAUNCH_FAILED"):
            model.run({"x": X})
        assert launches.value == failing
    for _ in range(3):
        assert_array_equal(model.run({"x": X})["y"], Y)


def test_mock_our_declarations_of_the_driver_are_those_of_its_header():
    from tenfuse.runtime.gpu.cuda_launcher import DRIVER_FUNCTIONS, DRIVER_VERSION

    ours = files("tenfuse.backends.gpu").joinpath("launch_cuda.h").read_text()
    ours = ours[ours.index("typedef struct {") : ours.index("} tf_driver;")] + "} tf_driver;"
    typedefs = open(f"{mock_cuda.headers()}/cudaTypedefs.h").read()  # noqa: SIM115
    fields = {"function": "func", "grid": "gridDimX", "block": "blockDimX", "extra": "extra"}
    fields |= {"shared_bytes": "sharedMemBytes", "arguments": "kernelParams", "context": "ctx"}
    checks = ["sizeof(tf_node) == sizeof(CUDA_KERNEL_NODE_PARAMS_v2)"]
    checks += [
        f"offsetof(tf_node, {a}) == offsetof(CUDA_KERNEL_NODE_PARAMS_v2, {b})"
        for a, b in fields.items()
    ]
    for number, name in enumerate(DRIVER_FUNCTIONS):
        version = next(x for x in range(DRIVER_VERSION, 0, -10) if f"PFN_{name}_v{x})" in typedefs)
        checks.append(f"offsetof(tf_driver, {name}) == 8 * {number}")
        checks.append(f"alike(tf_driver().{name}, PFN_{name}_v{version}())")
    source = f"""
        #include <cudaTypedefs.h>
        #include <stddef.h>
        #include <type_traits>
        {ours}
        template <class... A, class... B> constexpr bool alike(int (*)(A...), CUresult (*)(B...)) {{
          return ((sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B>) && ...);
        }}
    """ + "".join(f"static_assert({check});\n" for check in checks)
    command = ["c++", "-std=c++17", "-fsyntax-only", f"-I{mock_cuda.headers()}", "-x", "c++", "-"]
    subprocess.run(command, input=source, text=True, check=True)
