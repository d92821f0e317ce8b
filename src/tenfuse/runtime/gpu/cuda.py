"""A CUDA device. Its kernels are built by NVRTC, which needs no device.

queue_for([a torch tensor])   ->   torch's current stream;   for NumPy arrays, the default stream
"""

from __future__ import annotations

from collections.abc import Sequence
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
from tenfuse.runtime.gpu.cuda_driver import DEFAULT_STREAM, Context, CudaQueue
from tenfuse.runtime.gpu.cuda_launcher import CudaLauncher
from tenfuse.runtime.gpu.device import PACKAGES, Device, Limits, NoDevice
from tenfuse.runtime.gpu.queue import Queue
from tenfuse.system.target import KIB

_UNUSED = 177  # the warning that each of the prelude's functions would draw


class CudaDevice(Device):
    # Those of an A100. Unless asked for more, kernels keep to the shared memory that any card has.
    DEFAULT_LIMITS = Limits("sm_80", 163 * KIB, 1024, 32, 108, 48 * KIB)
    ANY_ADDRESS, ARRAY = True, cuda_dlpack.CudaArray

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
        facts = core.Device(number).properties
        self.limits = Limits(
            f"sm_{facts.compute_capability_major}{facts.compute_capability_minor}",
            facts.max_shared_memory_per_block_optin,
            facts.max_threads_per_block,
            facts.warp_size,
            facts.multiprocessor_count,
            facts.max_shared_memory_per_block_optin,
        )
        self._has_pools, self._queues = facts.memory_pools_supported, dict[int, CudaQueue]()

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
                f"NVRTC cannot build the kernels for {architecture}: {error}. Run: pip install "
                f"--upgrade {PACKAGES['cuda']}, or with cu12 for a card before Turing"
            ) from error
        return replace(code, architecture=architecture, binary=bytes(binary))

    @cached_property
    def queue(self) -> CudaQueue:
        """A context takes much of the device's memory, so compiling makes none."""
        context = Context(self.name, driver.CUdevice(self.number), self._has_pools)
        return self._queues.setdefault(DEFAULT_STREAM, CudaQueue(context, DEFAULT_STREAM))

    def load(self, code: DeviceCode, library: PyDLL) -> CudaLauncher:
        code = self.built(code, self.limits.architecture)
        return CudaLauncher(self.queue, code, library, self.limits.shared_bytes)

    def holds(self, value: Any) -> bool:
        """Asking torch through DLPack would take longer than all else that a tensor needs."""
        if type(value) is np.ndarray:
            return False
        known = isinstance(value, DeviceArray) or getattr(value, "is_cuda", None) is True
        return known or is_on_cuda(value)

    def queue_for(self, arrays: Sequence[Any]) -> CudaQueue:
        """The stream that a library names, or else that of an earlier result."""
        stream, queue = None, self.queue
        for array in arrays:
            if isinstance(array, DeviceArray):
                if isinstance(array.queue, CudaQueue) and array.queue.context is queue.context:
                    stream = stream or array.queue.number
            elif named := cuda_dlpack.work_stream(array, self.number):
                stream = named
                break
        if stream in (None, DEFAULT_STREAM):
            return queue
        with queue:
            captured = queue.checked(driver.cuStreamIsCapturing(stream))
        if captured:
            raise UnsupportedError(
                "a model cannot be called while its stream is captured into a CUDA graph, since "
                "its workspace may move. Call it outside the capture: it replays graphs of its own"
            )
        return self._queues.get(stream) or self._queues.setdefault(
            stream, CudaQueue(queue.context, stream)
        )

    def borrow(self, array: Any, queue: Queue, what: str) -> DeviceArray:
        if isinstance(array, DeviceArray) or not isinstance(queue, CudaQueue):
            return super().borrow(array, queue, what)
        return cuda_dlpack.borrow(array, queue, what)


DEVICE = CudaDevice
