"""An OpenCL device, through pyopencl. Devices are numbered over all platforms, GPUs first.

    launch(k0, words)   ->   k0(weights, workspace, ports, shared memory, *words)

OpenCL has no addresses, so each kernel takes the three arenas, and a word names one and an offset.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from contextlib import suppress
from ctypes import PyDLL
from typing import Any

import numpy as np
import pyopencl as cl

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import ResourceError, UnsupportedError
from tenfuse.runtime.archive import flat_bytes
from tenfuse.runtime.artifact import DeviceCode
from tenfuse.runtime.gpu.device import Device, Limits, NoDevice
from tenfuse.runtime.gpu.launcher import DeviceCall, Launcher, compiled_for_more
from tenfuse.runtime.gpu.queue import Arena, Memory, Queue, out_of_memory
from tenfuse.system.target import KIB

# A driver may keep a little of the shared memory for itself.
_RESERVED_BYTES = 256
# A device may allow more, but not for a kernel that needs many registers.
_MOST_THREADS = 256
# A device that has more is a processor, whose shared memory is only its cache.
_DEFAULT_SCRATCH = 48 * KIB
_ARENA_SHIFT = 56  # as in opencl.h
_word = struct.Struct("q").pack


class OpenClQueue(Queue):
    def __init__(self, name: str, device: Any) -> None:
        self.name, self._most_bytes = name, device.max_mem_alloc_size
        self._numbers = itertools.count(len(Arena))  # of buffers that no kernel sees
        with self:
            self.context = cl.Context([device])
            self.commands = cl.CommandQueue(self.context)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, cl.MemoryError):
            raise out_of_memory(self.name, error) from error
        if isinstance(error, cl.Error):
            raise ResourceError(
                f"{self.name} failed: {error}. Free its memory, update its driver, or use "
                "target='cpu'"
            ) from error

    def allocate(self, size: int, arena: Arena | None = None) -> Memory:
        if size > (most := self._most_bytes):
            raise out_of_memory(self.name, f"{size:,} bytes are asked, and a buffer has {most:,}")
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)
        number = next(self._numbers) if arena is None else arena
        return Memory(buffer, number << _ARENA_SHIFT, size)

    def fill(self, memory: Memory, offset: int, size: int, byte: int) -> None:
        cl.enqueue_fill_buffer(self.commands, memory.handle, np.uint8(byte), offset, size)

    def write(self, memory: Memory, offset: int, array: Array) -> None:
        cl.enqueue_copy(self.commands, memory.handle, flat_bytes(array), dst_offset=offset)

    def read(self, memory: Memory, offset: int, array: Array) -> None:
        cl.enqueue_copy(self.commands, array, memory.handle, src_offset=offset)

    def copy(self, target: Memory, to: int, source: Memory, start: int, size: int) -> None:
        span = {"dst_offset": to, "src_offset": start, "byte_count": size}
        cl.enqueue_copy(self.commands, target.handle, source.handle, **span)

    def finish(self) -> None:
        self.commands.finish()


class OpenClLauncher(Launcher):
    def __init__(self, library: PyDLL, kernels: Sequence[tuple[Any, int]]) -> None:
        super().__init__(library, DeviceCall())
        self._kernels = kernels

    def launch(
        self,
        queue: OpenClQueue,
        number: int,
        groups: int,
        shared_bytes: int,
        words: Sequence[int],
        arenas: Sequence[Memory],
    ) -> None:
        kernel, threads = self._kernels[number]
        shared = cl.LocalMemory(max(shared_bytes, 16))  # 0 is not allowed
        for position, value in enumerate((*(x.handle for x in arenas), shared, *map(_word, words))):
            kernel.set_arg(position, value)
        cl.enqueue_nd_range_kernel(queue.commands, kernel, (groups * threads,), (threads,))


class OpenClDevice(Device):
    DEFAULT_LIMITS = Limits("", 32 * KIB - _RESERVED_BYTES, _MOST_THREADS, 1, 32, _DEFAULT_SCRATCH)
    ANY_ADDRESS = False

    def __init__(self, number: int) -> None:
        devices = _devices()
        if number >= len(devices):
            raise NoDevice(
                f"there is no OpenCL device {number}: {len(devices)} found. Install your GPU's "
                "OpenCL driver, or PoCL (Debian's pocl-opencl-icd) to run on the CPU"
            )
        self._device = device = devices[number]
        self.name = f"the OpenCL device {number} ({device.name.strip()})"
        threads = min(device.max_work_group_size, device.max_work_item_sizes[0], _MOST_THREADS)
        self.limits = Limits(
            "",
            device.local_mem_size - _RESERVED_BYTES,
            1 << threads.bit_length() - 1,
            1,
            device.max_compute_units,
            _DEFAULT_SCRATCH,
        )
        self._queue = OpenClQueue(self.name, device)

    @property
    def queue(self) -> OpenClQueue:
        return self._queue

    def load(self, code: DeviceCode, library: PyDLL) -> OpenClLauncher:
        if code.shared_bytes > self.limits.shared_bytes:
            raise compiled_for_more("more shared memory", self.name)
        if "typedef double" in code.source and "cl_khr_fp64" not in self._device.extensions:
            raise UnsupportedError(f"{self.name} has no float64. Use float32, or target='cpu'")
        options = ["-cl-std=CL1.2", "-w"]
        if self._device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        program = cl.Program(self.queue.context, code.source).build(options)
        return OpenClLauncher(library, [(cl.Kernel(program, x), n) for x, n in code.kernels])


def _devices() -> list[Any]:
    """A loader with no platform, and a platform with no device, both answer with an error."""
    devices = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += platform.get_devices()
    return sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)


DEVICE = OpenClDevice
