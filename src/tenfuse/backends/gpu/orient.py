"""Find which way a nest's threads should run, so that neighbors touch neighboring addresses.

    y[i] = sum over r of x[64*i + r]   ->   threads side by side along r
    y[j] = sum over r of x[64*r + j]   ->   threads side by side along j

This depends on strides and on typical lengths, and not on the size of a tile.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from tenfuse.base.records import record
from tenfuse.expr import Var
from tenfuse.expr.node import remembered
from tenfuse.expr.value import Load, Value
from tenfuse.ir.stages import Reduce, Scan
from tenfuse.kernel.nests import Nest
from tenfuse.kernel.region import Region

# Every free size counts as this in a stride.
_GENERIC_SIZE = 1000
# A product with fewer rows or columns than this reuses too little to be worth staging.
_FEWEST_REUSED = 8


@record
class Side:
    """A factor of a contraction, and the axes of the result that only it has."""

    factor: Value
    axes: tuple[Var, ...]
    dense_in_depth: bool


@record
class Orientation:
    """`inner` are the axes that are reduced, scanned or taken in order, and `outer` the others.

    Both are ordered by falling stride. A matrix product has `sides`: its rows, then its columns.
    """

    outer: tuple[Var, ...]
    inner: tuple[Var, ...]
    dense_inside: bool
    sides: tuple[Side, ...] = ()

    @property
    def batch(self) -> tuple[Var, ...]:
        return tuple(x for x in self.outer if all(x not in side.axes for side in self.sides))


def orient(nest: Nest, region: Region, lengths: Mapping[Var, int]) -> Orientation:
    kind = nest.anchor.kind if nest.anchor else None
    inner = (kind.axis,) if isinstance(kind, Scan) else nest.inner
    outer = tuple(axis for axis in nest.axes if axis not in inner)
    loads = [x for x in nest.loads if x.buffer not in region.weights]
    places = [task.place for task in nest.tasks if task.place]
    lead = _largest((*places, *loads), lengths)
    in_product = nest.anchor.factors if nest.anchor and not nest.prologue else ()
    inner = _by_stride(inner, _largest((x for x in loads if x.variables & {*inner}), lengths))
    sides = _sides(in_product, _by_stride(outer, _largest(places, lengths)), inner, region)
    if sides and all(math.prod(lengths[x] for x in side.axes) >= _FEWEST_REUSED for side in sides):
        return Orientation(outer, inner, False, sides)
    dense_inside = isinstance(kind, Reduce | Scan) and (
        lead is None or fastest(lead) in inner or lead.variables.isdisjoint(inner)
    )
    if isinstance(kind, Reduce) and (read := _largest(loads, lengths, inner)):
        lead, dense_inside = read, fastest(read) in inner
    return Orientation(_by_stride(outer, lead), inner, dense_inside)


@remembered
def strides(load: Load) -> dict[Var, int]:
    """The least that a step of each axis moves the load, roughly. Scratch is row-major."""
    found: dict[Var, int] = {}
    for position, index in enumerate(reversed(load.index)):
        for monomial, coefficient in index.terms:
            moving = [{x for x in atom.variables if x.extent is not None} for atom in monomial]
            step = abs(coefficient) * _GENERIC_SIZE ** (position + moving.count(set()))
            for axis in set[Var]().union(*moving):
                found[axis] = min(found.get(axis, step), step)
    return found


def fastest(load: Load) -> Var | None:
    steps = strides(load)
    return min(steps, key=lambda axis: (steps[axis], axis.name), default=None)


def _largest(
    loads: Iterable[Load], lengths: Mapping[Var, int], having: tuple[Var, ...] = ()
) -> Load | None:
    """The first of the largest. One in global memory goes before any in scratch."""

    def rank(load: Load) -> tuple[int, bool]:
        return math.prod(lengths.get(x, 1) for x in strides(load)), load.buffer.startswith("p")

    wanted = (x for x in loads if not having or not x.variables.isdisjoint(having))
    return max(wanted, key=rank, default=None)


def _by_stride(axes: tuple[Var, ...], lead: Load | None) -> tuple[Var, ...]:
    steps = strides(lead) if lead else {}
    return tuple(sorted(axes, key=lambda axis: -steps.get(axis, math.inf)))


def _sides(
    factors: tuple[Value, ...], outer: tuple[Var, ...], inner: tuple[Var, ...], region: Region
) -> tuple[Side, ...]:
    sides = []
    for factor, other in zip(factors, reversed(factors), strict=True):
        axes = tuple(x for x in outer if x in factor.variables - other.variables)
        if not axes:
            return ()
        loads = [x for x in factor.loads if x.buffer not in region.weights]
        widest = max(loads, key=lambda load: len(strides(load)), default=None)
        sides.append(Side(factor, axes, widest is not None and fastest(widest) in inner))
    return tuple(sorted(sides, key=lambda side: outer.index(side.axes[-1])))
