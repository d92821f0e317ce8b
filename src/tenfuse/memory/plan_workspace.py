"""Arrange the blocks that live between launches, for every shape at once.

Under "pack" the blocks are placed at each sample shape where the arrangements so far lie above
the bound. The coloring stays among them, so no call ever needs more than under "color".
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tenfuse.base.dtypes import ALIGNMENT
from tenfuse.expr import round_up
from tenfuse.ir.loops import Launch, Loops
from tenfuse.ir.memory import Arrangement, Block, MemoryPlan
from tenfuse.memory.arrangement import (
    Sizes,
    arrangement_height,
    evaluate_sizes,
    generalize,
    height,
    stack,
)
from tenfuse.memory.color_blocks import color_blocks, color_from_lists
from tenfuse.memory.compare_sizes import covers
from tenfuse.memory.liveness import Steps, liveness
from tenfuse.memory.order_launches import order_launches
from tenfuse.memory.place_blocks import Placer
from tenfuse.memory.steps import launch_steps

# Each arrangement is code that every call runs. One must earn its place by this much.
_WORTHWHILE = 0.01
_MOST_ARRANGEMENTS = 4
# Samples are solved until their graphs have this many edges in all, but at least a few are.
_MOST_EDGES = 100_000
_LEAST_SOLVED = 3


def plan_workspace(loops: Loops, mode: str, samples: Sequence[Sizes]) -> Loops:
    """The first sample is the typical one. Blocks that no launch touches are removed."""
    problem = _Problem.of(loops.launches, loops.blocks)
    if mode == "pack":
        problem, plan = _pack_in_best_order(problem, samples)
    else:
        plan = problem.solved(mode, samples)
    return replace(loops, launches=problem.launches, blocks=problem.blocks, plan=plan)


def plan_blocks(
    steps: Steps, blocks: Sequence[Block], mode: str, samples: Sequence[Sizes]
) -> MemoryPlan:
    """For steps whose order is fixed."""
    return _Problem(steps, blocks).solved(mode, samples)


class _Problem:
    """The blocks of one order of steps, which may be those of `launches`."""

    def __init__(
        self, steps: Steps, blocks: Sequence[Block], launches: tuple[Launch, ...] = ()
    ) -> None:
        by_name = {block.name: block for block in blocks}
        live = liveness(steps)
        aligned = {size: round_up(size, ALIGNMENT) for size in {block.size for block in blocks}}
        self.launches = launches
        self.names = live.names
        self.blocks = tuple(by_name[name] for name in live.names)
        self.sizes = [aligned[block.size] for block in self.blocks]
        self.placer = Placer(live, [block.space for block in self.blocks])

    @staticmethod
    def of(launches: tuple[Launch, ...], blocks: Sequence[Block]) -> _Problem:
        return _Problem(launch_steps(launches, frozenset(x.name for x in blocks)), blocks, launches)

    def solved(self, mode: str, samples: Sequence[Sizes]) -> MemoryPlan:
        if mode == "none":
            return MemoryPlan((self.stacked([[block] for block in range(len(self.names))]),))
        colored = self.colored()
        return MemoryPlan((colored,)) if mode == "color" else self.packed(samples, colored)

    def stacked(self, groups: Sequence[Sequence[int]]) -> Arrangement:
        return stack(groups, self.names, self.sizes)

    def colored(self) -> Arrangement:
        return self.stacked(color_blocks(self.placer.apart, self.placer.spaces))

    def bound(self, sample: Sizes) -> int:
        return self.placer.bound(evaluate_sizes(self.sizes, sample))

    def packed(self, samples: Sequence[Sizes], colored: Arrangement) -> MemoryPlan:
        heights = {colored: [arrangement_height(colored, sample) for sample in samples]}
        edges = sum(map(len, self.placer.apart.neighbors))
        solved = 0
        for position, sample in enumerate(samples):
            sizes = evaluate_sizes(self.sizes, sample)
            # The typical shape gets the best that can be found, however small the gain.
            enough = int(self.placer.bound(sizes) * (1 + _WORTHWHILE * bool(position)))
            lowest = min(row[position] for row in heights.values())
            if lowest > enough and (solved < _LEAST_SOLVED or solved * edges < _MOST_EDGES):
                solved += 1
                placement = self.placer.place(sizes, enough)
                if placement.height < lowest:
                    slots = generalize(placement, self.names, self.sizes)
                    heights[slots] = [arrangement_height(slots, other) for other in samples]
        return MemoryPlan((*_worth_keeping(heights, colored), colored))


def _worth_keeping(
    heights: dict[Arrangement, list[int]], colored: Arrangement
) -> list[Arrangement]:
    """The best at the typical shape, then each time the one that helps most at some sample."""
    rest = list(heights.items())
    slots, lowest = min(rest, key=lambda item: item[1][0])
    kept = [] if slots is colored else [slots]
    lowest = list(map(min, lowest, heights[colored]))
    while len(kept) < _MOST_ARRANGEMENTS:
        gains = [
            [max(0, 1 - new / old) if old else 0 for new, old in zip(row, lowest, strict=True)]
            for _, row in rest
        ]
        useful = [index for index, gain in enumerate(gains) if max(gain) > _WORTHWHILE]
        if not useful:
            break
        slots, row = rest[max(useful, key=lambda index: sum(gains[index]))]
        kept.append(slots)
        lowest = list(map(min, lowest, row))
    return kept


def _pack_in_best_order(given: _Problem, samples: Sequence[Sizes]) -> tuple[_Problem, MemoryPlan]:
    """The given order suits the caches, so another must have a clearly lower peak."""
    typical = samples[0]
    sizes = dict(zip(given.names, evaluate_sizes(given.sizes, typical), strict=True))
    others = [_Problem.of(order, given.blocks) for order in order_launches(given.launches, sizes)]
    colored = given.colored()
    plan = given.packed(samples, colored)
    for other in sorted(others, key=lambda problem: problem.bound(typical)):
        is_lower = other.bound(typical) < given.bound(typical) * (1 - _WORTHWHILE)
        if is_lower and (recolored := _within_colors(other, colored)) is not None:
            new = other.packed(samples, recolored)
            if height(new, typical) < height(plan, typical):
                return other, new
    return given, plan


def _within_colors(problem: _Problem, colored: Arrangement) -> Arrangement | None:
    """Fit the blocks of a new order into the colors of the old, so that no color grows.

    The old coloring does not hold for the new order. This takes its place as the arrangement
    that is at no shape higher than "color".
    """
    size_of = dict(zip(problem.names, problem.sizes, strict=True))
    held = [list(dict.fromkeys(size_of[name] for name in slot.members)) for slot in colored]
    roomy = {
        size: {color for color, sizes in enumerate(held) if any(covers(x, size) for x in sizes)}
        for size in set(problem.sizes)
    }
    for graph in problem.placer.graphs:
        options = [set.intersection(*(roomy[problem.sizes[b]] for b in x)) for x in graph.nodes]
        if (groups := color_from_lists(graph, options)) is not None:
            return problem.stacked(groups)
    return None
