"""Plans and prices a group for a processor, and makes its kernel.

    a = x @ w;  y = relu(a)   ->   tiles of 128 x 64, 6 x 64 in registers, 21 microseconds

A kernel's modelled time is that at the typical sizes, plus that of a few calls with every free size
at 1, since one kernel serves both. With a growing state, those calls are steps instead: as many as
a typical call has rows, since a stream takes about as many rows one at a time as it does at once.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace

from tenfuse import expr
from tenfuse.backends.cpu.cost import Machine, cost
from tenfuse.backends.cpu.divide_scatter import divide_scatter
from tenfuse.backends.cpu.emit.kernel import Variant, emit_kernel
from tenfuse.backends.cpu.microkernels import microkernels_for
from tenfuse.backends.cpu.microkernels.microkernel import Operands
from tenfuse.backends.cpu.plan import Plan
from tenfuse.backends.cpu.plan_region import Choice, Setting, plan_region, risk
from tenfuse.base.options import Options
from tenfuse.ir.stages import Stage, Stages, extent
from tenfuse.kernel.refusals import Refusal, ScratchTooLarge, UnboundedRegion
from tenfuse.kernel.region import Region
from tenfuse.kernel.scheduler import Estimate, Kernels, Scheduler, Wiring
from tenfuse.system.target import Cpu

_LARGEST_SHARE = 4
# With fewer than this on the lanes that a plan forces, another plan takes over.
_FEW = 4


class CpuScheduler(Scheduler):
    recomputes = True

    def __init__(self, program: Stages, cpu: Cpu, options: Options, threads: int) -> None:
        super().__init__(program, cpu, options, threads)
        limit = cpu.l2_bytes // 2 if options.scratch_limit is None else options.scratch_limit
        self.lanes = cpu.lanes
        machine = Machine(threads, program.constant_bytes)
        self.setting = Setting(cpu, machine, options.memory, limit)

    def microkernels(self, stage: Stage) -> tuple[Hashable, ...]:
        operands = Operands(stage, self.program, self.setting.target, self.options.precision)
        return microkernels_for(operands) if stage.factors else ()

    def plan(self, region: Region, wiring: Wiring) -> tuple[Choice, Estimate] | Refusal:
        typical = self.program.signature.typical
        region = divide_scatter(region, wiring.outlines[0].stage)
        choice = plan_region(region, typical, self.setting)
        if isinstance(choice, ScratchTooLarge) and wiring.alone:  # it must run, whatever it needs
            roomy = replace(self.setting, scratch_limit=choice.needed)
            choice = plan_region(region, typical, roomy)
        if isinstance(choice, Refusal):
            return choice if region.shared else UnboundedRegion()
        seconds = choice.cost.seconds * risk(choice)
        few = self.program.signature.one_step
        if few != typical:
            share = max(typical[x] for x in typical if typical[x] != few[x])
            small = self._for_few(choice.plan) or choice
        else:
            share = min(math.isqrt(math.prod(typical.values())) // 2, _LARGEST_SHARE)
            few, small = dict.fromkeys(typical, 1), choice
        if share:
            lengths, machine = region.lengths_at(few), self.setting.machine
            seconds += share * cost(small.plan, lengths, small.scratch_bytes, machine).seconds
        return choice, replace(choice.cost, seconds=seconds)

    def kernels(self, name: str, wiring: Wiring) -> Kernels:
        return [emit_kernel(name, self._variants(wiring))]

    def _variants(self, wiring: Wiring) -> list[Variant]:
        plan = self.choice(wiring).plan
        if not plan.forced or not (other := self._for_few(plan)):
            return [Variant(plan)]
        return [Variant(other.plan, expr.less(extent(plan.forced), _FEW)), Variant(plan)]

    def _for_few(self, plan: Plan) -> Choice | None:
        """What takes over where the axis that the plan forces on the lanes is short."""
        if plan.forced is None or (length := extent(plan.forced)).value is not None:
            return None
        # Where the reduced sizes shrink along with the lanes, little time is at stake.
        lengths = [extent(axis) for task in plan.region.tasks for axis in task.inner]
        if all(x.variables <= length.variables for x in lengths):
            return None
        sizes = self.program.signature.typical | dict.fromkeys(length.variables, 1)
        other = plan_region(plan.region, sizes, self.setting)
        return other if isinstance(other, Choice) and not other.plan.forced else None
