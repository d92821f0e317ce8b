"""Propose tiles for a draft, largest first, and share each nest out among a tile's threads.

    y = x + 1 over 4096 x 1024 floats   ->   tiles of 1,024; 256 threads, each with one vector of 4

A tile grows along the axes on which its operands are dense, until it has work for a whole
work-group. One with a matrix product grows until it covers a square of the result.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from tenfuse.backends.gpu.orient import Orientation, strides
from tenfuse.backends.gpu.plan import Blocks, Draft, Plan, Teams
from tenfuse.backends.gpu.vectorize import VECTOR_BYTES
from tenfuse.expr import Var
from tenfuse.ir.stages import Reduce, Scan, Scatter, Sort, extent
from tenfuse.kernel.nests import Nest
from tenfuse.system.target import Gpu

_USUAL_THREADS, _FEWEST_THREADS = 256, 32
# A tile with work for this many threads gets as many as the device allows.
_PLENTY = 4096
# A thread has this many loads under way at once, which hides their latency.
_ITEMS = 4
# Elements side by side that make a full transaction.
_DENSE_RUN = 32
# The side of the square, and the threads to keep busy.
_AIMS = ((64, _USUAL_THREADS), (32, 64), (16, 1))
_MOST_REGISTERS, _COLUMN_THREADS, _DEPTH = 4, 16, 16


def tilings(draft: Draft, lengths: Mapping[Var, int], gpu: Gpu) -> Iterator[Plan]:
    lengths = {axis: max(length, 1) for axis, length in lengths.items()}
    for square, busy in _AIMS:
        tile = _Tile(draft, lengths)
        if tile.products:
            tile.cover(square)
        else:
            tile.occupy(min(busy, gpu.group_threads))
        work = _USUAL_THREADS if tile.products else _power_of_two(tile.work())
        most = gpu.group_threads if work >= _PLENTY else min(gpu.group_threads, _USUAL_THREADS)
        threads = min(max(work, _FEWEST_THREADS), most)
        sharing = {nest: tile.share(nest, threads, gpu.warp) for nest in draft.nests}
        yield Plan(draft, tile.cuts, threads, sharing)


class _Tile:
    def __init__(self, draft: Draft, lengths: Mapping[Var, int]) -> None:
        self.draft, self.lengths = draft, lengths
        self.cuts = dict.fromkeys(draft.region.shared, 1)
        self.products = [x for x in draft.orientations.values() if x.sides]
        self.runs = {nest: self._run(nest, way) for nest, way in draft.orientations.items()}
        if draft.streamed:
            self.cuts[draft.streamed] = 1

    def points(self, axes: Iterable[Var]) -> int:
        return math.prod(self.cuts.get(axis, self.lengths[axis]) for axis in axes)

    def work(self) -> int:
        """How many threads the widest nest can keep busy."""
        return max(self._work(nest, x) for nest, x in self.draft.orientations.items())

    def cover(self, square: int) -> None:
        for side in (side for product in self.products for side in product.sides):
            for axis in reversed(side.axes):
                self._widen(axis, square // self.points(x for x in side.axes if x is not axis))
        if self.draft.streamed:
            self._widen(self.draft.streamed, square)

    def occupy(self, threads: int) -> None:
        orientations = self.draft.orientations
        if any(nest.anchor and isinstance(nest.anchor.kind, Sort) for nest in orientations):
            return
        if self.draft.streamed:
            self._widen(self.draft.streamed, threads * _ITEMS * _ITEMS)
        sizes = {
            way: math.prod(self.lengths[axis] for axis in (*way.outer, *way.inner))
            for way in orientations.values()
        }
        widest = [way for way, size in sizes.items() if size == max(sizes.values())]
        for way in widest:
            if way.outer and not way.dense_inside:
                self._widen(way.outer[-1], min(_DENSE_RUN, threads))
        for axis in reversed(widest[-1].outer):
            while axis in self.cuts and self.work() < threads:
                if not self._widen(axis, 2 * _power_of_two(self.cuts[axis])):
                    break

    def share(self, nest: Nest, threads: int, warp: int) -> Teams | Blocks:
        way, kind = self.draft.orientations[nest], nest.anchor.kind if nest.anchor else None
        if way.sides:
            return self._blocks(way, threads)
        if kind is None:
            return self._map(way.outer, threads, self.runs[nest])
        if not isinstance(kind, Reduce | Scan):
            return Teams(way.outer, way.inner, 1, 1)
        spare = max(threads // _power_of_two(self.points(way.outer)), 1)
        most = min(threads, max(spare, _DENSE_RUN)) if way.dense_inside else spare
        teams = self._teams(way.outer, way.inner, self.runs[nest], range(1, most + 1))
        run = teams.items if isinstance(kind, Scan) else teams.run
        return replace(teams, run=run, interleaved=not way.dense_inside, warp=warp)

    def _run(self, nest: Nest, way: Orientation) -> int:
        """The lanes of a vector along the nest's innermost axis, if its typical length allows."""
        axes = way.inner if way.dense_inside else () if nest.anchor else way.outer
        places = filter(None, (task.place for task in nest.tasks))
        dense = [x for x in (*nest.loads, *places) if axes and strides(x).get(axes[-1]) == 1]
        in_memory = [x for x in dense if x.buffer not in self.draft.layouts]
        widest = max((x.dtype.bytes for x in in_memory or dense), default=0)
        return math.gcd(VECTOR_BYTES // widest, self.lengths[axes[-1]]) if widest else 1

    def _teams(
        self, outer: tuple[Var, ...], inner: tuple[Var, ...], run: int, sizes: range
    ) -> Teams:
        """With as few items as need no more steps: a share of six is taken as three and three."""
        length, run = self.points(inner), math.gcd(run, self.points(inner[-1:]))
        most = max(_ITEMS, run)
        size = min(max(_power_of_two(math.ceil(length / most)), sizes[0]), sizes[-1])
        share = math.ceil(length / size / run)
        return Teams(
            outer, inner, size, run * math.ceil(share / math.ceil(share * run / most)), run
        )

    def _widen(self, axis: Var, length: int) -> bool:
        """A free size may well be larger than is typical, so its cut is rounded up."""
        whole = self.lengths[axis] if extent(axis).value else _power_of_two(self.lengths[axis])
        if axis not in self.cuts or min(length, whole) <= self.cuts[axis]:
            return False
        self.cuts[axis] = min(length, whole)
        return True

    def _work(self, nest: Nest, way: Orientation) -> int:
        outer, inner = self.points(way.outer), self.points(way.inner)
        items = max(_ITEMS, self.runs[nest])
        if nest.anchor is None:
            return math.ceil(outer / items)
        if isinstance(nest.anchor.kind, Scatter):
            return outer
        if way.dense_inside or isinstance(nest.anchor.kind, Sort):
            return outer * math.ceil(inner / items)
        return outer * math.ceil(inner / _DENSE_RUN)

    def _map(self, axes: tuple[Var, ...], threads: int, run: int) -> Teams:
        """One team takes all, unless finding its place would need a division by a free size."""
        free = [n for n, x in enumerate(axes) if x not in self.cuts and extent(x).value is None]
        outer, inner = axes[: max(free, default=0)], axes[max(free, default=0) :]
        return self._teams(outer, inner, run, range(1 if outer else threads, threads + 1))

    def _blocks(self, way: Orientation, threads: int) -> Blocks:
        rows, columns = (self.points(side.axes) for side in way.sides)
        across = min(_COLUMN_THREADS, _power_of_two(columns), threads)
        down = threads // across
        return Blocks(
            (down, across),
            (
                min(_MOST_REGISTERS, math.ceil(rows / down)),
                min(_MOST_REGISTERS, math.ceil(columns / across)),
            ),
            min(_DEPTH, _power_of_two(self.points(way.inner))),
        )


def _power_of_two(number: int) -> int:
    """The least one that is no smaller."""
    return 1 << max(number - 1, 0).bit_length()
