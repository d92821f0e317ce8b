"""Give offsets to a kernel's scratch blocks, and tell the height that this leads to.

A kernel has one set of offsets. Symbolic sizes are packed at their typical values, and the
formulas fall back on the coloring at any shape where that is lower.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tenfuse.base.dtypes import ALIGNMENT
from tenfuse.expr import less, minimum, round_up, select
from tenfuse.expr.node import remembered
from tenfuse.ir.loops import Kernel
from tenfuse.memory.arrangement import Sizes, evaluate_sizes, formulas, generalize, stack
from tenfuse.memory.color_blocks import color_blocks
from tenfuse.memory.compare_sizes import covers, largest
from tenfuse.memory.liveness import Steps, liveness
from tenfuse.memory.place_blocks import Placement, Placer
from tenfuse.memory.steps import kernel_steps


def plan_scratch(kernel: Kernel, mode: str, typical: Sizes) -> Kernel:
    """Blocks that nothing touches are removed."""
    live = liveness(kernel_steps(kernel))
    blocks = {block.name: block for block in kernel.scratch}
    sizes = [round_up(kernel.in_sizes(blocks[name].size), ALIGNMENT) for name in live.names]
    placer = Placer(live, [blocks[name].space for name in live.names])
    groups, placement = _solve(placer, evaluate_sizes(sizes, typical), mode)
    offsets, tops = formulas(stack(groups, live.names, sizes))
    height = largest(tops)
    if placement is not None:
        packed, tops = formulas(generalize(placement, live.names, sizes))
        if all(covers(height, top) for top in tops):
            offsets, height = packed, largest(tops)
        else:
            is_lower = less(largest(tops), height)
            offsets = {name: select(is_lower, packed[name], offsets[name]) for name in packed}
            height = minimum(largest(tops), height)
    scratch = tuple(block for block in kernel.scratch if block.name in offsets)
    return replace(kernel, scratch=scratch, offsets=offsets, scratch_bytes=height)


def scratch_height(sizes: Mapping[str, int], steps: Steps, mode: str) -> int:
    """The `scratch_bytes` of a kernel with these steps, whose blocks are all of one space."""
    placer = _placer(tuple(steps))
    aligned = [-(-sizes[name] // ALIGNMENT) * ALIGNMENT for name in placer.live.names]
    groups, placement = _solve(placer, aligned, mode)
    return _stack_height(groups, aligned) if placement is None else placement.height


@remembered
def _placer(steps: Steps) -> Placer:
    live = liveness(steps)
    return Placer(live, ["main"] * len(live.names))


def _solve(
    placer: Placer, sizes: Sequence[int], mode: str
) -> tuple[list[list[int]], Placement | None]:
    """Groups of blocks to stack, and a packing if one is wanted and is lower."""
    if mode == "none":
        return [[block] for block in range(len(sizes))], None
    colors = color_blocks(placer.apart, placer.spaces)
    height = _stack_height(colors, sizes)
    if mode == "pack" and height > (bound := placer.bound(sizes)):
        placement = placer.place(sizes, bound)
        if placement.height < height:
            return colors, placement
    return colors, None


def _stack_height(groups: list[list[int]], sizes: Sequence[int]) -> int:
    return sum(max([sizes[block] for block in blocks]) for blocks in groups)
