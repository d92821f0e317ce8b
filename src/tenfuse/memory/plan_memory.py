"""Give every block its bytes: in a kernel's scratch, in a part's workspace, and between parts.

    "none": each block apart    "color": one allocation for each color    "pack": byte offsets

All threads' scratch is one more block of the workspace, alive for its launch alone. The checker
verifies the result at a few shapes before any code is made from it.
"""

from __future__ import annotations

from dataclasses import replace

from tenfuse.expr import Var
from tenfuse.ir.flow import Flow, Segment, with_segments
from tenfuse.ir.loops import THREADS, Loops
from tenfuse.ir.memory import Block
from tenfuse.memory.arrangement import Sizes
from tenfuse.memory.check_plan import check_blocks, check_plan
from tenfuse.memory.liveness import Step
from tenfuse.memory.plan_scratch import plan_scratch, scratch_height
from tenfuse.memory.plan_workspace import plan_blocks, plan_workspace

__all__ = ["plan_flow", "plan_memory", "sample_sizes", "scratch_height"]

_CHECKED_SAMPLES = 3
_MOST_VARIED_SYMBOLS = 4


def plan_memory(loops: Loops, mode: str, threads: int) -> Loops:
    samples = sample_sizes(loops.signature.typical, threads)
    loops = plan_workspace(_with_scratch(loops, mode, samples[0]), mode, samples)
    check_plan(loops, samples[:_CHECKED_SAMPLES])
    return loops


def plan_flow(flow: Flow, mode: str) -> Flow:
    samples = sample_sizes(flow.signature.typical, 1)

    def planned(segment: Segment) -> Segment:
        if not segment.blocks:
            return segment
        steps = [Step(uses) for uses in segment.uses]
        plan = plan_blocks(steps, segment.blocks, mode, samples)
        check_blocks(steps, segment.blocks, plan, samples[:_CHECKED_SAMPLES])
        return replace(segment, plan=plan)

    return replace(flow, main=with_segments(flow.main, planned))


def sample_sizes(typical: Sizes, threads: int) -> list[Sizes]:
    """The typical shape, large and small ones, and ones that are long in a single dim."""

    def scaled(factor: float) -> dict[Var, int]:
        return {var: max(1, round(value * factor)) for var, value in typical.items()}

    shapes = [dict(typical), scaled(8), scaled(0), scaled(2), scaled(1 / 2), scaled(1 / 8)]
    for var in list(typical)[:_MOST_VARIED_SYMBOLS]:
        for others, own in ((1, 4), (1, 32), (1 / 4, 16), (1 / 4, 4), (0, 1), (0, 16), (0, 256)):
            shapes.append(scaled(others) | {var: scaled(own)[var]})
    distinct = {tuple(shape.values()): shape for shape in shapes}
    return [shape | dict.fromkeys(THREADS.variables, threads) for shape in distinct.values()]


def _with_scratch(loops: Loops, mode: str, typical: Sizes) -> Loops:
    unplanned = (x for x in loops.kernels if x.scratch and not x.offsets)
    planned = {kernel: plan_scratch(kernel, mode, typical) for kernel in unplanned}
    taken = {buffer for launch in loops.launches for buffer in launch.buffers}
    taken |= {block.name for block in loops.blocks}
    launches, blocks = [], list(loops.blocks)
    for position, launch in enumerate(loops.launches):
        kernel, name = planned.get(launch.kernel, launch.kernel), None
        if kernel.scratch and kernel.scratch_copies.value != 0:
            name = f"scratch{position}"
            while name in taken:
                name += "_"
            blocks.append(Block(name, kernel.scratch_copies * kernel.scratch_bytes))
        launches.append(replace(launch, kernel=kernel, scratch=name))
    return replace(loops, launches=tuple(launches), blocks=tuple(blocks))
