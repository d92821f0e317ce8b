"""A CUDA device. Its kernels are built by NVRTC, which needs no device.

borrow({"x": a torch tensor})   ->   torch's current stream, and a view of the tensor
"""

from __future__ import annotations

from collections.abc import Mapping
from ctypes import PyDLL
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from cuda import core
from cuda.bindings import driver

from tenfuse.base.errors import ResourceError, UnsupportedError
from tenfuse.runtime.arguments import is_on_cuda
from tenfuse.runtime.artifact import DeviceCode
from tenfuse.runtime.gpu import cuda_dlpack
from tenfuse.runtime.gpu.arrays import DeviceArray
from tenfuse.runtime.gpu.cuda_driver import DEFAULT_STREAM, Context, CudaQueue, checked
from tenfuse.runtime.gpu.cuda_launcher import CudaLauncher
from tenfuse.runtime.gpu.device import PACKAGES, Device, Limits, NoDevice
from tenfuse.system.target import KIB

_UNUSED = 177  # the warning that each of the prelude's functions would draw


class CudaDevice(Device):
    # Those of an A100. Unless asked for more, kernels keep to the shared memory that any card has.
    DEFAULT_LIMITS = Limits("sm_80", 163 * KIB, 1024, 32, 108, 48 * KIB)
    ANY_ADDRESS, ARRAY = True, cuda_dlpack.CudaArray

    def __init__(self, number: int) -> None:
        self.name, self.number = f"the CUDA device {number}", number
        try:
            checked(self.name, driver.cuInit(0))
            count = checked(self.name, driver.cuDeviceGetCount())
        except (ResourceError, RuntimeError) as error:  # the second if there is no driver
            cause = str(error).partition(". ")[0]
            raise NoDevice(
                f"CUDA finds no device ({cause}). Install an NVIDIA card and its driver, or use "
                "target='cpu'"
            ) from error
        if number >= count:
            raise NoDevice(
                f"there is no CUDA device {number}: the driver shows {count}. Choose another, or "
                "check CUDA_VISIBLE_DEVICES"
            )
        self._device, self._queues = (
            checked(self.name, driver.cuDeviceGet(number)),
            dict[int, CudaQueue](),
        )
        shared_bytes = self._fact("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.limits = Limits(
            f"sm_{self._fact('COMPUTE_CAPABILITY_MAJOR')}{self._fact('COMPUTE_CAPABILITY_MINOR')}",
            shared_bytes,
            self._fact("MAX_THREADS_PER_BLOCK"),
            self._fact("WARP_SIZE"),
            self._fact("MULTIPROCESSOR_COUNT"),
            default_scratch=shared_bytes,
        )

    def _fact(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(self.name, driver.cuDeviceGetAttribute(attribute, self._device)))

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
        except Exception as error:  # cuda-core has no public base class for its errors
            raise ResourceError(
                f"NVRTC cannot build the kernels for {architecture}: {error}. Run: pip install "
                f"--upgrade {PACKAGES['cuda']}, or with cu12 for a card before Turing"
            ) from error
        return replace(code, architecture=architecture, binary=bytes(binary))

    @cached_property
    def _context(self) -> Context:
        """It takes much of the device's memory, so compiling makes none."""
        return Context(self.name, self._device, bool(self._fact("MEMORY_POOLS_SUPPORTED")))

    @cached_property
    def queue(self) -> CudaQueue:
        return self._add_queue(DEFAULT_STREAM)

    def load(self, code: DeviceCode, library: PyDLL) -> CudaLauncher:
        code = self.built(code, self.limits.architecture)
        return CudaLauncher(self.queue, code, library, self.limits.shared_bytes)

    def holds(self, value: Any) -> bool:
        """Asking torch through DLPack would take longer than all else that a tensor needs."""
        if type(value) is np.ndarray:
            return False
        known = isinstance(value, DeviceArray) or getattr(value, "is_cuda", None) is True
        return known or is_on_cuda(value)

    def borrow(self, arrays: Mapping[str, Any]) -> tuple[CudaQueue, dict[int, DeviceArray]]:
        """On the stream that a library names, or else on that of an earlier result."""
        own, named, borrowed = list[Any](), dict[type, int | None](), {}
        for what, array in arrays.items():
            if isinstance(array, DeviceArray):
                own.append(self.check_own(array, what))
            elif (kind := type(array)) not in named:
                named[kind] = cuda_dlpack.work_stream(kind, self.number)
        stream = next(filter(None, named.values()), own[0].number if own else DEFAULT_STREAM)
        queue = self._queues.get(stream) or self._add_queue(stream)
        with queue:
            if stream != DEFAULT_STREAM and queue.checked(driver.cuStreamIsCapturing(stream)):
                raise UnsupportedError(
                    "a model cannot be called while its stream is captured into a CUDA graph, "
                    "since its workspace may move. Call it outside: it replays graphs of its own"
                )
            for other in own:
                queue.follow(other)
            for what, array in arrays.items():
                if (kind := type(array)) in named:
                    borrowed[id(array)] = cuda_dlpack.view(
                        array, queue, named[kind] == stream, what
                    )
        return queue, borrowed

    def _add_queue(self, stream: int) -> CudaQueue:
        return self._queues.setdefault(stream, CudaQueue(self._context, stream))


DEVICE = CudaDevice
