"""Choose each nest's lanes and register tile, and with them the layout of scratch.

    y[i, j] = x[j, i] + 1   ->   a transposing copy of x, then a map with j on the lanes

A tensor in scratch has the lanes of its writer last. Where an operand or a result is not dense
along the lanes, a copy through scratch makes it so, if that costs less than moving elements singly.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from itertools import pairwise

from tenfuse.backends.cpu import cycles
from tenfuse.backends.cpu.cycles import Access, arithmetic_cycles
from tenfuse.backends.cpu.layout import Layout
from tenfuse.backends.cpu.microkernels.microkernel import MOST_ROWS, Placement, narrowed
from tenfuse.backends.cpu.vector_index import lane_offsets
from tenfuse.backends.cpu.vector_nest import VectorNest, nest_cycles
from tenfuse.base.records import replace
from tenfuse.expr import ONE, ZERO, Index, Op, Var, exact_quotient, rewrite, substitute
from tenfuse.expr.node import remembered
from tenfuse.expr.value import Load, call, cast, unconverted
from tenfuse.ir.loops import lane as lane_of
from tenfuse.ir.stages import Map, Reduce, Scan, Scatter, Sort, extent
from tenfuse.kernel.nests import Nest, choosing_axes
from tenfuse.kernel.region import Region, Task
from tenfuse.system.target import Cpu

# How much of a shared axis a tile is taken to hold, before tiles are chosen.
_LIKELY_TILE = 128
# From this many rows on, a matrix is copied into panels, which do not collide in the cache.
_ROWS_WORTH_A_COPY = 48
_FEWEST_PANELS, _LONG_SUM = 4, 64
# The taps of a sliding window are unrolled, for all accumulators.
_MOST_TAPS, _MOST_UNROLLED = 13, 72


class NoMicrokernel(Exception):
    """A quantized matrix cannot be multiplied on these lanes, or without a copy of the rows."""


class Vectorizer:
    """Takes the nests in order. Each that has the axis `forced` puts it on the lanes."""

    def __init__(
        self,
        region: Region,
        target: Cpu,
        lengths: Mapping[Var, int],
        kept: frozenset[str],
        forced: Var | None,
        copies: bool,
        streamed: Var | None,
    ) -> None:
        self.region, self.target, self.forced, self.copies = region, target, forced, copies
        self.kept, self.whole_lengths = kept, lengths
        self.lengths = {
            axis: min(length, _LIKELY_TILE) if axis in region.shared else length
            for axis, length in lengths.items()
        }
        self.streamed = streamed
        self.layouts: dict[str, Layout] = {}
        self._copies = 0
        self._prepared: dict[object, Task] = {}  # rows that another product can take as they are

    def add(self, lengths: Mapping[Var, int], kept: Sequence[str]) -> None:
        """For tasks that the region does not have."""
        self.lengths |= lengths
        self.whole_lengths = {**self.whole_lengths, **lengths}
        self.kept |= frozenset(kept)

    def vectorize(self, nest: Nest) -> list[VectorNest]:
        """The nest, between the copies that it needs."""
        options = [
            self._with_copies(tiled)
            for lane in self._candidates(nest)
            for tiled in self._register_tiles(VectorNest.of(nest, lane))
        ]
        if not options:
            raise NoMicrokernel
        best = options[0] if len(options) == 1 else min(options, key=self._cycles)
        self._copies += len(best) - 1
        for each in best:
            if each.anchor and each.prepares and (key := _preparation(each.prepares, each.anchor)):
                self._prepared[key] = each.anchor
            for task in each.tasks:
                if task.name in self.kept or len(best) > 1:
                    self.layouts.setdefault(task.name, Layout.of(task, each))
        return best

    def _cycles(self, nests: Sequence[VectorNest]) -> float:
        """Rows that a thread has prepared serve all of its tiles, taken to be half the columns."""
        total = 0.0
        for nest in nests:
            share = 1.0
            if nest.prepares and (columns := nest.prepares.lane):
                share = min(1, 2 * self.lengths[columns] / self.whole_lengths[columns])
            total += nest_cycles(nest, self.lengths, self.target.lanes) * share
            total += self._fetching_cycles(nest)
        return total

    def _fetching_cycles(self, nest: VectorNest) -> float:
        """What a microkernel's way of storing weights adds or saves, which few rows feel most."""
        if not nest.microkernel or (size := nest.microkernel.weight_bytes) is None:
            return 0
        if (weight := nest.factors[1].loads[-1]).buffer not in self.region.weights:
            return 0
        count = math.prod(self.lengths[x] for x in weight.variables)
        rows = [x for x in nest.axes if x not in weight.variables]
        # A likely tile has its share, and free rows are often few.
        share = math.prod(self.lengths[x] / self.whole_lengths[x] for x in rows)
        share *= 2 if any(extent(x).value is None for x in rows) else 1
        return count * (size - weight.dtype.bytes) * share / cycles.FETCHED_BYTES

    def _candidates(self, nest: Nest) -> list[Var | None]:
        if (anchor := nest.anchor) and not isinstance(anchor.kind, Reduce | Scan):
            # Neighboring updates of a scatter can go together if they lie side by side.
            last = anchor.kind.axes[-1:] if isinstance(anchor.kind, Scatter) else ()
            place = anchor.place
            return [x for x in last if place and self._access(place, x) is Access.DENSE] or [None]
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
        if all(lane not in index.variables for index in load.index):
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
            if reach := _reach(load, lane, lanes):
                return math.ceil(reach / lanes) * cycles.SHUFFLED_LOAD
            if any(lane in x.variables for x in load.loads if x is not load):
                return cycles.gather(load.dtype, lanes)
        return self._access(load, lane).cycles(lanes)

    def _store_cycles(self, place: Load, lane: Var | None) -> float:
        lanes, step = self.target.lanes if lane else 1, lane and _step(place.index[0], lane)
        if step and cycles.spreads_over_vectors(step, place.dtype, lanes):
            return step * cycles.SHUFFLED_LOAD
        return self._access(place, lane).cycles(lanes) * 2

    def _with_copies(self, nest: VectorNest) -> list[VectorNest]:
        lane, before, after = nest.lane, list[VectorNest](), list[VectorNest]()
        if nest.routine:
            rows, nest = _split_off_rows(nest, self._prepared)
            before = self._with_copies(rows) if rows else []
            if self.region.weights.keys().isdisjoint(nest.reads):
                panels, nest = _split_off_panels(nest)
                before += self._with_dense_source(panels)
        if lane and self.copies:
            name = f"copy{self._copies}_"
            copied = {}
            operands = nest.anchor.body.loads if nest.routine and nest.anchor else ()
            for load in (x for x in nest.loads if x not in operands):
                if copy := self._copy_in(nest, load, f"{name}{len(before)}"):
                    before.append(copy)
                    copied[load] = copy.epilogue[0].own
            moved = {}
            for task in nest.tasks:
                if copy := self._copy_out(nest, task, f"{name}{task.name}"):
                    after.append(copy)
                    moved[task] = replace(task, place=None)
            if copied or after:
                nest = _changed(nest, copied, moved)
            dense = {load.buffer for load in (*copied.values(), *operands)}
            return [*before, self._priced(nest, dense), *after]
        return [*before, self._priced(nest, set())]

    def _with_dense_source(self, nest: VectorNest) -> list[VectorNest]:
        """For a nest that packs panels, from rows that lie at one stride."""
        assert nest.anchor and nest.lane
        source, axes = nest.anchor.body, (*nest.inner, *nest.axes)
        if isinstance(source, Load) and source.guard is ONE and len(source.loads) == 1:
            steps = [index.stride(nest.lane) for index in source.index]
            linear = all(index.stride(nest.inner[0]) is not None for index in source.index)
            if linear and ONE in steps and self._access(source, nest.lane) is Access.DENSE:
                return [self._priced(nest, set())]
        name = f"{nest.anchor.name}_source"
        copy = self._copy_in(nest, source, name) if isinstance(source, Load) else None
        plain = VectorNest(axes, epilogue=(Task(name, axes, Map(), source),), lane=nest.lane)
        copy = copy or self._priced(plain, set())
        nest = replace(nest, anchor=replace(nest.anchor, body=copy.epilogue[0].own))
        return [copy, self._priced(nest, {name})]

    def _register_tiles(self, nest: VectorNest) -> list[VectorNest]:
        """One for each microkernel that suits a product of matrices, and one for any other nest."""
        anchor, lane, lanes = nest.anchor, nest.lane, self.target.lanes
        if anchor is None:
            choosing = frozenset[Var]().union(*(choosing_axes(x.body) for x in nest.epilogue))
            row = next((x for x in nest.axes if x in choosing and x is not lane), None)
            return [replace(nest, row=row, rows=extent(row).value or 1) if row else nest]
        if not isinstance(anchor.kind, Reduce | Scan):
            return [replace(nest, vectors=2 if lane else 1)]
        length = extent(lane).value if lane else 1
        needed = math.ceil((length or 4 * lanes) / lanes)
        quantized = any(x.quantized for x in map(self.region.weights.get, nest.reads) if x)
        if quantized and not (nest.multiplies_matrices and self._has_groups_on_lanes(nest)):
            return []
        if not nest.register_tiled:
            along = isinstance(anchor.kind, Scan) and anchor.kind.axis is lane
            light = sum(arithmetic_cycles(x.body, lanes) for x in (*nest.prologue, anchor)) < 4
            return [replace(nest, vectors=1 if along else min(needed, 4 if light else 2))]
        others = [axis for axis in nest.axes if axis is not lane]
        inner = sorted(nest.inner, key=lambda axis: self._depth(nest, axis))
        if quantized:  # in the order of its depth
            view = self.region.weights[nest.factors[1].loads[-1].buffer]
            inner.sort(key=lambda axis: -view.axes[axis][-1][1])
        nest = replace(nest, inner=tuple(inner))
        reuses_panel = nest.multiplies_matrices and not nest.factors[1].variables >= {*others}
        if not reuses_panel and (sliding := self._sliding(nest, needed)):
            return [sliding]
        if not nest.multiplies_matrices:
            size = cycles.registers(anchor.body.dtype)
            accumulators = (8 if anchor.factors else 4) // size
            vectors = min(needed, (2 if anchor.factors and others else 4) // size)
            row = others[-1] if others else None
            return [self._with_tile(nest, row, needed, accumulators, vectors)]
        panel = nest.factors[1]
        others = [axis for axis in others if axis not in panel.variables]
        row = max(reversed(others), key=self._rows_along, default=None)
        return [
            self._with_tile(replace(nest, microkernel=each), row, needed, *each.tile(needed))
            for each in anchor.microkernels
            if each.suits(self._placement(nest))
        ]

    def _sliding(self, nest: VectorNest, needed: int) -> VectorNest | None:
        """With rows whose windows overlap, so that one read serves several accumulators."""
        assert nest.anchor
        loads = [x for x in nest.anchor.body.loads if nest.lane in x.variables]
        for row, tap in ((x, y) for x in nest.axes[::-1] for y in nest.inner[::-1]):
            taps = extent(tap).value or 0
            if row is nest.lane or tap is self.streamed or nest.prologue or taps > _MOST_TAPS:
                continue
            steps = (
                exact_quotient(long, short)
                for index in (index for load in loads for index in load.index)
                if (long := index.stride(row)) is not None
                and (short := index.stride(tap)) is not None
            )
            slides = next((x.value for x in steps if x is not None and x is not ZERO), None)
            if slides and 0 < slides < taps and self.whole_lengths[row] >= 4:
                most = self.target.registers * 7 // 16 // cycles.registers(nest.anchor.body.dtype)
                most, length = min(most, _MOST_UNROLLED // taps), extent(row).value
                vectors = min(needed, 2 if most >= 12 else 1)
                rows = min(most // vectors, 8)
                rows = math.ceil(length / math.ceil(length / rows)) if length else min(rows, 4)
                inner = (*(x for x in nest.inner if x is not tap), tap)
                return replace(
                    nest, inner=inner, row=row, rows=rows, vectors=vectors, slides=slides
                )
        return None

    def _with_tile(
        self, nest: VectorNest, row: Var | None, needed: int, accumulators: int, vectors: int
    ) -> VectorNest:
        assert nest.anchor
        most_rows = accumulators if nest.routine else MOST_ROWS
        long_sum = not nest.prologue and self.whole_lengths[nest.inner[-1]] >= _LONG_SUM
        once = row is None or (long_sum and all(row in x.variables for x in nest.anchor.loads))
        if once and nest.lane and self.region.weights.keys().isdisjoint(nest.reads):
            # Nothing is reused, so memory sets the pace, and it is read fastest in long runs.
            most = self.target.registers // 2 // cycles.registers(nest.anchor.body.dtype)
            panels = needed * math.prod(self.lengths[x] for x in nest.axes if x is not nest.lane)
            vectors = max(vectors, min(panels // _FEWEST_PANELS, needed, most))
            vectors = math.ceil(needed / math.ceil(needed / vectors)) if vectors > 4 else vectors
            accumulators = max(accumulators, vectors)
        elif nest.microkernel and not nest.routine and self._rows_of_panel(nest) <= MOST_ROWS:
            vectors = narrowed(vectors, needed)
        rows = min(accumulators // vectors, most_rows, extent(row).value or most_rows) if row else 1
        return replace(nest, row=row, rows=rows, vectors=vectors)

    def _rows_of_panel(self, nest: VectorNest) -> int:
        """Of a weight: how many rows meet it."""
        panel = nest.factors[1]
        if self.region.weights.keys().isdisjoint(x.buffer for x in panel.loads):
            return sys.maxsize
        return math.prod(self.whole_lengths[x] for x in nest.axes if x not in panel.variables)

    def _has_groups_on_lanes(self, nest: VectorNest) -> bool:
        """Whether neighboring lanes are neighboring columns of the weight, as is its depth."""
        panel = nest.factors[1]
        view = self.region.weights.get(panel.buffer) if isinstance(panel, Load) else None
        if view is None or nest.lane is None:
            return False
        depth = math.prod(self.whole_lengths[axis] for axis in nest.inner)
        runs = [view.axes[axis] for axis in (nest.lane, *nest.inner)]
        dense = all(a[1] == b[0] * b[1] for each in runs for a, b in pairwise(each))
        return dense and runs[0][-1][1] == depth

    def _placement(self, nest: VectorNest) -> Placement:
        row, panel = map(unconverted, nest.factors)
        axis = nest.inner[-1]
        dense = (
            isinstance(row, Load)
            and (row.buffer in self.layouts or row.buffer not in self.kept)
            and self._access(row, axis) is Access.DENSE
            and {_step(index, axis) for index in row.index} <= {0, 1}
            and axis not in row.guard.variables
        )
        packed = (
            isinstance(panel, Load)
            and panel.buffer in self.region.weights
            and axis in panel.variables
            and not nest.prologue
        )
        whole = len(nest.inner) == 1 and not nest.prologue and axis in panel.variables
        if packed:
            whole = panel.variables.issuperset(nest.inner) and self.streamed not in nest.inner
        elif not self.region.weights.keys().isdisjoint(nest.reads):
            whole = False
        return Placement(packed, extent(axis).value if dense else None, whole, self.copies)

    def _rows_along(self, axis: Var) -> tuple[int, bool]:
        return min(self.lengths[axis], 2 * MOST_ROWS), extent(axis).value is not None

    def _depth(self, nest: VectorNest, axis: Var) -> tuple[bool, bool]:
        """Innermost goes an axis that no guard depends on, and that an operand is dense in."""
        loads = [load for load in nest.loads if load.buffer not in self.region.weights]
        return (
            all(axis not in load.guard.variables for load in loads),
            any(self._access(load, axis) is Access.DENSE for load in loads),
        )

    def _dense_partner(self, nest: VectorNest, load: Load) -> Var | None:
        """The axis with which a block of the load's elements can be transposed."""
        if load.dtype.bytes > 4 or load.guard is not ONE or self.lengths[nest.lane] < 8:  # type: ignore[index]
            return None
        for axis in (*nest.inner, *nest.axes):
            if (
                self._access(load, axis) is Access.DENSE
                and self.lengths[axis] > self.target.lanes // 2
            ):
                steps = {_step(index, axis) for index in load.index}
                others = [index.stride(nest.lane) for index in load.index]  # type: ignore[arg-type]
                if steps <= {0, 1} and all(
                    x is not None and axis not in x.variables for x in others
                ):
                    return axis
        return None

    def _copy_in(self, nest: VectorNest, load: Load, name: str) -> VectorNest | None:
        access = self._access(load, nest.lane)
        if access is Access.SAME or load.buffer in self.region.weights or len(load.loads) > 1:
            return None
        if any(task.name == load.buffer for task in nest.tasks):
            return None
        partner = None
        if access is Access.DENSE:
            if not (self._collides(nest, load) or self._masks_often(nest, load)):
                return None
        else:
            partner = self._dense_partner(nest, load) if access is Access.STRIDED else None
            reused = [x for x in (*nest.axes, *nest.inner) if x not in load.variables]
            if not partner and math.prod(self.lengths[axis] for axis in reused) < 4:
                return None
        axes = tuple(axis for axis in (*nest.axes, *nest.inner) if axis in load.variables)
        each = cycles.TRANSPOSE if partner else self._load_cycles(load, nest.lane)
        return _copy(Task(name, axes, Map(), load), nest.lane, partner, each)

    def _masks_often(self, nest: VectorNest, load: Load) -> bool:
        """Whether the load is a panel with padding along the lanes, which many rows meet."""
        is_panel = nest.multiplies_matrices and nest.lane in load.guard.variables
        return is_panel and nest.row is not None and self.lengths[nest.row] >= 3 * nest.rows

    def _collides(self, nest: VectorNest, load: Load) -> bool:
        """Whether the load is a matrix that is read often, in panels whose rows lie far apart."""
        if not (nest.multiplies_matrices and nest.row and nest.anchor and nest.lane):
            return False
        if nest.routine or load not in nest.anchor.body.loads or load.buffer in self.layouts:
            return False
        wide = self.lengths[nest.lane] > nest.vectors * self.target.lanes
        return (
            wide
            and nest.lane in self.region.shared
            and self.lengths[nest.row] >= _ROWS_WORTH_A_COPY
        )

    def _copy_out(self, nest: VectorNest, task: Task, name: str) -> VectorNest | None:
        place = task.place
        if place is None or self._access(place, nest.lane) is not Access.STRIDED:
            return None
        if (partner := self._dense_partner(nest, place)) is None:
            return None
        return _copy(
            Task(name, task.axes, Map(), task.own, place), partner, nest.lane, cycles.TRANSPOSE
        )

    def _priced(self, nest: VectorNest, dense: set[str]) -> VectorNest:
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
                    reuse: float = nest.vectors if access is Access.SAME else 1
                    reuse *= 1 if nest.row in load.variables else nest.rows
                    if nest.slides and nest.row in load.variables:
                        taps = self.lengths[nest.inner[-1]]
                        reuse *= nest.rows * taps / ((nest.rows - 1) * nest.slides + taps)
                    reuse *= 1 if access is Access.SCATTERED else 2  # which others overlap
                    total += each / (reuse if tiled else 1)
            # Unrolled, each row takes one of the choices, and they share what is common.
            chooses = nest.unrolled and nest.row in choosing_axes(task.body)
            return total / nest.rows if chooses else total

        def stores(task: Task) -> float:
            placed = self._store_cycles(task.place, nest.lane) if task.place else 0
            return placed + cycles.STORE * (task.name in self.kept)

        inner = sum(price(task, nest.register_tiled) + stores(task) for task in nest.prologue)
        outer = sum(price(task, False) + stores(task) for task in nest.epilogue)
        if anchor := nest.anchor:
            inner += price(anchor, nest.register_tiled) + cycles.SIMPLE * (not anchor.factors)
            if isinstance(anchor.kind, Sort):
                inner = cycles.SORT if anchor.kind.wanted is None else cycles.SELECT_FIRST
            if nest.microkernel:
                inner = nest.microkernel.cycles(inner)
            if (product := nest.prepares or nest.packs) and product.routine:
                inner += product.routine.preparing_cycles
            outer += stores(anchor) + cycles.STORE * (1 + bool(anchor.initial))
            if nest.lane in nest.inner or (
                isinstance(anchor.kind, Scan) and anchor.kind.axis is nest.lane
            ):
                outer += cycles.ACROSS_LANES
        return replace(nest, cycles=(inner, outer))


def _split_off_rows(
    product: VectorNest, prepared: Mapping[object, Task]
) -> tuple[VectorNest | None, VectorNest]:
    """The nest that prepares the rows for a routine, unless one has, and the product of those."""
    assert product.anchor
    (row, panel), inner = product.factors, product.inner
    row = unconverted(row) if row.dtype.is_integer else row
    axes = product.row_axes
    fresh = Task(f"{product.anchor.name}_rows", axes, Reduce(Op.ADD, inner), row, inner=inner)
    task = prepared.get(_preparation(product, fresh), fresh)
    product = replace(
        product,
        anchor=replace(product.anchor, body=call(Op.MUL, cast(task.own, panel.dtype), panel)),
    )
    rows = VectorNest(axes, inner, anchor=task, lane=inner[-1], prepares=product)
    return rows if task is fresh else None, product


def _split_off_panels(product: VectorNest) -> tuple[VectorNest, VectorNest]:
    """Likewise for the nest that packs the other operand."""
    assert product.anchor
    (row, panel), inner = product.factors, product.inner
    axes = tuple(x for x in product.axes if x in panel.variables)
    task = Task(f"{product.anchor.name}_panels", axes, Reduce(Op.ADD, inner), panel, inner=inner)
    product = replace(product, anchor=replace(product.anchor, body=call(Op.MUL, row, task.own)))
    return VectorNest(axes, inner, anchor=task, lane=product.lane, packs=product), product


def _preparation(product: VectorNest, rows: Task) -> object:
    """Equal where the records would be. With a head, they depend on the weights."""
    assert product.routine
    if product.routine.head_bytes(1):
        return None
    return product.routine, product.row, rows.axes, rows.body


def _copy(task: Task, lane: Var | None, row: Var | None, each: float) -> VectorNest:
    price = 0, each + cycles.STORE
    return VectorNest(
        task.axes, epilogue=(task,), lane=lane, row=row, transposes=bool(row), cycles=price
    )


@remembered
def _reach(load: Load, axis: Var, lanes: int) -> int | None:
    """From how many elements a vector along the axis is picked, if by a fixed pattern."""
    if load.index[0].stride(axis) is not None or axis in load.guard.variables:
        return None
    position = Var("vector", None).index * lanes + lane_of(lanes).index
    offsets = lane_offsets(substitute(load.index[0], {axis: position}), lane_of(lanes))
    reach = max(offsets) - min(offsets) + 1 if offsets else None
    return (
        reach
        if reach and cycles.picks_from_vectors(reach // lanes + 2, load.dtype, lanes)
        else None
    )


def _step(index: Index, axis: Var) -> int | None:
    stride = index.stride(axis)
    return None if stride is None else stride.value


def _changed(
    nest: VectorNest, loads: Mapping[Load, Load], tasks: Mapping[Task, Task]
) -> VectorNest:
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
