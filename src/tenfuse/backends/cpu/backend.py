"""The answers of a processor with vector registers.

CpuBackend(named_target("x86-64-v3"), Options())   ->   AVX2 code, for any number of threads
"""

from __future__ import annotations

from functools import partial

from tenfuse.backends.backend import Backend
from tenfuse.backends.cpu.generate_c import CFiles
from tenfuse.backends.cpu.microkernels import cost_of_rounded
from tenfuse.backends.cpu.multiply_bytes import multiply_bytes
from tenfuse.backends.cpu.scheduler import CpuScheduler
from tenfuse.backends.cpu.sink_loops import sink_loops
from tenfuse.backends.cpu.skip_fills import skip_fills
from tenfuse.backends.cpu.sorting import sort_keys
from tenfuse.backends.cpu.spread_groups import spread_groups
from tenfuse.backends.cpu.winograd import winograd
from tenfuse.base.options import Options
from tenfuse.host.artifacts import Start
from tenfuse.host.inline_loops import inline_loops
from tenfuse.ir.stages import Stages
from tenfuse.memory.independent_rows import find_slicing
from tenfuse.runtime.artifact import Artifact, Slicing
from tenfuse.runtime.executable import Executable, Resources
from tenfuse.system.target import Cpu, default_threads, runnable_targets


class CpuBackend(Backend):
    multiplies_quantized = True
    axis_passes = ((spread_groups,),)
    stage_passes = ((skip_fills,),)
    flow_passes = (sink_loops, inline_loops)

    def __init__(self, cpu: Cpu, options: Options) -> None:
        self.cpu, self.options, self.threads = cpu, options, options.threads or default_threads()
        self.window_passes = [(winograd, partial(cost_of_rounded, cpu, options.precision))]
        self.graph_passes = [(multiply_bytes, cpu.dot_operand)] if cpu.byte_dot else []
        self.graph_passes = [*self.graph_passes, (sort_keys,)]

    def scheduler(self, program: Stages) -> CpuScheduler:
        return CpuScheduler(program, self.cpu, self.options, self.threads)

    def writer(self, start: Start) -> CFiles:
        return CFiles(self.cpu, start)

    def load(self, artifact: Artifact, resources: Resources) -> Executable | None:
        return Executable(artifact, resources) if self.cpu.name in runnable_targets() else None

    def slicing(self, program: Stages) -> Slicing | None:
        packs = self.options.memory == "pack"
        return find_slicing(program, self.cpu, self.threads) if packs else None
