"""Verify a memory plan at one shape, and derive the bound that no plan can beat.

Nothing here uses the planner's liveness or interference. The checker plays the steps forwards on
the real offsets, along every path, and fails when a block is touched after another took its bytes.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import or_
from typing import NamedTuple, assert_never

from tenfuse.base.dtypes import ALIGNMENT
from tenfuse.ir.loops import Kernel, Loops
from tenfuse.ir.memory import Block, MemoryPlan
from tenfuse.ir.signature import BrokenIR, expect
from tenfuse.memory.arrangement import Sizes, arrangement_height, arrangement_offsets
from tenfuse.memory.arrangement import evaluate_sizes as evaluate
from tenfuse.memory.liveness import Branch, Loop, Step, Steps
from tenfuse.memory.steps import kernel_steps, launch_steps


def check_plan(loops: Loops, samples: Sequence[Sizes]) -> None:
    """Raise `BrokenIR` unless the scratch and every arrangement are sound at each of the sizes."""
    if loops.plan is None:
        raise BrokenIR("the program has no memory plan")
    for kernel in loops.kernels:
        _check_kernel(kernel, samples)
    steps = launch_steps(loops.launches, frozenset(block.name for block in loops.blocks))
    check_blocks(steps, loops.blocks, loops.plan, samples)


def check_blocks(
    steps: Steps, blocks: Sequence[Block], plan: MemoryPlan, samples: Sequence[Sizes]
) -> None:
    for sizes in samples:
        extents = _block_sizes(blocks, sizes)
        for slots in plan.arrangements:
            offsets, height = arrangement_offsets(slots, sizes), arrangement_height(slots, sizes)
            check_offsets(steps, extents, offsets, height)


def live_bytes(loops: Loops, sizes: Sizes) -> int:
    """The most bytes alive at once in a planned program, every thread's scratch included.

    A result that may be written over a dying operand counts once with it, in every memory mode.
    """
    extents = _block_sizes(loops.blocks, sizes)
    steps = launch_steps(loops.launches, frozenset(extents))
    last = {name: time for time, step in enumerate(steps) for name in step.uses}
    seen: set[str] = set()
    alive = most = 0
    for time, step in enumerate(steps):
        born = set(step.uses - seen)
        dying = {name for name in step.uses if last[name] == time}
        seen |= born
        alive += sum(extents[name] for name in born)
        shared, operands = 0, dying - born
        for new, old in sorted(step.overwrites, key=lambda pair: -min(extents[x] for x in pair)):
            if new in born and old in operands:
                born.remove(new)
                operands.remove(old)
                shared += min(extents[new], extents[old])
        most = max(most, alive - shared)
        alive -= sum(extents[name] for name in dying)
    return most


def check_offsets(
    steps: Steps, sizes: Mapping[str, int], offsets: Mapping[str, int], height: int
) -> None:
    for name, size in sizes.items():
        if name not in offsets or offsets[name] % ALIGNMENT:
            raise BrokenIR(f"{name} has no aligned offset")
        if not 0 <= offsets[name] <= height - size:
            raise BrokenIR(f"{name} lies outside of the allocation")
    _Replay(sizes, offsets).play(steps, _State(0, 0))


def _check_kernel(kernel: Kernel, samples: Sequence[Sizes]) -> None:
    steps = kernel_steps(kernel)
    names = [block.name for block in kernel.scratch]
    expect(set(kernel.offsets) == set(names), f"{kernel.name}: scratch has no offsets")
    formulas = [kernel.in_sizes(block.size) for block in kernel.scratch]
    is_fixed = all(x.value is not None for x in (*formulas, *kernel.offsets.values()))
    for sizes in samples[:1] if is_fixed else samples:
        extents = [formula.evaluate(sizes) for formula in formulas]
        if min(extents, default=0) >= 0:  # Otherwise the program refuses this shape.
            offsets = {name: offset.evaluate(sizes) for name, offset in kernel.offsets.items()}
            height = kernel.scratch_bytes.evaluate(sizes)
            check_offsets(steps, dict(zip(names, extents, strict=True)), offsets, height)


def _block_sizes(blocks: Sequence[Block], sizes: Sizes) -> dict[str, int]:
    values = evaluate([block.size for block in blocks], sizes)
    return {block.name: value for block, value in zip(blocks, values, strict=True)}


class _State(NamedTuple):
    """Sets of blocks, as bits: those written on some path, and those since damaged on one."""

    written: int
    damaged: int

    def join(self, other: _State) -> _State:
        return _State(self.written | other.written, self.damaged | other.damaged)


class _Replay:
    def __init__(self, sizes: Mapping[str, int], offsets: Mapping[str, int]) -> None:
        self._offsets = offsets
        self._bits = {name: 1 << position for position, name in enumerate(sizes)}
        self._overlapping = dict.fromkeys(sizes, 0)
        ends = {name: offsets[name] + size for name, size in sizes.items() if size}
        by_start, by_end = sorted(ends, key=offsets.__getitem__), sorted(ends, key=ends.__getitem__)
        started = [0, *accumulate((self._bits[name] for name in by_start), or_)]
        ended = [0, *accumulate((self._bits[name] for name in by_end), or_)]
        bottoms, tops = [offsets[name] for name in by_start], [ends[name] for name in by_end]
        for name, end in ends.items():
            meeting = started[bisect_left(bottoms, end)] ^ ended[bisect_right(tops, offsets[name])]
            self._overlapping[name] = meeting ^ self._bits[name]

    def play(self, steps: Steps, state: _State) -> _State:
        for item in steps:
            match item:
                case Step():
                    state = self._play_step(item, state)
                case Loop(body):
                    while (after := state.join(self.play(body, state))) != state:
                        state = after
                case Branch(arms):
                    ends = [self.play(arm, state) for arm in arms]
                    state = ends[0] if ends else state
                    for end in ends:
                        state = state.join(end)
                case _:
                    assert_never(item)
        return state

    def _play_step(self, step: Step, state: _State) -> _State:
        bits = self._bits
        names = step.uses | step.defines
        touched = sum([bits[name] for name in names])
        held = state.written & ~sum([bits[name] for name in step.defines])
        allowed: dict[str, int] = {}
        results = 0
        for new, old in step.overwrites:
            is_exact = new in names and old in names and self._offsets[new] == self._offsets[old]
            if is_exact and held & bits[old] and not held & bits[new]:
                allowed[new] = allowed.get(new, 0) | bits[old]
                allowed[old] = allowed.get(old, 0) | bits[new]
                results |= bits[new]
        hit = 0
        for name in names:
            if bits[name] & held & state.damaged:
                raise BrokenIR(f"{name} is needed after another block took its bytes")
            if self._overlapping[name] & touched & ~allowed.get(name, 0):
                raise BrokenIR(f"{name} overlaps a block that the same step touches")
            hit |= self._overlapping[name]
        written = state.written | touched
        return _State(written, (state.damaged & ~touched | hit & written) & ~results)
