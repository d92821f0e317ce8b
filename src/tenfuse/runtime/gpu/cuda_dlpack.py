"""Exchange arrays on a CUDA device with other libraries, through DLPack.

    torch.from_dlpack(result)   ->   result.__dlpack__(stream=s), which makes s wait for the result

A library that has DLPack's C exchange table, as PyTorch does, names the stream that it works on.
Any other is asked to order its work before ours.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from cuda.bindings import driver
from cuda.core import Buffer
from cuda.core.utils import StridedMemoryView

from tenfuse.base.errors import InputError
from tenfuse.runtime.arguments import Shape
from tenfuse.runtime.gpu.arrays import DeviceArray
from tenfuse.runtime.gpu.cuda_driver import DEFAULT_STREAM, CudaQueue
from tenfuse.runtime.gpu.queue import Memory

_CPU, _CUDA = 1, 2
_UNORDERED, _PER_THREAD_STREAM = -1, 2
_WorkStream = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.c_void_p)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _ExchangeTable(ctypes.Structure):
    """The `DLPackExchangeAPI` of major version 1."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("others", ctypes.c_void_p * 5),
        ("current_work_stream", _WorkStream),
    )


class CudaArray(DeviceArray):
    """A result that stays on the device."""

    __slots__ = ()
    queue: CudaQueue

    @property
    def device_id(self) -> int:
        return self.queue.context.number

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self.device_id

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if dl_device[0] != _CPU or copy is False:
                raise BufferError(
                    f"the array is on {self.queue.name}, and can only be copied to the CPU"
                )
            return self.read().__dlpack__(max_version=max_version)
        array, stream = self, stream or DEFAULT_STREAM
        if copy:
            (array := CudaArray.empty(self.queue, self.shape, self.dtype)).write(self)
        if stream != self.queue.number:
            array.memory.handle.shared = True
            if stream != _UNORDERED:
                with self.queue as queue:
                    queue.checked(driver.cuStreamWaitEvent(stream, queue.event, 0))
        buffer = Buffer.from_handle(array.ptr, array.nbytes, owner=array)
        whole = StridedMemoryView.from_buffer(buffer, self.shape, dtype=self.dtype)
        return whole.__dlpack__(max_version=max_version)


def work_stream(kind: type, device: int) -> int | None:
    """The stream on which the library of that kind of array now works, if it says so."""
    if (ask := _work_stream_function(kind)) is None:
        return None
    ask(_CUDA, device, ctypes.byref(stream := ctypes.c_void_p()))
    # That handle means another stream in each thread.
    return None if stream.value == _PER_THREAD_STREAM else stream.value or DEFAULT_STREAM


@cache
def _work_stream_function(kind: type) -> Callable[..., int] | None:
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    # A view of cuda-core's names the default stream, whichever its memory is used on.
    if type(capsule).__name__ != "PyCapsule" or kind is StridedMemoryView:
        return None
    table = _ExchangeTable.from_address(_capsule_pointer(capsule, b"dlpack_exchange_api"))
    return table.current_work_stream if table.version[0] == 1 else None


def view(array: Any, queue: CudaQueue, in_order: bool, what: str) -> DeviceArray:
    """Of another library's array. Unless its work is `in_order` on the queue, it makes it so."""
    try:
        seen = StridedMemoryView.from_dlpack(array, _UNORDERED if in_order else queue.number)
        start, shape, dtype = seen.ptr, seen.shape, seen.dtype
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{what} cannot be taken through DLPack: {error}") from error
    if seen.device_id != queue.context.number:
        raise InputError(f"{what} is on CUDA device {seen.device_id}. Move it to {queue.name}")
    if not _is_row_major(shape, seen.strides):
        raise InputError(f"{what} is not row-major. Pass a contiguous copy")
    if start % dtype.itemsize:
        raise InputError(f"{what} is not aligned to its elements. Pass a copy")
    memory = Memory(seen, start, math.prod(shape) * dtype.itemsize)
    return DeviceArray(queue if in_order else None, memory, shape, dtype)


@lru_cache
def _is_row_major(shape: Shape, strides: Shape | None) -> bool:
    steps = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    axes = zip(shape, strides or (), steps, strict=False)
    return 0 in shape or all(length == 1 or stride == step for length, stride, step in axes)
