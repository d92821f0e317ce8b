"""Answers fusion's question for a GPU, and makes the kernels of the groups that it settles on.

A group is refused unless its scratch fits shared memory at the typical sizes. A stage on its own is
never refused: its scratch then lies in global memory, as does any that a call makes too large.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tenfuse.base.options import Options
from tenfuse.expr import Var
from tenfuse.ir.loops import Loops, WorkGroup
from tenfuse.ir.stages import Scatter, Stages, extent
from tenfuse.memory.plan_memory import scratch_height
from tenfuse.schedule.cost import Cost
from tenfuse.schedule.gpu.cost import cost
from tenfuse.schedule.gpu.drafts import drafts
from tenfuse.schedule.gpu.emit.kernel import emit_kernel
from tenfuse.schedule.gpu.plan import Plan
from tenfuse.schedule.gpu.tiling import tilings
from tenfuse.schedule.match_axes import Matching
from tenfuse.schedule.plan_region import lengths_at
from tenfuse.schedule.refusals import Refusal, ScratchTooLarge, UnboundedRegion
from tenfuse.schedule.region import Region, build_region
from tenfuse.schedule.schedule_groups import Kernels, launch_groups
from tenfuse.schedule.scheduler import Estimate, Scheduler, Wiring
from tenfuse.system.target import KIB, Gpu

# With more than this for one group, few groups are resident.
_USUAL_LIMIT = 48 * KIB
# OpenCL promises 1,024 bytes of arguments. Each buffer takes 8, and sizes take some.
MOST_BUFFERS = 96
_SLICES_PER_UNIT = 4


@dataclass(frozen=True)
class TooManyBuffers(Refusal):
    def __str__(self) -> str:
        return f"a kernel takes at most {MOST_BUFFERS} buffers"


@dataclass(frozen=True)
class _Choice:
    plan: Plan
    scratch_bytes: int
    cost: Cost


class GpuScheduler(Scheduler):
    def __init__(self, program: Stages, gpu: Gpu, options: Options) -> None:
        super().__init__(program, gpu, options, threads=1)
        asked = _USUAL_LIMIT if options.scratch_limit is None else options.scratch_limit
        self.gpu, self.limit = gpu, min(asked, gpu.shared_bytes)
        self._choices: dict[object, list[_Choice] | Refusal] = {}

    def kernels(self, name: str, wiring: Wiring) -> Kernels:
        choices = self._choose(wiring)
        assert not isinstance(choices, Refusal), choices
        slices = _SLICES_PER_UNIT * self.gpu.units
        return [
            emit_kernel(
                name + "_updates" * n, x.plan, WorkGroup(x.plan.threads, self.limit, slices)
            )
            for n, x in enumerate(choices)
        ]

    def _estimate(self, wiring: Wiring) -> Estimate | Refusal:
        if isinstance(choices := self._choose(wiring), Refusal):
            return choices
        return Estimate(
            sum(x.cost.seconds for x in choices),
            max(x.scratch_bytes for x in choices),
            sum(x.cost.traffic_bytes for x in choices),
            choices[0].cost.tiles,
        )

    def _choose(self, wiring: Wiring) -> list[_Choice] | Refusal:
        if wiring.key not in self._choices:
            self._choices[wiring.key] = self._plan_kernels(wiring)
        return self._choices[wiring.key]

    def _plan_kernels(self, wiring: Wiring) -> list[_Choice] | Refusal:
        matching, alone = Matching(wiring.outlines, wiring.stored), len(wiring.outlines) == 1
        if not alone and (refusal := self._too_serial(matching)):
            return refusal
        constants = frozenset(x for x in wiring.buffers if x in self.program.constants)
        region = build_region(matching, wiring.buffers, constants)
        if not alone and len(wiring.buffers) + len(region.weights) > MOST_BUFFERS:
            return TooManyBuffers()
        kind = wiring.outlines[0].stage.kind
        choices = [
            self._best(x)
            for x in (_two_steps(region, kind) if isinstance(kind, Scatter) else [region])
        ]
        if not alone and (needed := choices[0].scratch_bytes) > self.limit:
            return ScratchTooLarge(needed, self.limit) if region.shared else UnboundedRegion()
        return choices

    def _best(self, region: Region) -> _Choice:
        """The fastest plan that fits, or else the smallest."""
        lengths, found = lengths_at(region, self.program.signature.typical), []
        for draft in drafts(region, lengths):
            for plan in tilings(draft, lengths, self.gpu):
                sizes = plan.scratch({**lengths, **plan.cuts}.__getitem__)
                height = scratch_height(sizes, plan.steps, self.options.memory) if sizes else 0
                found.append(_Choice(plan, height, cost(plan, lengths, height, self.gpu)))
                if height <= self.limit and found[-1].cost.tiles >= self.gpu.units:
                    break
        if fitting := [x for x in found if x.scratch_bytes <= self.limit]:
            return min(fitting, key=lambda x: x.cost.seconds * (1.2 if _may_outgrow(x.plan) else 1))
        return min(found, key=lambda x: x.scratch_bytes)


def schedule_for_gpu(groups: Sequence[frozenset[int]], scheduler: GpuScheduler) -> Loops:
    return launch_groups(groups, scheduler, scheduler.kernels)


def _may_outgrow(plan: Plan) -> bool:
    whole = {axis for x in plan.draft.layouts.values() for axis in x.axes} - plan.cuts.keys()
    return any(extent(axis).value is None for axis in whole)


def _two_steps(region: Region, scatter: Scatter) -> list[Region]:
    """The fill and the updates, which need all work-groups to meet between them.

    Updates that differ along an axis which is itself an index of the result never collide, so they
    run side by side. The others keep their order.
    """
    fill, updates = region.tasks

    def keeps_apart(axis: Var) -> bool:
        own = (x for x in scatter.place.index if x.variables & {*scatter.axes} == {axis})
        return any((step := x.stride(axis)) is not None and step.value for x in own)

    apart = tuple(x for x, old in zip(updates.inner, scatter.axes, strict=True) if keeps_apart(old))
    updates = replace(updates, axes=apart, inner=tuple(x for x in updates.inner if x not in apart))
    return [replace(region, tasks=(task,), shared=task.axes) for task in (fill, updates)]
