"""Other libraries' arrays and streams. The mock runs work late, so a missing wait shows there."""

import gc
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import cuda_arrays, mock_cuda
from support.cuda_arrays import (
    Naming,
    Ordering,
    W,
    X,
    Y,
    call,
    compiled,
    new_stream,
    read_on,
    shared,
    to_device,
    write_later,
)
from support.mock_cuda import changes
from support.onnx_text import floats

import tenfuse
from tenfuse.base.dtypes import DType

pytestmark = [pytest.mark.gpu, pytest.mark.slow, pytest.mark.usefixtures("cuda")]


def view(array, stream=1):
    from cuda.core.utils import StridedMemoryView

    return StridedMemoryView.from_dlpack(array, stream)


@pytest.mark.parametrize("dtype", DType, ids=lambda dtype: dtype.value)
def test_every_element_type_passes_through_dlpack(dtype):
    there = to_device(np.ones((2, 3), dtype.numpy))
    seen = view(there)
    assert (seen.shape, seen.dtype, seen.ptr, seen.device_id) == ((2, 3), dtype.numpy, there.ptr, 0)


def test_numpy_gets_a_copy_of_a_result():
    y = shared().run({"x": to_device(X)})["y"]
    assert_array_equal(np.asarray(y), Y, strict=True)
    assert_array_equal(np.array(y, np.float64), Y.astype(np.float64), strict=True)
    assert_array_equal(np.from_dlpack(y, device="cpu"), Y, strict=True)
    with pytest.raises(ValueError, match="only have a copy"):
        np.asarray(y, copy=False)
    for empty in (np.float32(3).reshape(()), X[:0]):
        assert view(to_device(empty)).shape == np.asarray(to_device(empty)).shape == empty.shape


def test_a_result_takes_its_own_dl_device_and_may_be_copied():
    class Asking:
        def __init__(self, **options):
            self.__dlpack_device__ = y.__dlpack_device__
            self.__dlpack__ = lambda **theirs: y.__dlpack__(**theirs | options)

    y = shared().run({"x": to_device(X)})["y"]
    assert view(Asking(dl_device=(2, 0), copy=False)).ptr == y.ptr
    copy = view(Asking(dl_device=(2, 0), copy=True))
    assert copy.ptr != y.ptr
    assert_array_equal(read_on(1, copy.ptr, Y), Y)
    for options in ({"dl_device": (2, 1)}, {"dl_device": (1, 0), "copy": False}):
        with pytest.raises(BufferError, match="is on the CUDA device 0"):
            y.__dlpack__(**options)


def test_device_arrays_that_do_not_suit_are_refused():
    from cuda.core import Buffer
    from cuda.core.utils import StridedMemoryView

    x = to_device(X)

    def over(offset=0, strides=None, **options):
        buffer = Buffer.from_handle(x.ptr + offset, x.nbytes)
        return StridedMemoryView.from_buffer(buffer, X.shape, strides, dtype=X.dtype, **options)

    for feeds, out, message in (
        ({"x": to_device(X.astype(np.float64))}, None, "must be float32"),
        ({"x": to_device(W)}, None, "has rank 1"),
        ({"x": over(strides=(1, 5))}, None, "not row-major"),
        ({"x": over(2)}, None, "not aligned"),
        ({"x": x}, {"y": over()}, "overlaps an input"),
        ({"x": X}, {"y": over(is_readonly=True)}, "must be writable"),
        ({"x": x}, {"y": to_device(W)}, "of shape"),
    ):
        with pytest.raises(tenfuse.InputError, match=message):
            shared().run(feeds, out)


def test_a_library_that_names_no_stream_orders_its_work_and_is_waited_for():
    stream = new_stream()
    x, y = Ordering(X, stream), Ordering(X, stream)
    assert shared().run({"x": x}, {"y": y})["y"] is y
    assert_array_equal(read_on(stream, y.array.ptr, Y), Y)


def test_work_goes_to_the_stream_that_a_library_names():
    stream = new_stream()
    x, y = Naming(X, stream), Naming(X, stream)
    for _ in range(3):
        shared().run({"x": x}, {"y": y})
        assert_array_equal(read_on(stream, y.array.ptr, Y), Y)
        write_later(y.array.ptr, X, stream)
    call("cuStreamSynchronize", stream)


def test_mock_a_call_on_the_callers_stream_waits_for_nothing():
    model, stream = shared(), new_stream()
    x, results = Naming(X, stream), []
    model.run({"x": x})

    def two_calls():
        results.append(model.run({"x": model.run({"x": x})["y"]})["y"])

    assert changes(two_calls, "host_waits", "event_waits", "launches") == [0, 0, 4]
    assert mock_cuda.variable("last_stream").value == stream
    assert_array_equal(results[0], X * W * W)


def test_a_consumer_on_another_stream_waits_for_a_result_and_keeps_its_memory():
    x, stream, found = Naming(X, new_stream()), new_stream(), np.zeros_like(Y)
    seen = view(shared().run({"x": x})["y"], stream)
    assert_array_equal(read_on(stream, seen.ptr, Y), Y)
    call("cuMemcpyDtoHAsync", found.ctypes.data, seen.ptr, found.nbytes, stream)
    del seen
    call("cuStreamSynchronize", stream)
    assert_array_equal(found, Y)


def test_a_result_is_an_input_on_another_stream():
    text = "(float[5, 64] a, float[5, 64] b) => (float[] y) { y = Add(a, b) }"
    add = tenfuse.compile(cuda_arrays.parse(text), target="cuda")
    add.run({"a": X, "b": X})
    x = Naming(X, new_stream())
    first = shared().run({"x": x})["y"]
    assert_array_equal(add.run({"a": first, "b": Naming(2 * X, new_stream())})["y"], Y + 2 * X)


@pytest.mark.parametrize("then", ["another stream", "a larger call", "release", "the end"])
def test_work_under_way_keeps_its_workspace_and_weights(then):
    model, stream = compiled(), new_stream()
    model.run({"x": X})
    x, y = Naming(X, stream), Naming(X, stream)
    model.run({"x": x}, {"y": y})
    if then == "another stream":
        other = Naming(2 * X, new_stream())
        assert_array_equal(model.run({"x": other})["y"], 2 * Y)
        model.release()
    elif then == "a larger call":
        model.run(
            {
                "x": Naming(floats(500, 64), new_stream()),
            },
            {"y": floats(500, 64)},
        )
    elif then == "release":
        model.release()
    else:
        del model
        gc.collect()
    assert_array_equal(read_on(stream, y.array.ptr, Y), Y)


def test_a_model_outlives_a_stream():
    model, stream = compiled(), new_stream()
    x, y = Naming(X, stream), Naming(X, stream)
    model.run({"x": x}, {"y": y})
    call("cuStreamDestroy", stream)
    assert_array_equal(model.run({"x": 2 * X})["y"], 2 * Y)
    model.release()
    assert_array_equal(y.array, Y)


def test_a_call_is_refused_while_its_stream_is_captured():
    from cuda.bindings.driver import CUstreamCaptureMode

    stream = new_stream()
    x = Naming(X, stream)
    shared().run({"x": x}, {"y": 0 * X})
    call("cuStreamBeginCapture", stream, CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    with pytest.raises(tenfuse.UnsupportedError, match="captured"):
        shared().run({"x": x})
    call("cuStreamEndCapture", stream)


@contextmanager
def torch_on(stream, names_it):
    """Real tensors. On the mock, torch is built without CUDA, and has only their description."""
    import torch

    from tenfuse.runtime.gpu import cuda_dlpack

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            cuda_dlpack, "_work_stream_function", cuda_dlpack._work_stream_function.__wrapped__
        )
        if not names_it:
            patch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        if mock_cuda.use_card():
            with torch.cuda.stream(torch.cuda.ExternalStream(stream) if stream else None):
                yield torch
            return
        patch.setattr(torch.cuda, "_lazy_init", lambda: None)
        if names_it and stream:
            patch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", cuda_arrays.EXCHANGE_TABLE)
        mock_cuda.variable("torch_stream").value = cuda_arrays.current_stream.value = stream
        yield torch


@pytest.mark.models
@pytest.mark.parametrize("names_it", [True, False], ids=["table", "bridge"])
@pytest.mark.parametrize("on_side", [False, True], ids=["default", "side"])
def test_torch_tensors_on_the_current_stream(on_side, names_it):
    """Without the exchange table, cuda-core's bridge records an event on torch's stream."""
    stream = new_stream() if on_side else 0
    with torch_on(stream, names_it) as torch:
        x, y = (torch.from_dlpack(to_device(0 * X).__dlpack__()) for _ in range(2))
        assert x.is_cuda
        write_later(x.data_ptr(), X, stream)
        assert shared().run({"x": x}, {"y": y})["y"] is y
        assert_array_equal(read_on(stream, y.data_ptr(), Y), Y)
        result = shared().run({"x": x})["y"]
        assert result.queue.number == (stream if on_side and names_it else 1)
        assert_array_equal(result, Y)
        assert_array_equal(shared().run({"x": torch.from_numpy(X)})["y"], Y, strict=True)
