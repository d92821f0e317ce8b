"""A CUDA device, through cuda-core. Its kernels are built by NVRTC, which needs no device.

All work goes to the legacy default stream. PyTorch and CuPy use that one unless told otherwise, so
memory that they borrow from a result is not given out again while they still read it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from cuda import core
from cuda.bindings import driver
from cuda.core.utils import StridedMemoryView

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import Error, InputError, ResourceError
from tenfuse.runtime.artifact import DeviceCode
from tenfuse.runtime.blocks import address
from tenfuse.runtime.gpu.device import (
    PACKAGES,
    Arena,
    Device,
    Limits,
    Memory,
    NoDevice,
    out_of_memory,
)
from tenfuse.system.target import KIB

_STREAM = core.LEGACY_DEFAULT_STREAM
_STREAM_IN_DLPACK = 1
_UNUSED = 177  # the warning that each of the prelude's functions would draw


class CudaDevice(Device):
    DEFAULT_LIMITS = Limits("sm_80", 48 * KIB, 1024, 32, 108)

    def __init__(self, number: int) -> None:
        self.name, self.number = f"the CUDA device {number}", number
        # cuda-core has no public base class for its errors.
        try:
            count = len(core.Device.get_all_devices())
        except Exception as error:
            raise NoDevice(
                f"CUDA finds no device ({error}). Install an NVIDIA card and its driver, or use "
                "target='cpu'"
            ) from error
        if number >= count:
            raise NoDevice(
                f"there is no CUDA device {number}: the driver shows {count}. Choose another, or "
                "check CUDA_VISIBLE_DEVICES"
            )
        self._device = core.Device(number)
        facts = self._device.properties
        self.limits = Limits(
            f"sm_{self._device.arch}",
            facts.max_shared_memory_per_block,
            facts.max_threads_per_block,
            facts.warp_size,
            facts.multiprocessor_count,
        )

    @staticmethod
    def built(code: DeviceCode, architecture: str) -> DeviceCode:
        if code.architecture == architecture:
            return code
        try:
            # A value that two nests both compute must round alike in both.
            options = core.ProgramOptions(
                arch=architecture, fma=False, std="c++17", diag_suppress=_UNUSED
            )
            binary = core.Program(code.source, "c++", options).compile("cubin").code
        except Exception as error:
            raise ResourceError(
                f"NVRTC cannot build the kernels for {architecture}: {error}. "
                f"Run: pip install --upgrade {PACKAGES['cuda']}"
            ) from error
        return replace(code, architecture=architecture, binary=bytes(binary))

    @contextmanager
    def active(self) -> Iterator[None]:
        """The caller's own current device comes back afterwards."""
        _, before = driver.cuCtxGetCurrent()
        try:
            self._device.set_current()
            yield
        except Error:
            raise
        except Exception as error:
            if "OUT_OF_MEMORY" in str(error):
                raise out_of_memory(self.name, "CUDA_ERROR_OUT_OF_MEMORY") from error
            raise ResourceError(
                f"{self.name} failed: {error}. Update its driver, or use target='cpu'"
            ) from error
        finally:
            if int(before):
                driver.cuCtxSetCurrent(before)

    def load(self, code: DeviceCode) -> list[Any]:
        module = core.ObjectCode.from_cubin(self.built(code, self.limits.architecture).binary)
        return [module.get_kernel(name) for name, _ in code.kernels]

    def allocate(self, size: int, arena: Arena) -> Memory:
        buffer = self._device.allocate(size, stream=_STREAM)
        return Memory(buffer, int(buffer.handle), size)

    def write(self, memory: Memory, offset: int, array: Array) -> None:
        self._copy(memory.address + offset, address(array), array.nbytes)

    def read(self, memory: Memory, offset: int, array: Array) -> None:
        self._copy(address(array), memory.address + offset, array.nbytes)

    def launch(
        self,
        kernel: Any,
        groups: int,
        threads: int,
        shared_bytes: int,
        words: Sequence[int],
        arenas: Sequence[Memory],
    ) -> None:
        config = core.LaunchConfig(grid=groups, block=threads, shmem_size=shared_bytes)
        core.launch(_STREAM, config, kernel, *words)  # A Python int is passed as 64 bits.

    def finish(self) -> None:
        _STREAM.sync()

    def give_back(self) -> None:
        """cuda-core sets the device's pool to keep all that is freed."""
        self.finish()
        if pool := getattr(self._device.memory_resource, "handle", None):
            driver.cuMemPoolTrimTo(pool, 0)

    def borrow(self, array: Any, what: str) -> Any:
        """A view, with `ptr`, `shape` and `dtype`, of a dense array that is on this device."""
        try:
            view = StridedMemoryView.from_dlpack(array, _STREAM_IN_DLPACK)
            shape, dtype, step = view.shape, view.dtype, 1
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{what} cannot be taken through DLPack: {error}") from error
        if view.device_id != self.number:
            raise InputError(f"{what} is on CUDA device {view.device_id}. Move it to {self.name}")
        for length, stride in zip(shape[::-1], (view.strides or ())[::-1], strict=False):
            if length > 1 and stride != step and 0 not in shape:
                raise InputError(f"{what} is not row-major. Pass a contiguous copy")
            step *= length
        if view.ptr % dtype.itemsize:
            raise InputError(f"{what} is not aligned to its elements. Pass a copy")
        return view

    def result(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """A new array on the device, which exports itself through DLPack."""
        size = max(int(np.prod(shape)), 1) * dtype.itemsize
        buffer = self._device.allocate(size, stream=_STREAM)
        return StridedMemoryView.from_buffer(buffer, shape, dtype=dtype)

    def _copy(self, to: int, origin: int, size: int) -> None:
        """With unified addressing the driver knows which side is the host's."""
        target, source = (core.Buffer.from_handle(x, size) for x in (to, origin))
        target.copy_from(source, stream=_STREAM)
        _STREAM.sync()


DEVICE = CudaDevice
