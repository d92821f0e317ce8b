"""The answers of a CUDA or OpenCL device.

    GpuBackend(gpu_target("opencl"), Options())   ->   OpenCL kernels, and a host program in C

It has no Winograd pass: the transforms would be launches of their own, for an unknown gain.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tenfuse.backends.backend import Backend
from tenfuse.backends.gpu.derive_barriers import derive_barriers
from tenfuse.backends.gpu.generate_gpu import generate_gpu
from tenfuse.backends.gpu.scheduler import GpuScheduler
from tenfuse.base.options import Options
from tenfuse.base.records import record
from tenfuse.expr import Var
from tenfuse.host.artifacts import Code, Start, make_artifact
from tenfuse.ir.flow import Linked
from tenfuse.ir.loops import Kernel
from tenfuse.ir.stages import Stages
from tenfuse.runtime.artifact import Artifact
from tenfuse.runtime.executable import Executable, Resources
from tenfuse.runtime.gpu.device import device_class
from tenfuse.runtime.gpu.executable import GpuExecutable
from tenfuse.system.target import Gpu


class GpuBackend(Backend):
    loop_passes = ((derive_barriers,),)

    def __init__(self, gpu: Gpu, options: Options) -> None:
        self.gpu, self.options = gpu, options

    def scheduler(self, program: Stages) -> GpuScheduler:
        return GpuScheduler(program, self.gpu, self.options)

    def writer(self, start: Start) -> _Writer:
        return _Writer(self.gpu)

    def load(self, artifact: Artifact, resources: Resources) -> Executable:
        return GpuExecutable(artifact, resources)


@record
class _Writer:
    gpu: Gpu

    def add(self, kernel: Kernel, symbols: Sequence[Var]) -> None:
        """It waits for its barriers, and all kernels are one source."""

    def finish(self, program: Linked) -> tuple[Artifact, Code]:
        code, kernels = generate_gpu(program, self.gpu)
        kernels = device_class(self.gpu.kind).built(kernels, self.gpu.architecture)
        return replace(make_artifact(program, code), device=kernels), code
