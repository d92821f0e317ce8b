"""The CUDA runtime through the real cuda-core. Tests named "mock" look inside the mock driver."""

import gc
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import gpus, mock_cuda
from support.onnx_text import floats, parse

import tenfuse
from tenfuse.base.dtypes import DType
from tenfuse.runtime.gpu.device import Memory, open_device

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

W, X = floats(64), floats(5, 64)
TEXT = "(float[n, 64] x) => (float[] y) { a = Mul(x, w) y = Neg(a) }"


@pytest.fixture(autouse=True)
def cuda():
    gpus.ready("cuda")


def compiled(target="cuda"):
    return tenfuse.compile(parse(TEXT, w=W), target=target, fusion="none")


shared = cache(compiled)


def to_device(array, number=0):
    device = open_device("cuda", number)
    with device.active():
        view = device.result(array.shape, array.dtype)
        if array.size:
            device.write(Memory(None, view.ptr, 0), 0, array)
    return view


def to_host(view):
    device, array = open_device("cuda", view.device_id), np.empty(view.shape, view.dtype)
    with device.active():
        device.read(Memory(None, view.ptr, 0), 0, array)
    return array


def changes(action, *names):
    before = [mock_cuda.variable(name).value for name in names]
    action()
    return [mock_cuda.variable(x).value - old for x, old in zip(names, before, strict=True)]


def test_inputs_and_results_stay_on_the_device():
    first = shared().run({"x": to_device(X)})["y"]
    second = shared().run({"x": first})["y"]
    assert first.__dlpack_device__() == (2, 0)
    assert_array_equal(to_host(first), -(X * W))
    assert_array_equal(to_host(second), X * W * W)
    assert shared().run({"x": to_device(X[:0])})["y"].shape == (0, 64)


def test_out_may_be_on_either_side():
    there, here = to_device(0 * X), 0 * X
    assert shared().run({"x": X}, {"y": there})["y"] is there
    shared().run({"x": to_device(X)}, {"y": here})
    assert_array_equal(to_host(there), -(X * W))
    assert_array_equal(here, -(X * W))


def test_a_device_array_reaches_the_general_variant():
    model = tenfuse.compile(
        parse("(float[n] a, float[m] b) => (float[] y) { y = Add(a, b) }"), target="cuda"
    )
    assert_array_equal(to_host(model.run({"a": to_device(W), "b": W[:1]})["y"]), W + W[0])


def test_the_host_reads_a_condition_that_is_on_the_device():
    text = """(bool c, float[64] x) => (float[] y) { y = If(c) <
        then_branch = one () => (float[] a) { a = Neg(x) },
        else_branch = other () => (float[] b) { b = Abs(x) }
    > }"""
    model = tenfuse.compile(parse(text), target="cuda")
    for condition, expected in ((True, -W), (False, abs(W))):
        y = model.run({"c": to_device(np.array(condition)), "x": W})["y"]
        assert_array_equal(to_host(y), expected)


@pytest.mark.parametrize("dtype", DType, ids=lambda dtype: dtype.value)
def test_every_element_type_passes_through_dlpack(dtype):
    device = open_device("cuda", 0)
    with device.active():
        view = device.borrow(device.result((2, 3), dtype.numpy), "it")
    assert (view.shape, view.dtype) == ((2, 3), dtype.numpy)


def test_device_arrays_that_do_not_suit_are_refused():
    from cuda.core.utils import StridedMemoryView

    x = to_device(X)
    turned = StridedMemoryView.from_buffer(x.exporting_obj, (5, 64), (1, 5), dtype=X.dtype)
    for feeds, out, message in (
        ({"x": to_device(X.astype(np.float64))}, None, "must be float32"),
        ({"x": to_device(W)}, None, "has rank 1"),
        ({"x": turned}, None, "not row-major"),
        ({"x": x}, {"y": x}, "overlaps an input"),
        ({"x": x}, {"y": to_device(W)}, "of shape"),
    ):
        with pytest.raises(tenfuse.InputError, match=message):
            shared().run(feeds, out)


def test_mock_a_second_call_moves_only_its_inputs_and_outputs(monkeypatch):
    monkeypatch.delenv("TENFUSE_VERIFY")  # which fills the workspace before each call
    model, x = compiled(), to_device(X)
    model.run({"x": X})
    counts = "bytes_to_device", "bytes_to_host", "allocations", "launches"
    assert changes(lambda: model.run({"x": X}), *counts) == [X.nbytes, X.nbytes, 0, 2]
    assert changes(lambda: model.run({"x": x}), *counts) == [0, 0, 1, 2]


def test_mock_memory_goes_back_on_release_and_with_the_model():
    gc.collect()
    allocated = mock_cuda.variable("allocated")
    before, model = allocated.value, compiled()
    model.run({"x": X})
    model.release()
    assert (allocated.value - before, mock_cuda.variable("pooled").value) == (W.nbytes, 0)
    del model
    gc.collect()
    assert allocated.value == before


def test_mock_a_failed_launch_ends_the_call():
    shared().run({"x": X})
    launches = mock_cuda.variable("launches")
    mock_cuda.variable("failing_launch").value = failing = launches.value + 1
    with pytest.raises(tenfuse.ResourceError, match="CUDA_ERROR_LAUNCH_FAILED"):
        shared().run({"x": X})
    assert launches.value == failing


def test_mock_an_interrupt_passes_through_the_host_program(monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("cuda.core.launch", interrupted)
        shared().run({"x": X})
    assert_array_equal(shared().run({"x": X})["y"], -(X * W))


def test_mock_a_second_device_is_used_and_the_callers_stays_current():
    from cuda.core import Device

    Device(0).set_current()
    model = compiled("cuda:1")
    assert_array_equal(model.run({"x": X})["y"], -(X * W))
    assert (mock_cuda.variable("last_device").value, Device().device_id) == (1, 0)
    with pytest.raises(tenfuse.InputError, match="is on CUDA device 0"):
        model.run({"x": to_device(X)})


def test_mock_kernels_are_built_again_for_another_architecture():
    code = shared()._first.best.artifact.device
    rebuilt = open_device("cuda", 1).built(code, "sm_90")
    assert (code.architecture, rebuilt.architecture) == ("sm_80", "sm_90")
    assert rebuilt.binary.startswith(b"\x7fELF")
    assert rebuilt.binary != code.binary
