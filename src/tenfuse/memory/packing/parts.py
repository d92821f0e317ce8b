"""Split a problem, and a plan for it, into parts that can be improved apart.

    a: [0, 4), b: [0, 2), c: [1, 2), d: [2, 3), e: [2, 4)   ->   a at the bottom; b c | d e above

A buffer that meets all the others can lie at the bottom at no cost, and what remains may fall into
groups that share no step. The plan gets no higher by this.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from tenfuse.memory.packing.problem import Buffer

# Each round is a pass over all buffers, and the search splits further by itself.
_ROUNDS = 4


class Part(NamedTuple):
    indices: list[int]
    base: int  # No buffer of the part lies below this offset, and no other buffer above it.


def split_plan(buffers: Sequence[Buffer], offsets: Sequence[int]) -> tuple[list[Part], list[int]]:
    """The parts, and the plan with the buffers that are in no part moved below them."""
    moved = list(offsets)
    solid = [index for index, buffer in enumerate(buffers) if not buffer.is_empty]
    parts = [Part(sorted(solid, key=buffers.__getitem__), 0)]
    for _ in range(_ROUNDS):
        parts = [_sink_common(buffers, moved, group) for group in _groups(buffers, parts)]
    return list(_groups(buffers, parts)), moved


def _groups(buffers: Sequence[Buffer], parts: list[Part]) -> Iterator[Part]:
    for indices, base in parts:
        group: list[int] = []
        end = 0
        for index in indices:
            lower, upper, _ = buffers[index]
            if group and lower >= end:
                yield Part(group, base)
                group = []
            end = max(end, upper) if group else upper
            group.append(index)
        if group:
            yield Part(group, base)


def _sink_common(buffers: Sequence[Buffer], offsets: list[int], part: Part) -> Part:
    first_death = min(buffers[index].upper for index in part.indices)
    last_birth = buffers[part.indices[-1]].lower
    common, rest = list[int](), list[int]()
    for index in part.indices:
        lower, upper, _ = buffers[index]
        (common if lower < first_death and last_birth < upper else rest).append(index)
    common.sort(key=offsets.__getitem__)
    old_offsets = [offsets[index] for index in common]
    below = [0, *accumulate(buffers[index].size for index in common)]
    for index in rest:
        offsets[index] += below[-1] - below[bisect_left(old_offsets, offsets[index])]
    for index, shift in zip(common, below, strict=False):
        offsets[index] = part.base + shift
    return Part(rest, part.base + below[-1])
