"""A CUDA device: its memory, context and limits. "mock" tests look inside the mock driver."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import gpus, mock_cuda
from support.cuda_arrays import W, X, Y, compiled, shared, to_device
from support.gpu_programs import Program, scans
from support.mock_cuda import changes
from support.onnx_text import floats, parse

import tenfuse
from tenfuse.runtime.gpu.device import open_device

pytestmark = [pytest.mark.gpu, pytest.mark.slow, pytest.mark.usefixtures("cuda")]

KIB = 1024


def test_inputs_and_results_stay_on_the_device():
    first = shared().run({"x": to_device(X)})["y"]
    second = shared().run({"x": first})["y"]
    assert first.__dlpack_device__() == (2, 0)
    assert_array_equal(first, Y)
    assert_array_equal(second, X * W * W)
    assert shared().run({"x": to_device(X[:0])})["y"].shape == (0, 64)


def test_a_device_array_reaches_the_general_variant():
    model = tenfuse.compile(
        parse("(float[n] a, float[m] b) => (float[] y) { y = Add(a, b) }"), target="cuda"
    )
    assert_array_equal(model.run({"a": to_device(W), "b": W[:1]})["y"], W + W[0])


def test_an_array_that_is_not_aligned_to_16_bytes_gives_the_same():
    model = tenfuse.compile(
        parse("(float[5, 64] x) => (float[] y) { y = Softmax(x) }"), target="cuda"
    )
    room = to_device(np.zeros(3 * X.size, np.float32))
    expected = model.run({"x": X})["y"]
    for start, end in ((4, 0), (0, 8), (12, 4)):
        x, y = (
            type(room)(room.queue, room.memory, X.shape, X.dtype, offset)
            for offset in (start, X.nbytes + 16 + end)
        )
        x.write(X)
        assert_array_equal(model.run({"x": x}, {"y": y})["y"], expected)


def test_four_scans_over_long_rows_are_one_kernel_in_shared_memory():
    program = scans(6, 24_000, count=4)
    model = program.compile("cuda", scratch_limit=102_400)
    (kernel,) = model.explain().kernels
    assert 96_000 < kernel.scratch_bytes <= 102_400
    assert model.workspace_bytes() == 0
    program.check(model)
    assert len(program.compile("cuda", scratch_limit=48 * KIB).explain().kernels) == 4


def test_the_cost_model_opts_in_up_to_the_devices_limit():
    most = open_device("cuda", 0).limits.shared_bytes
    program = scans(512, (most - KIB) // 4096 * 1024, count=2)
    (kernel,) = program.compile("cuda").explain().kernels
    assert most - 5 * KIB < kernel.scratch_bytes <= most
    too_long = scans(512, most // 4 + 1024, count=2).compile("cuda", scratch_limit=1 << 20)
    assert len(too_long.explain().kernels) == 2


def test_with_no_device_only_scratch_limit_opts_in():
    """So that the model runs on any card."""
    program = scans(512, 24_000, count=4)
    assert len(program.compile("cuda:99").explain().kernels) == 4
    assert len(program.compile("cuda:99", scratch_limit=102_400).explain().kernels) == 1


def test_mock_a_smaller_card_refuses_only_the_calls_that_it_cannot_hold(tmp_path):
    text = "a = CumSum(x, one) y = CumSum<reverse = 1>(a, one)"
    program = Program(text, {"x": floats(2, 64)}, {"one": np.int64(1)}, free={"x": (2, "n")})
    model = program.compile("cuda", fusion="greedy")
    program.check(model, x=floats(2, 30_000))
    assert mock_cuda.variable("last_shared_bytes").value >= 120_000
    model.save(tmp_path / "model")
    moved = tenfuse.load(tmp_path / "model")
    object.__setattr__(moved._first.best.artifact.device, "number", 2)  # with 64 KiB
    with pytest.raises(tenfuse.ResourceError, match="more shared memory than the CUDA device 2"):
        moved.run({"x": floats(2, 30_000)})
    program.check(moved, x=floats(2, 15_000))


def test_mock_a_second_call_moves_only_its_inputs_and_outputs():
    model, x = compiled(), to_device(X)
    model.run({"x": X})
    counts = "bytes_to_device", "bytes_to_host", "allocations", "launches"
    assert changes(lambda: model.run({"x": X}), *counts) == [X.nbytes, X.nbytes, 0, 2]
    assert changes(lambda: model.run({"x": x}), *counts) == [0, 0, 1, 2]


@pytest.mark.parametrize("number", [0, 2], ids=["with pools", "without"])
def test_mock_memory_goes_back_on_release_and_with_the_model(number):
    def held():
        gc.collect()
        return np.array([mock_cuda.variable(x).value for x in ("allocated", "graphs", "modules")])

    before, model = held(), compiled(f"cuda:{number}")
    for _ in range(3):
        assert_array_equal(model.run({"x": to_device(X, number)})["y"], Y)
    model.release()
    assert list(held() - before) == [W.nbytes, 2, 1]
    assert number or mock_cuda.variable("pooled").value == 0
    assert_array_equal(model.run({"x": X})["y"], Y)
    del model
    assert list(held() - before) == [0, 0, 0]


@pytest.mark.parametrize("current", [None, 0])
def test_mock_a_threads_context_is_as_it_was_after_a_call(current):
    from cuda.bindings import driver
    from cuda.core import Device

    def context():
        return int(driver.cuCtxGetCurrent()[1])

    def calls():
        if current is not None:
            Device(current).set_current()
        before, model = context(), shared("cuda:1")
        assert bool(before) == (current is not None)
        assert_array_equal(model.run({"x": to_device(X, 1)})["y"], Y)
        assert mock_cuda.variable("last_device").value == 1
        with pytest.raises(tenfuse.InputError, match="Move it to the CUDA device 1"):
            model.run({"x": to_device(X)})
        model.release()
        assert context() == before

    with ThreadPoolExecutor(1) as thread:
        thread.submit(calls).result()


def test_mock_kernels_are_built_again_for_another_architecture():
    code = shared()._first.best.artifact.device
    rebuilt = open_device("cuda", 1).built(code, "sm_90")
    assert (code.architecture, rebuilt.architecture) == ("sm_80", "sm_90")
    assert rebuilt.binary.startswith(b"\x7fELF")
    assert rebuilt.binary != code.binary


def test_cuda_files_of_the_first_release_give_what_they_gave(tmp_path):
    """They were made by `support.stored_files`, from two of its cases, on the mock."""
    script = """
import pathlib, sys, tarfile
from support import gpus, stored_files
gpus.ready("cuda")
with tarfile.open(pathlib.Path(gpus.__file__).parents[1] / "model/cuda1.tar.xz") as tar:
    for member in tar:
        pathlib.Path(sys.argv[1], member.name).write_bytes(tar.extractfile(member).read())
for name in "cuda.tenfuse", "cuda_drawing.pickle":
    stored_files.check(pathlib.Path(sys.argv[1], name))
    print(name)
"""
    assert gpus.python("-c", script, tmp_path).split() == ["cuda.tenfuse", "cuda_drawing.pickle"]
