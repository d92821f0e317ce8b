"""A GPU model behaves as one for the CPU does: faults, limits, threads, files and missing parts."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import gpus
from support.cuda_arrays import to_device
from support.onnx_text import floats, parse

import tenfuse
from tenfuse.cli import main
from tenfuse.runtime.gpu.arrays import DeviceArray

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

TABLE = floats(10, 4)
TEXT = """(int64[n] i, int64[m] j) => (float[] y) {
    [first] a = Gather(table, i)
    b = Neg(a)
    [second] y = Gather(b, j)
}"""
FEEDS = {"i": np.int64([3, -1, 0]), "j": np.int64([2, 1])}
EXPECTED = -TABLE[[0, 9]]


@cache
def lookups(target, **options):
    return tenfuse.compile(parse(TEXT, table=TABLE), target=target, fusion="none", **options)


@pytest.mark.parametrize("feeds", [{"i": np.int64([0, 10])}, {"j": np.int64([0, -4])}])
def test_an_index_out_of_range_is_reported_as_on_the_cpu(target, feeds):
    messages = []
    for model in (lookups("cpu"), lookups(target)):
        with pytest.raises(tenfuse.InputError, match="out of range") as raised:
            model.run(FEEDS | feeds)
        messages.append(str(raised.value))
        assert_array_equal(model.run(FEEDS)["y"], EXPECTED)
    assert messages[0] == messages[1]


def test_results_are_the_callers_and_out_is_filled(target):
    model, strided = lookups(target), np.zeros((4, 2), np.float32).T
    first = model.run(FEEDS)["y"]
    assert model.run(FEEDS | {"j": [0, 0]}, {"y": strided})["y"] is strided
    model.release()
    assert model.run(FEEDS | {"j": np.int64([])})["y"].shape == (0, 4)
    assert_array_equal(first, EXPECTED)
    assert_array_equal(strided, -TABLE[[3, 3]])


def test_a_numpy_array_may_be_an_input_and_the_output(target):
    text = "(float[70, 70] x) => (float[] y) { y = Transpose(x) }"
    x, expected = floats(70, 70).copy(), floats(70, 70).T.copy()
    tenfuse.compile(parse(text), target=target).run({"x": x}, {"y": x})
    assert_array_equal(x, expected)


def test_arrays_on_the_device_are_inputs_and_outputs(target):
    model, here = lookups(target), np.zeros_like(EXPECTED)
    feeds = {name: to_device(x, kind=target) for name, x in FEEDS.items()}
    there = to_device(here, kind=target)
    assert model.run(FEEDS, {"y": there})["y"] is there
    model.run(feeds, {"y": here})
    result = model.run(feeds)["y"]
    assert isinstance(result, DeviceArray)
    assert_array_equal([there, here, result], [EXPECTED] * 3)


def test_a_call_without_checks_may_write_into_its_input(target):
    """The output has the rows of a buffer that follow the input's."""
    model = tenfuse.compile(parse("(float[2, 4] x) => (float[] y) { y = Neg(x) }"), target=target)
    executable, whole = model._first.executable, to_device(TABLE, kind=target)
    x, y = (replace(whole, shape=(2, 4), offset=offset) for offset in (0, 32))
    with whole.queue as queue:
        executable.call(queue, np.int64([2, 4]), 0, [x], [y])
    assert_array_equal(whole, np.concatenate([TABLE[:2], -TABLE[:2], TABLE[4:]]))


def test_sizes_that_depend_on_values_give_numpy_arrays_and_fill_any_out(target):
    text = "(float[6] x) => (int64[] places, float[] y) { places = NonZero(x) y = Neg(x) }"
    model, x = tenfuse.compile(parse(text), target=target), np.float32([0, 3, 0, 0, 5, 7])
    feeds = {"x": to_device(x, kind=target)}
    assert [type(y) for y in model.run(feeds).values()] == [np.ndarray] * 2
    places, y, short = (
        to_device(a, kind=target) for a in (np.int64([[0] * 3]), x, np.int64([[0]]))
    )
    with pytest.raises(tenfuse.InputError, match=r"int64 of shape \[1, 3\]"):
        model.run(feeds, {"y": y, "places": short})
    assert_array_equal(y, x)
    assert model.run(feeds, {"places": places, "y": y}) == {"places": places, "y": y}
    assert_array_equal(places, [[1, 4, 5]])
    assert_array_equal(y, -x)


def test_bad_arguments_are_refused(target):
    model = lookups(target)
    with pytest.raises(tenfuse.InputError, match="must be int64"):
        model.run(FEEDS | {"i": np.float32([1])})
    with pytest.raises(tenfuse.InputError, match="has rank 2"):
        model.run(FEEDS | {"i": np.int64([[1]])})
    with pytest.raises(tenfuse.InputError, match="of shape"):
        model.run(FEEDS, {"y": np.zeros(3, np.float32)})
    with pytest.raises(tenfuse.ResourceError, match="above the workspace_limit"):
        lookups(target, workspace_limit=4096).run(FEEDS | {"i": np.zeros(1000, np.int64)})


def test_calls_from_many_threads_are_right(target):
    model = lookups(target)

    def call(count):
        i = np.arange(count) % 10
        assert_array_equal(model.run({"i": i, "j": np.arange(count)})["y"], -TABLE[i])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(1, 400, 9)))


def test_a_profile_has_a_time_for_each_launch(target):
    assert [x.seconds > 0 for x in lookups(target)._timed_report(FEEDS).kernels] == [True] * 3


def test_a_model_saves_and_pickles(target, tmp_path, monkeypatch):
    model = lookups(target)
    model.save(tmp_path / "model.tenfuse")
    pickled = pickle.dumps(model)
    monkeypatch.setenv("CC", "missing")
    for again in (tenfuse.load(tmp_path / "model.tenfuse"), pickle.loads(pickled)):
        assert again.explain().to_dict() == model.explain().to_dict()
        assert_array_equal(again.run(FEEDS)["y"], EXPECTED)
        with pytest.raises(tenfuse.InputError, match="'second': the index 7"):
            again.run(FEEDS | {"j": [7]})


def test_the_command_takes_a_target(target, tmp_path, capsys):
    path = tmp_path / "model.onnx"
    path.write_bytes(parse(TEXT, table=TABLE).SerializeToString())
    assert main(["explain", str(path), "--target", target]) == 0
    assert f"bytes on {target}" in capsys.readouterr().out


def test_a_device_that_is_not_there_is_missed_only_by_a_call(target):
    model = lookups(f"{target}:99")
    assert len(model.explain().kernels) == 3
    with pytest.raises(tenfuse.ResourceError, match="device 99"):
        model.run(FEEDS)


def test_a_device_out_of_memory_names_the_remedy(target):
    text = "(float[n] x) => (float[] y) { c = Unsqueeze(x, one) p = Sub(c, x) y = ReduceMax(p) }"
    model = tenfuse.compile(parse(text, one=np.int64([1])), target=target, fusion="none")
    with pytest.raises(tenfuse.ResourceError, match=r"out of memory.*smaller inputs"):
        model.run({"x": np.zeros(1 << 20, np.float32)})
    assert model.run({"x": np.float32([1, 4])})["y"] == 3


_ATTEMPT = """
import os, sys, numpy as np, tenfuse
from support.onnx_text import parse
{}
try:
    model = tenfuse.compile(parse("(float[3] x) => (float[] y) {{ y = Neg(x) }}"), target={!r})
    print(model.explain())
    {}
    model.run({{"x": np.zeros(3, np.float32)}})
except tenfuse.ResourceError as error:
    print(error, flush=True)
    os._exit(0)  # In a forked child, PoCL would wait for threads that are not there.
"""


@pytest.mark.parametrize(("kind", "package"), [("cuda", "cuda"), ("opencl", "pyopencl")])
def test_a_missing_extra_names_the_remedy(kind, package):
    printed = gpus.python("-c", _ATTEMPT.format(f"sys.modules[{package!r}] = None", kind, ""))
    assert f"pip install {package}" in printed.replace("'", "")


@pytest.mark.parametrize("kind", ["cuda", "opencl"])
def test_with_no_driver_a_model_compiles_and_explains(kind, tmp_path):
    hidden = {"OCL_ICD_VENDORS": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    printed = gpus.python("-c", _ATTEMPT.format("", gpus.installed(kind), ""), **hidden)
    assert "k0_neg" in printed
    assert "driver" in printed


def test_a_forked_child_is_told_that_it_cannot_use_opencl():
    fork = "sys.stdout.flush(); os.fork() and (os.wait(), os._exit(0))"
    assert "'spawn'" in gpus.python("-c", _ATTEMPT.format("", gpus.ready("opencl"), fork))


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "opencl:0:1", None, 0])
def test_an_unknown_target_is_refused(name):
    with pytest.raises(tenfuse.InputError, match="target must be"):
        tenfuse.compile(parse(TEXT, table=TABLE), target=name)
