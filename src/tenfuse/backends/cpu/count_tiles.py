"""How many pieces each shared axis is cut into, for the threads of one call.

    128 rows by 6 panels   ->   2 x 6 tiles for 2 threads, 8 x 6 for 16

A plan's cuts give the fewest. The same rules serve the cost model, on numbers, and the kernel, on
formulas. Rows go first to threads of their own, then further only to fill the last wave of tiles.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from tenfuse import expr
from tenfuse.backends.cpu.plan import OWN_ROWS, Plan
from tenfuse.expr import Index, Var
from tenfuse.expr.filling import Filling, least_filling

_LEAST_UNITS = 4  # in a piece of rows that is cut only to even out a wave


def count_tiles(
    plan: Plan, length: Callable[[Var], Any], threads: Any, named: Callable[[Any], Any]
) -> dict[Var, Any]:
    """`named` may put a variable in the place of a formula."""
    cuts = {axis: cut for axis, cut in plan.cuts.items() if axis is not plan.streamed}
    counts = {axis: _ceil(length(axis), cut.capacity) for axis, cut in cuts.items()}
    parts = length(plan.split.part) if plan.split else 1
    if rows := plan.divisible:
        outer = math.prod(counts[x] for x in takewhile(lambda x: x is not rows, counts))
        even = _ceil(_ceil(outer * counts[rows], threads) * threads, outer)
        counts[rows] = named(_most(counts[rows], _least(even, length(rows) // OWN_ROWS)))
    # Rows come last: each further piece of them reads the other operand again.
    for axis in sorted(cuts, key=lambda axis: axis is rows):
        if cuts[axis].capacity > cuts[axis].granule or axis is rows:
            tiles = named(math.prod(counts.values()) * parts)
            most = _ceil(length(axis), cuts[axis].granule) // _most(counts[axis], 1)
            if axis is rows:
                most = _choose(_less(threads, tiles), most // _LEAST_UNITS, most)
            factor = (
                _filling(tiles, threads) if axis is rows else 4 * (threads - 2) // _most(tiles, 1)
            )
            counts[axis] = named(counts[axis] * _most(1, _least(factor, most)))
    return counts


def _filling(tiles: Any, threads: Any) -> Any:
    if _are_numbers(tiles, threads):
        return least_filling(tiles, threads)
    return Filling(expr.as_index(tiles), expr.as_index(threads)).index


def _ceil(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


def _are_numbers(*values: Any) -> bool:
    return not any(isinstance(value, Index) for value in values)


def _least(a: Any, b: Any) -> Any:
    return min(a, b) if _are_numbers(a, b) else expr.minimum(a, b)


def _most(a: Any, b: Any) -> Any:
    return max(a, b) if _are_numbers(a, b) else expr.maximum(a, b)


def _less(a: Any, b: Any) -> Any:
    return int(a < b) if _are_numbers(a, b) else expr.less(a, b)


def _choose(test: Any, then: Any, otherwise: Any) -> Any:
    return test * then + (1 - test) * otherwise
