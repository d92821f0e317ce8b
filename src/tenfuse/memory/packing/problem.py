"""The packing problem: buffers with a lifetime and a size, and the height that no plan can beat.

    a: [0, 2) 8 bytes, b: [1, 3) 4 bytes, c: [2, 4) 8 bytes   ->   bound 12; a and c may share

A buffer with no bytes or no lifetime occupies nothing: it gets offset 0 and adds no height.
"""

from collections.abc import Sequence
from typing import NamedTuple


class Buffer(NamedTuple):
    """`size` bytes that are alive over the steps [lower, upper)."""

    lower: int
    upper: int
    size: int

    @property
    def is_empty(self) -> bool:
        return self.size <= 0 or self.upper <= self.lower


def live_bound(buffers: Sequence[Buffer]) -> int:
    """The most bytes alive at once."""
    changes: dict[int, int] = {}
    for lower, upper, size in buffers:
        if lower < upper:
            changes[lower] = changes.get(lower, 0) + size
            changes[upper] = changes.get(upper, 0) - size
    alive = bound = 0
    for step in sorted(changes):
        alive += changes[step]
        if alive > bound:
            bound = alive
    return bound


def plan_height(buffers: Sequence[Buffer], offsets: Sequence[int]) -> int:
    """The bytes that a plan needs."""
    tops = (
        offset + size
        for (lower, upper, size), offset in zip(buffers, offsets, strict=True)
        if lower < upper
    )
    return max(tops, default=0)


def renumber_steps(buffers: Sequence[Buffer]) -> list[Buffer]:
    """The same conflicts among non-empty buffers on the fewest steps, counted from 0.

    Each new step is a largest set of buffers alive together. It ends at a death after a birth.
    """
    births = {buffer.lower for buffer in buffers}
    deaths = {buffer.upper for buffer in buffers}
    renumbered = {}
    count = 0
    growing = False
    for step in sorted(births | deaths):
        if growing and step in deaths:
            count += 1
            growing = False
        growing = growing or step in births
        renumbered[step] = count
    return [Buffer(renumbered[lower], renumbered[upper], size) for lower, upper, size in buffers]
