"""Load a model's CUDA kernels, and give its host program the driver to launch them with.

CudaLauncher(...).run(queue, ...)   ->   one call of `tf_run_on_cuda`, in `launch_cuda.h`
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

from cuda.bindings import driver

from tenfuse.runtime.artifact import DeviceCode
from tenfuse.runtime.gpu.cuda_driver import Context, CudaQueue, failure
from tenfuse.runtime.gpu.launcher import Callbacks, DeviceCall, Launcher, compiled_for_more
from tenfuse.runtime.gpu.queue import Memory
from tenfuse.runtime.pool import HOST

# The `tf_driver`. Saved files hold that, so a name may only be added, at the end.
DRIVER_FUNCTIONS = (
    *("cuLaunchKernel", "cuMemcpyDtoHAsync", "cuStreamSynchronize", "cuGraphCreate"),
    *("cuGraphAddKernelNode", "cuGraphInstantiateWithFlags", "cuGraphExecKernelNodeSetParams"),
    *("cuGraphLaunch", "cuGraphExecDestroy", "cuGraphDestroy"),
)
DRIVER_VERSION = 12000
_Kernel = ctypes.c_int64 * 2  # its function and its threads
_INTERRUPTED = -1
_WITHOUT_OPTING_IN = 48 << 10
_MOST_SHARED = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


class _CudaCall(ctypes.Structure):
    """The `tf_cuda_call`."""

    _fields_ = (
        ("device", DeviceCall),
        *((name, ctypes.c_void_p) for name in ("driver", "kernels", "host", "stream", "recorder")),
    )


class CudaLauncher(Launcher):
    """`shared_bytes` is the most that the device gives a block."""

    def __init__(
        self, queue: CudaQueue, code: DeviceCode, library: ctypes.PyDLL, shared_bytes: int
    ) -> None:
        self._queue, checked = queue, queue.checked
        # Scratch of a free size may never grow that far, so only a launch that needs it is refused.
        self._may_outgrow = code.shared_bytes > shared_bytes
        self._module, kernels = checked(driver.cuModuleLoadData(code.binary)), []
        for name, threads in code.kernels:
            function = checked(driver.cuModuleGetFunction(self._module, name.encode()))
            if (most := min(code.shared_bytes, shared_bytes)) > _WITHOUT_OPTING_IN:
                checked(driver.cuFuncSetAttribute(function, _MOST_SHARED, most))
            kernels.append(_Kernel(int(function), threads))
        self._kernels = (_Kernel * len(kernels))(*kernels)
        tables = _driver_table(queue.context), self._kernels, HOST
        self._cuda = _CudaCall(DeviceCall(), *map(ctypes.addressof, tables))
        self._from_c = getattr(library, "tf_run_on_cuda", None)  # An older file has none.
        super().__init__(library, self._cuda.device)

    def run(self, queue: Any, arenas: Sequence[Memory], seconds: list[float] | None) -> int:
        if not self._from_c:
            return super().run(queue, arenas, seconds)
        self._cuda.stream = queue.number
        if seconds is None:
            status: int = self._from_c(ctypes.byref(self._cuda))
        else:
            status = Callbacks(self, queue, arenas, seconds).serve(self._from_c)
        if status >= 0:
            return status
        if self._may_outgrow and _INTERRUPTED - status == driver.CUresult.CUDA_ERROR_INVALID_VALUE:
            raise compiled_for_more("more shared memory", queue.name)
        raise failure(queue.name, _INTERRUPTED - status)

    def launch(
        self,
        queue: CudaQueue,
        number: int,
        groups: int,
        shared_bytes: int,
        words: Sequence[int],
        arenas: Sequence[Memory],
    ) -> None:
        function, threads = self._kernels[number]
        arguments = tuple(words), (ctypes.c_longlong,) * len(words)
        sizes = groups, 1, 1, threads, 1, 1, shared_bytes
        queue.checked(driver.cuLaunchKernel(function, *sizes, queue.stream, arguments, 0))

    def close(self) -> None:
        with self._queue:
            if self._from_c:
                self.library.tf_close_cuda(ctypes.byref(self._cuda))
            driver.cuModuleUnload(self._module)


@cache
def _driver_table(context: Context) -> Any:
    flags = driver.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM
    answers = [driver.cuGetProcAddress(x.encode(), DRIVER_VERSION, flags) for x in DRIVER_FUNCTIONS]
    if not all(context.checked(x[:2]) for x in answers):
        raise failure(context.name, driver.CUresult.CUDA_ERROR_NOT_SUPPORTED)
    return (ctypes.c_void_p * len(answers))(*(x[1] for x in answers))
