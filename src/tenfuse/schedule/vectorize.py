"""Choose each nest's lanes and register tile, and with them the layout of scratch.

A tensor in scratch has the lanes of its writer last. Where an operand or a result is not dense
along the lanes, a copy through scratch makes it so, if that costs less than moving elements singly.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, ZERO, Index, Var, rewrite
from tenfuse.expr.value import Convert, Load
from tenfuse.ir.stages import Map, Reduce, Scan, Sort, extent
from tenfuse.schedule import cycles
from tenfuse.schedule.cycles import Access, arithmetic_cycles
from tenfuse.schedule.nests import Nest, choosing_axes
from tenfuse.schedule.region import Region, Task
from tenfuse.system.target import Target

# How much of a shared axis a tile is taken to hold, before tiles are chosen.
_LIKELY_TILE = 128
# From this many rows on, a matrix is copied into panels, which do not collide in the cache.
_ROWS_WORTH_A_COPY = 48
_MOST_ROWS = 12
_FEWEST_PANELS = 4
_SMALL_DOT = "dot_u8_small"


@dataclass(frozen=True)
class Layout:
    """A tensor in scratch. If `padded`, its last stored axis is a whole number of vectors."""

    dtype: DType
    axes: tuple[Var, ...]
    stored: tuple[Var, ...]
    padded: bool
    gap: int = 0

    @staticmethod
    def of(task: Task, lane: Var | None) -> Layout:
        stored = sorted(task.axes, key=lambda axis: axis is lane)
        return Layout(task.body.dtype, task.axes, tuple(stored), lane in task.axes, task.gap)


def nest_cycles(nest: Nest, lengths: Mapping[Var, float], lanes: int) -> float:
    """The time of the nest over these lengths of its axes."""
    counts = {axis: lengths[axis] for axis in (*nest.axes, *nest.inner)}
    if nest.lane:
        counts[nest.lane] = math.ceil(counts[nest.lane] / lanes)
    inner, outer = nest.cycles
    if nest.register_tiled:
        # Rows that do not fill a register tile go in a pass for each power of two.
        full, left = divmod(rows := math.ceil(counts[nest.row]) if nest.row else 1, nest.rows)
        chains = rows / max(full + left.bit_count(), 1)
        chains *= min(nest.vectors, counts[nest.lane]) if nest.lane else 1
        inner = max(inner, cycles.LATENCY / max(chains, 1) / nest.stride)
    results = math.prod(counts[axis] for axis in nest.axes)
    starts = math.prod(counts[axis] for axis in nest.axes if axis is not nest.lane)
    starts /= nest.rows if nest.unrolled else 1
    steps = math.prod(counts[axis] for axis in nest.inner)
    return results * (outer + inner * steps) + starts * cycles.LOOP


class Vectorizer:
    """Takes the nests in order. Each that has the axis `forced` puts it on the lanes."""

    def __init__(
        self,
        region: Region,
        target: Target,
        lengths: Mapping[Var, int],
        kept: frozenset[str],
        forced: Var | None,
        copies: bool,
    ) -> None:
        self.region, self.target, self.forced, self.copies = region, target, forced, copies
        self.kept = kept
        self.lengths = {
            axis: min(length, _LIKELY_TILE) if axis in region.shared else length
            for axis, length in lengths.items()
        }
        self.layouts: dict[str, Layout] = {}
        self._copies = 0

    def vectorize(self, nest: Nest) -> list[Nest]:
        """The nest, between the copies that it needs."""
        options = [self._with_lane(nest, lane) for lane in self._candidates(nest)]
        best = options[0] if len(options) == 1 else min(options, key=self._cycles)
        self._copies += len(best) - 1
        for each in best:
            for task in each.tasks:
                if task.name in self.kept or len(best) > 1:
                    self.layouts.setdefault(task.name, Layout.of(task, each.lane))
        return best

    def _cycles(self, nests: Sequence[Nest]) -> float:
        return sum(nest_cycles(nest, self.lengths, self.target.lanes) for nest in nests)

    def _candidates(self, nest: Nest) -> list[Var | None]:
        if nest.anchor and not isinstance(nest.anchor.kind, Reduce | Scan):
            return [None]
        if isinstance(self.region.tasks[-1].kind, Sort):  # its keys must lie side by side
            return [nest.axes[-1]]
        if self.forced in nest.axes:
            return [self.forced]
        places = [*nest.loads, *(task.place for task in nest.tasks if task.place)]
        found: list[Var | None] = [
            axis
            for axis in (*reversed(nest.inner), *reversed(nest.axes))
            if any(self._access(place, axis) is Access.DENSE for place in places)
        ]
        found = found or [*(nest.inner or nest.axes)[-1:]]
        if len(found) == 1 and all(
            self._access(place, found[0]) in (Access.SAME, Access.DENSE) for place in places
        ):
            return found
        return [*found, None]

    def _access(self, load: Load, lane: Var | None) -> Access:
        if lane not in load.variables:
            return Access.SAME
        assert lane
        if load.buffer in self.region.weights:
            return Access.DENSE
        if layout := self.layouts.get(load.buffer):
            steps = [index.stride(lane) for index in load.index]
            last = steps.pop(layout.axes.index(layout.stored[-1])) if steps else ZERO
        elif load.buffer in self.kept:  # a running value, whose layout is yet to be chosen
            return Access.DENSE
        else:
            steps, last = [], load.index[0].stride(lane)
        if last is None or any(step is None for step in steps):
            return Access.SCATTERED
        if last.value in (1, -1) and all(step is ZERO for step in steps):
            return Access.DENSE
        return Access.STRIDED if lane not in load.guard.variables else Access.SCATTERED

    def _load_cycles(self, load: Load, lane: Var | None) -> float:
        lanes = self.target.lanes
        if (
            lane
            and lane in load.variables
            and len(load.index) == 1
            and load.buffer not in self.layouts
        ):
            step = _step(load.index[0], lane) or 0
            if cycles.picks_from_vectors(step, load.dtype, lanes):
                return step * cycles.SHUFFLED_LOAD
        return self._access(load, lane).cycles(lanes)

    def _with_lane(self, nest: Nest, lane: Var | None) -> list[Nest]:
        nest = self._with_tile(replace(nest, lane=lane))
        before, after = list[Nest](), list[Nest]()
        if lane and self.copies:
            name = f"copy{self._copies}_"
            for load in nest.loads:
                if copy := self._copy_in(nest, load, f"{name}{len(before)}"):
                    before.append(copy)
            copied = {copy.epilogue[0].body: copy.epilogue[0].own for copy in before}
            moved = {}
            for task in nest.tasks:
                if copy := self._copy_out(nest, task, f"{name}{task.name}"):
                    after.append(copy)
                    moved[task] = replace(task, place=None)
            if before or after:
                nest = _changed(nest, copied, moved)  # type: ignore[arg-type]
            dense = {load.buffer for load in copied.values()}
            return [*before, self._priced(nest, dense), *after]
        return [self._priced(nest, set())]

    def _with_tile(self, nest: Nest) -> Nest:
        anchor, lane, lanes = nest.anchor, nest.lane, self.target.lanes
        if anchor is None:
            choosing = frozenset[Var]().union(*(choosing_axes(x.body) for x in nest.epilogue))
            row = next((x for x in nest.axes if x in choosing and x is not lane), None)
            return replace(nest, row=row, rows=extent(row).value or 1) if row else nest
        if not isinstance(anchor.kind, Reduce | Scan):
            return nest
        length = extent(lane).value if lane else 1
        needed = math.ceil((length or 4 * lanes) / lanes)
        size = cycles.registers(anchor.body.dtype)
        if not nest.register_tiled:
            along = isinstance(anchor.kind, Scan) and anchor.kind.axis is lane
            light = sum(arithmetic_cycles(x.body, lanes) for x in (*nest.prologue, anchor)) < 4
            return replace(nest, vectors=1 if along else min(needed, 4 if light else 2))
        others = [axis for axis in nest.axes if axis is not lane]
        nest = replace(
            nest, inner=tuple(sorted(nest.inner, key=lambda axis: self._depth(nest, axis)))
        )
        nest = replace(nest, dot=self._byte_dot(nest))
        if nest.multiplies_matrices:
            wide = next(factor for factor in anchor.factors if lane in factor.variables)
            others = [axis for axis in others if axis not in wide.variables]
            accumulators = self.target.registers * 3 // 4 // size
            widest = max(1, accumulators // 6)
            if nest.dot and not self.target.byte_dot:  # the widened bytes need registers too
                accumulators = accumulators * (5 if nest.dot == _SMALL_DOT else 4) // 6
            # A narrower panel is worth it only if it leaves no ragged last one.
            even = [n for n in (widest, widest - 1) if n > 1 and needed % n == 0]
            vectors = min(needed, even[0] if even else widest)
            if nest.paired:  # two rows of the panel, two elements and their two sums stay at hand
                accumulators = self.target.registers - 2 * vectors - 4
            row = max(reversed(others), key=self._rows_along, default=None)
        else:
            accumulators = (8 if anchor.factors else 4) // size
            vectors = min(needed, (2 if anchor.factors and others else 4) // size)
            row = others[-1] if others else None
        if row is None and lane and not any(x.buffer in self.region.weights for x in nest.loads):
            # Nothing is reused, so memory sets the pace, and it is read fastest in long runs.
            vectors = max(
                vectors, min(needed // _FEWEST_PANELS, self.target.registers // 2 // size)
            )
            accumulators = max(accumulators, vectors)
        rows = (
            min(accumulators // vectors, _MOST_ROWS, extent(row).value or _MOST_ROWS) if row else 1
        )
        return replace(nest, row=row, rows=rows, vectors=vectors)

    def _byte_dot(self, nest: Nest) -> str | None:
        """Where packed bytes meet others that lie four at a time along the innermost sum."""
        if (
            not (nest.multiplies_matrices and nest.anchor)
            or nest.anchor.body.dtype is not DType.INT32
        ):
            return None
        factors = sorted(nest.anchor.factors, key=lambda factor: nest.lane in factor.variables)
        row, panel = (x.operand if isinstance(x, Convert) else None for x in factors)
        if not (isinstance(row, Load) and isinstance(panel, Load)) or nest.prologue:
            return None
        axis, weights = nest.inner[-1], self.region.weights
        if not (
            {row.dtype, panel.dtype} <= {DType.INT8, DType.UINT8}
            and panel.buffer in weights
            and axis in panel.variables
            and (extent(axis).value or 1) % 4 == 0
            and (row.buffer in self.layouts or row.buffer not in self.kept)
            and self._access(row, axis) is Access.DENSE
            and {_step(index, axis) for index in row.index} <= {0, 1}
            and axis not in row.guard.variables
        ):
            return None
        if row.dtype is DType.UINT8 and weights[panel.buffer].small:
            return _SMALL_DOT
        return f"dot_{row.dtype.value}_{panel.dtype.value}"

    def _rows_along(self, axis: Var) -> tuple[int, bool]:
        return min(self.lengths[axis], 2 * _MOST_ROWS), extent(axis).value is not None

    def _depth(self, nest: Nest, axis: Var) -> tuple[bool, bool]:
        """Innermost goes an axis that no guard depends on, and that an operand is dense in."""
        loads = [load for load in nest.loads if load.buffer not in self.region.weights]
        return (
            all(axis not in load.guard.variables for load in loads),
            any(self._access(load, axis) is Access.DENSE for load in loads),
        )

    def _dense_partner(self, nest: Nest, load: Load) -> Var | None:
        """The axis with which a block of the load's elements can be transposed."""
        if load.dtype.bytes != 4 or load.guard is not ONE or self.lengths[nest.lane] < 8:  # type: ignore[index]
            return None
        for axis in (*nest.inner, *nest.axes):
            if self._access(load, axis) is Access.DENSE and self.lengths[axis] >= self.target.lanes:
                steps = {_step(index, axis) for index in load.index}
                others = [index.stride(nest.lane) for index in load.index]  # type: ignore[arg-type]
                if steps <= {0, 1} and all(
                    x is not None and axis not in x.variables for x in others
                ):
                    return axis
        return None

    def _copy_in(self, nest: Nest, load: Load, name: str) -> Nest | None:
        access = self._access(load, nest.lane)
        if access is Access.SAME or load.buffer in self.region.weights or len(load.loads) > 1:
            return None
        if any(task.name == load.buffer for task in nest.tasks):
            return None
        partner = None
        if access is Access.DENSE:
            if not self._collides(nest, load):
                return None
        else:
            partner = self._dense_partner(nest, load) if access is Access.STRIDED else None
            reused = [x for x in (*nest.axes, *nest.inner) if x not in load.variables]
            if not partner and math.prod(self.lengths[axis] for axis in reused) < 4:
                return None
        axes = tuple(axis for axis in (*nest.axes, *nest.inner) if axis in load.variables)
        each = cycles.TRANSPOSE if partner else self._load_cycles(load, nest.lane)
        return _copy(Task(name, axes, Map(), load), nest.lane, partner, each)

    def _collides(self, nest: Nest, load: Load) -> bool:
        """Whether the load is a matrix that is read often, in panels whose rows lie far apart."""
        if not (nest.multiplies_matrices and nest.row and nest.anchor and nest.lane):
            return False
        if load not in nest.anchor.body.loads or load.buffer in self.layouts:
            return False
        wide = self.lengths[nest.lane] > nest.vectors * self.target.lanes
        return (
            wide
            and nest.lane in self.region.shared
            and self.lengths[nest.row] >= _ROWS_WORTH_A_COPY
        )

    def _copy_out(self, nest: Nest, task: Task, name: str) -> Nest | None:
        place = task.place
        if place is None or self._access(place, nest.lane) is not Access.STRIDED:
            return None
        if (partner := self._dense_partner(nest, place)) is None:
            return None
        return _copy(
            Task(name, task.axes, Map(), task.own, place), partner, nest.lane, cycles.TRANSPOSE
        )

    def _priced(self, nest: Nest, dense: set[str]) -> Nest:
        lanes = self.target.lanes if nest.lane else 1
        outside = set(nest.loads)

        def price(task: Task, tiled: bool) -> float:
            total = arithmetic_cycles(
                task.body, lanes if nest.lane in (*task.axes, *task.inner) else 1
            )
            for load in task.body.loads:
                if load in outside:
                    access = Access.DENSE if load.buffer in dense else self._access(load, nest.lane)
                    each = (
                        access.cycles(lanes)
                        if load.buffer in dense
                        else self._load_cycles(load, nest.lane)
                    )
                    reuse = nest.vectors if access is Access.SAME else 1
                    reuse *= 1 if nest.row in load.variables else nest.rows
                    total += each / (reuse * 2 if tiled else 1)
            # Spelled out, each row takes one of the choices, and they share what is common.
            chooses = nest.unrolled and nest.row in choosing_axes(task.body)
            return total / nest.rows if chooses else total

        def stores(task: Task) -> float:
            placed = self._access(task.place, nest.lane).cycles(lanes) * 2 if task.place else 0
            return placed + cycles.STORE * (task.name in self.kept)

        inner = sum(price(task, nest.register_tiled) + stores(task) for task in nest.prologue)
        outer = sum(price(task, False) + stores(task) for task in nest.epilogue)
        if anchor := nest.anchor:
            inner += price(anchor, nest.register_tiled) + cycles.SIMPLE * (not anchor.factors)
            if isinstance(anchor.kind, Sort):
                inner = cycles.SORT if anchor.kind.wanted is None else cycles.SELECT_FIRST
            if nest.dot:
                inner = cycles.SIMPLE * (1.3 if self.target.byte_dot else 4) / nest.group
            inner *= cycles.PAIRED if nest.paired else 1
            outer += stores(anchor) + cycles.STORE * (1 + bool(anchor.initial))
            if nest.lane in nest.inner or (
                isinstance(anchor.kind, Scan) and anchor.kind.axis is nest.lane
            ):
                outer += cycles.ACROSS_LANES
        return replace(nest, cycles=(inner, outer))


def _copy(task: Task, lane: Var | None, row: Var | None, each: float) -> Nest:
    price = 0, each + cycles.STORE
    return Nest(task.axes, epilogue=(task,), lane=lane, row=row, transposes=bool(row), cycles=price)


def _step(index: Index, axis: Var) -> int | None:
    stride = index.stride(axis)
    return None if stride is None else stride.value


def _changed(nest: Nest, loads: Mapping[Load, Load], tasks: Mapping[Task, Task]) -> Nest:
    def change(task: Task) -> Task:
        task = tasks.get(task, task)
        if any(load in loads for load in task.body.loads):
            task = replace(task, body=rewrite(task.body, loads.get))
        return task

    return replace(
        nest,
        prologue=tuple(map(change, nest.prologue)),
        anchor=nest.anchor and change(nest.anchor),
        epilogue=tuple(map(change, nest.epilogue)),
    )
