"""CUDA streams and memory, through NVIDIA's bindings of the driver.

    with CudaQueue(context, stream) as queue:  queue.allocate(64)   ->   cuMemAllocFromPoolAsync

Work is in the device's primary context, as that of PyTorch, CuPy and JAX is. A thread's own
context, or its lack of one, comes back at the end of `with`.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import partial
from typing import Any, Self

from cuda.bindings import driver

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import ResourceError
from tenfuse.runtime.blocks import address
from tenfuse.runtime.gpu.queue import Arena, Memory, Queue, out_of_memory

# The legacy default stream, as both the driver and DLPack spell it.
DEFAULT_STREAM = 1


def failure(device: str, result: int) -> ResourceError:
    name = (driver.cuGetErrorName(driver.CUresult(result))[1] or b"an unknown error").decode()
    if result == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        return out_of_memory(device, name)
    return ResourceError(f"{device} failed: {name}. Update its driver, or use target='cpu'")


def checked(device: str, answer: tuple[Any, ...]) -> Any:
    """The value among what a function of the driver gave."""
    if answer[0]:
        raise failure(device, answer[0])
    return answer[-1]


class Context:
    """A device's primary context, and a pool that keeps what is freed, if it supports pools."""

    def __init__(self, name: str, device: Any, has_pools: bool) -> None:
        self.name, self.number, self.process = name, int(device), os.getpid()
        self.checked = partial(checked, name)
        self.handle, self.pool = self.checked(driver.cuDevicePrimaryCtxRetain(device)), None
        if has_pools:
            kind = driver.CUmemPoolProps()
            kind.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
            kind.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            kind.location.id = self.number
            self.pool = self.checked(driver.cuMemPoolCreate(kind))
            threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            keep_all = driver.cuuint64_t(2**64 - 1)
            self.checked(driver.cuMemPoolSetAttribute(self.pool, threshold, keep_all))


class Allocation:
    """It is freed in the order of its queue or, if `shared` with another, once all are done."""

    __slots__ = ("address", "queue", "shared")

    def __init__(self, queue: CudaQueue, address: int) -> None:
        self.queue, self.address, self.shared = queue, address, False

    def __del__(self, ending: Any = sys.is_finalizing) -> None:
        if ending() or self.queue.context.process != os.getpid():
            return
        with suppress(ResourceError), self.queue as queue:
            if self.shared or not queue.context.pool:
                driver.cuCtxSynchronize()
            if queue.context.pool:
                driver.cuMemFreeAsync(self.address, queue.stream)
            else:
                driver.cuMemFree(self.address)


class CudaQueue(Queue):
    def __init__(self, context: Context, stream: int) -> None:
        self.context, self.name, self.checked = context, context.name, context.checked
        self.number, self.stream = stream, driver.CUstream(stream)
        with self:
            untimed = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
            self.event = self.checked(driver.cuEventCreate(untimed))

    def __enter__(self) -> Self:
        self.checked(driver.cuCtxPushCurrent(self.context.handle))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        driver.cuCtxPopCurrent()

    def allocate(self, size: int, arena: Arena | None = None) -> Memory:
        if pool := self.context.pool:
            start = int(self.checked(driver.cuMemAllocFromPoolAsync(size, pool, self.stream)))
        else:
            start = int(self.checked(driver.cuMemAlloc(size)))
        return Memory(Allocation(self, start), start, size)

    def fill(self, memory: Memory, offset: int, size: int, byte: int) -> None:
        self.checked(driver.cuMemsetD8Async(memory.address + offset, byte, size, self.stream))

    def write(self, memory: Memory, offset: int, array: Array) -> None:
        to = memory.address + offset
        self.checked(driver.cuMemcpyHtoDAsync(to, address(array), array.nbytes, self.stream))

    def read(self, memory: Memory, offset: int, array: Array) -> None:
        start = memory.address + offset
        self.checked(driver.cuMemcpyDtoHAsync(address(array), start, array.nbytes, self.stream))
        self.finish()

    def copy(self, target: Memory, to: int, source: Memory, start: int, size: int) -> None:
        to, start = target.address + to, source.address + start
        self.checked(driver.cuMemcpyDtoDAsync(to, start, size, self.stream))

    def finish(self) -> None:
        self.checked(driver.cuStreamSynchronize(self.stream))

    def give_back(self) -> None:
        self.finish()
        if self.context.pool:
            self.checked(driver.cuMemPoolTrimTo(self.context.pool, 0))

    def mark(self) -> None:
        self.checked(driver.cuEventRecord(self.event, self.stream))

    def follow(self, other: Queue) -> None:
        if other is not self and isinstance(other, CudaQueue):
            self.checked(driver.cuStreamWaitEvent(self.stream, other.event, 0))
