"""An OpenCL device, through pyopencl. Devices are numbered over all platforms, GPUs first."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyopencl as cl

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import ResourceError, UnsupportedError
from tenfuse.runtime.artifact import DeviceCode
from tenfuse.runtime.gpu.device import Arena, Device, Limits, Memory, NoDevice, out_of_memory
from tenfuse.system.target import KIB

# A driver may keep a little of the shared memory for itself.
_RESERVED_BYTES = 256
# A device may allow more, but not for a kernel that needs many registers.
_MOST_THREADS = 256
_ARENA_SHIFT = 56  # as in opencl.h
_word = struct.Struct("q").pack


class OpenClDevice(Device):
    DEFAULT_LIMITS = Limits("", 32 * KIB - _RESERVED_BYTES, _MOST_THREADS, 1, 32)

    def __init__(self, number: int) -> None:
        devices = _devices()
        if number >= len(devices):
            raise NoDevice(
                f"there is no OpenCL device {number}: {len(devices)} found. Install your GPU's "
                "OpenCL driver, or PoCL (Debian's pocl-opencl-icd) to run on the CPU"
            )
        self._device = device = devices[number]
        self.name = f"the OpenCL device {device.name.strip()!r}"
        threads = min(device.max_work_group_size, device.max_work_item_sizes[0], _MOST_THREADS)
        self.limits = Limits(
            "",
            device.local_mem_size - _RESERVED_BYTES,
            1 << threads.bit_length() - 1,
            1,
            device.max_compute_units,
        )
        with self.active():
            self._context = cl.Context([device])
            self._queue = cl.CommandQueue(self._context)

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            yield
        except cl.MemoryError as error:
            raise out_of_memory(self.name, error) from error
        except cl.Error as error:
            raise ResourceError(
                f"{self.name} failed: {error}. Free its memory, update its driver, or use "
                "target='cpu'"
            ) from error

    def load(self, code: DeviceCode) -> list[Any]:
        if "typedef double" in code.source and "cl_khr_fp64" not in self._device.extensions:
            raise UnsupportedError(f"{self.name} has no float64. Use float32, or target='cpu'")
        options = ["-cl-std=CL1.2", "-w"]
        if self._device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        program = cl.Program(self._context, code.source).build(options)
        return [cl.Kernel(program, name) for name, _ in code.kernels]

    def allocate(self, size: int, arena: Arena) -> Memory:
        if size > (most := self._device.max_mem_alloc_size):
            raise out_of_memory(self.name, f"{size:,} bytes are asked, and a buffer has {most:,}")
        buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)
        return Memory(buffer, arena << _ARENA_SHIFT, size)

    def write(self, memory: Memory, offset: int, array: Array) -> None:
        cl.enqueue_copy(self._queue, memory.handle, array, dst_offset=offset)

    def read(self, memory: Memory, offset: int, array: Array) -> None:
        cl.enqueue_copy(self._queue, array, memory.handle, src_offset=offset)

    def launch(
        self,
        kernel: Any,
        groups: int,
        threads: int,
        shared_bytes: int,
        words: Sequence[int],
        arenas: Sequence[Memory],
    ) -> None:
        shared = cl.LocalMemory(max(shared_bytes, 16))  # 0 is not allowed
        for position, value in enumerate((*(x.handle for x in arenas), shared, *map(_word, words))):
            kernel.set_arg(position, value)
        cl.enqueue_nd_range_kernel(self._queue, kernel, (groups * threads,), (threads,))

    def finish(self) -> None:
        self._queue.finish()


def _devices() -> list[Any]:
    """A loader with no platform, and a platform with no device, both answer with an error."""
    devices = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += platform.get_devices()
    return sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)


DEVICE = OpenClDevice
