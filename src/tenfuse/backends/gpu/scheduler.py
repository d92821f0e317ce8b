"""Answers fusion's question for a GPU, and makes the kernels of the groups that it settles on.

    softmax over rows of 512   ->   a work-group for each few rows, which lie in shared memory

A group is refused unless its scratch fits shared memory at the typical sizes. A stage on its own is
never refused: its scratch then lies in global memory, as does any that a call makes too large.
"""

from __future__ import annotations

from dataclasses import replace

from tenfuse.backends.gpu.cost import cost
from tenfuse.backends.gpu.drafts import drafts
from tenfuse.backends.gpu.emit.kernel import emit_kernel
from tenfuse.backends.gpu.plan import Plan
from tenfuse.backends.gpu.tiling import tilings
from tenfuse.base.options import Options
from tenfuse.base.records import record
from tenfuse.expr import Var
from tenfuse.ir.loops import WorkGroup
from tenfuse.ir.stages import Scatter, Stages, extent
from tenfuse.kernel.refusals import Refusal, ScratchTooLarge, UnboundedRegion
from tenfuse.kernel.region import Region
from tenfuse.kernel.scheduler import Estimate, Kernels, Scheduler, Wiring
from tenfuse.memory.plan_memory import scratch_height
from tenfuse.system.target import KIB, Gpu

# With more than this for one group, few groups are resident, so smaller tiles are priced too.
_MODEST_SCRATCH = 48 * KIB
# OpenCL promises 1,024 bytes of arguments. Each buffer takes 8, and sizes take some.
MOST_BUFFERS = 96
_SLICES_PER_UNIT = 4


@record
class TooManyBuffers(Refusal):
    def __str__(self) -> str:
        return f"a kernel takes at most {MOST_BUFFERS} buffers"


@record
class _Choice:
    plan: Plan
    scratch_bytes: int
    cost: Estimate


class GpuScheduler(Scheduler):
    def __init__(self, program: Stages, gpu: Gpu, options: Options) -> None:
        super().__init__(program, gpu, options, threads=1)
        asked = gpu.default_scratch if options.scratch_limit is None else options.scratch_limit
        self.gpu, self.limit = gpu, min(asked, gpu.shared_bytes)

    def kernels(self, name: str, wiring: Wiring) -> Kernels:
        slices = _SLICES_PER_UNIT * self.gpu.units
        return [
            emit_kernel(
                name + "_updates" * n, x.plan, WorkGroup(x.plan.threads, self.limit, slices)
            )
            for n, x in enumerate(self.choice(wiring))
        ]

    def plan(self, region: Region, wiring: Wiring) -> tuple[list[_Choice], Estimate] | Refusal:
        if not wiring.alone and len(wiring.buffers) + len(region.weights) > MOST_BUFFERS:
            return TooManyBuffers()
        kind = wiring.outlines[0].stage.kind
        choices = [
            self._best(x)
            for x in (_two_steps(region, kind) if isinstance(kind, Scatter) else [region])
        ]
        if not wiring.alone and (needed := choices[0].scratch_bytes) > self.limit:
            return ScratchTooLarge(needed, self.limit) if region.shared else UnboundedRegion()
        return choices, Estimate(
            sum(x.cost.seconds for x in choices),
            max(x.scratch_bytes for x in choices),
            sum(x.cost.traffic_bytes for x in choices),
            choices[0].cost.tiles,
        )

    def _best(self, region: Region) -> _Choice:
        """The fastest plan that fits, or else the smallest."""
        lengths, found = region.lengths_at(self.program.signature.typical), []
        for draft in drafts(region, lengths):
            for plan in tilings(draft, lengths, self.gpu):
                sizes = plan.scratch({**lengths, **plan.cuts}.__getitem__)
                height = scratch_height(sizes, plan.steps, self.options.memory) if sizes else 0
                found.append(_Choice(plan, height, cost(plan, lengths, height, self.gpu)))
                if (
                    height <= min(self.limit, _MODEST_SCRATCH)
                    and found[-1].cost.tiles >= self.gpu.units
                ):
                    break
        if fitting := [x for x in found if x.scratch_bytes <= self.limit]:
            return min(fitting, key=lambda x: x.cost.seconds * (1.2 if _may_outgrow(x.plan) else 1))
        return min(found, key=lambda x: x.scratch_bytes)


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
