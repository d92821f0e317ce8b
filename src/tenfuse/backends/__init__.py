"""The back ends, side by side.

    backend_for(gpu_target("cuda"), options)   ->   a GpuBackend

Each is imported only when it is asked for.
"""

from __future__ import annotations

from tenfuse.backends.backend import Backend
from tenfuse.base.options import Options
from tenfuse.system.target import Cpu, Target


def backend_for(target: Target, options: Options) -> Backend:
    if isinstance(target, Cpu):
        from tenfuse.backends.cpu.backend import CpuBackend

        return CpuBackend(target, options)
    from tenfuse.backends.gpu.backend import GpuBackend

    return GpuBackend(target, options)
