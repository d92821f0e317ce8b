"""Say which axis of which input a model refuses, and which sizes it would take.

A check that fails knows only sizes inside the model. But checking costs microseconds, so the cause
is found by trial: change one axis, or all that are alike, until that check holds.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Iterable, Sequence

from tenfuse.runtime.arguments import Shape
from tenfuse.runtime.artifact import TensorInfo

# The position of an input, and an axis of it.
Place = tuple[int, int]

_NEAR = 64
_LARGEST = 1 << 20
_MOST_GROUPS = 24


def blame_input(
    ports: Sequence[TensorInfo], shapes: Sequence[Shape], status: Callable[[Sequence[Shape]], int]
) -> str | None:
    """`status` is 0 for shapes that are accepted, and else the number of the first failed check."""
    free = {
        (n, axis): size
        for n, (port, shape) in enumerate(zip(ports, shapes, strict=True))
        for axis, size in enumerate(shape)
        if not isinstance(port.shape[axis], int)
    }
    failed, found = status(shapes), []

    def spelled(place: Place) -> str:
        return f"axis {place[1]} of the input {ports[place[0]].name!r}"

    for group in _groups(free)[:_MOST_GROUPS]:

        def outcome(size: int, group: Sequence[Place] = group) -> int:
            changed = [list(shape) for shape in shapes]
            for n, axis in group:
                changed[n][axis] = size
            return status(list(map(tuple, changed)))

        def holds(size: int) -> bool:
            return not 0 < outcome(size) <= failed

        size = free[group[0]]
        below, above = (_nearest(size, side, holds, free.values()) for side in (-1, 1))
        if not (fitting := [x for x in (below, above) if x is not None]):
            continue
        twin = next((place for place in free if free[place] in fitting), None)
        if above is None and below and below > 1 and holds(below - 1) and holds(below // 2 + 1):
            advice = f"and may be at most {below}"
        elif below is None and above and holds(above + 1) and holds(2 * above + 1):
            advice = f"and must be at least {above}"
        elif twin and (len(fitting) == 1 or below == 1):
            twin = next((place for place in free if free[place] == fitting[-1]), twin)
            advice = f"but {spelled(twin)} is {free[twin]}"
        elif len(fitting) == 1:
            advice = f"and the nearest that fits is {fitting[0]}"
        else:
            advice = f"and the nearest that fit are {below} and {above}"
        # Anything broadcasts as 1, which is seldom what was meant.
        rank = all(map(outcome, fitting)), fitting == [1], len(group)
        found.append((rank, f"{spelled(group[0])} is {size}, {advice}"))
    return min(found, key=lambda pair: pair[0])[1] if found else None


def _groups(free: dict[Place, int]) -> list[tuple[Place, ...]]:
    """Axes of one position and size, then those of one size, and then each alone."""
    groups = [
        *(tuple(x for x in free if (x[1], free[x]) == (place[1], free[place])) for place in free),
        *(tuple(x for x in free if free[x] == size) for size in free.values()),
        *((place,) for place in free),
    ]
    return list(dict.fromkeys(groups))


def _nearest(size: int, side: int, holds: Callable[[int], bool], seen: Iterable[int]) -> int | None:
    """Tries the sizes close by, the powers of two, and those that other axes have."""
    tried = {*range(size - _NEAR, size + _NEAR + 1), *(1 << n for n in range(21)), *seen}
    gaps = sorted(gap for x in tried if 0 < x <= _LARGEST and (gap := (x - size) * side) > 0)
    for before, gap in zip([0, *gaps], gaps, strict=False):
        if holds(size + side * gap):
            between = range(size + side * (before + 1), size + side * (gap + 1), side)
            return between[bisect(between[:-1], False, key=holds)]
    return None
