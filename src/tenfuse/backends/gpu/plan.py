"""A GPU kernel's schedule as data: its nests, its tile, and how threads share out each nest.

    softmax over rows of 512   ->   tiles of 2 rows; 256 threads; 128 for each row, 4 elements each

A plan also knows its scratch and when each block of it is live, so it can be priced unprinted.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from tenfuse.backends.gpu.orient import Orientation
from tenfuse.base.dtypes import DType
from tenfuse.base.records import record
from tenfuse.expr import Var
from tenfuse.expr.value import Load
from tenfuse.ir.stages import Reduce, Scan
from tenfuse.kernel.nests import Nest
from tenfuse.kernel.region import Region, Task
from tenfuse.memory.liveness import Loop, Step, Steps

# Threads that have no shuffle combine their values through scratch, this many at a time.
_CLUSTER = 16
# Added to each staged row, so that a column does not lie in one bank of shared memory.
STAGING_PAD = 4


@record
class Layout:
    """A tensor in scratch, row-major over the tile's part of `axes`, with `pad` more in a row."""

    axes: tuple[Var, ...]
    dtype: DType
    pad: int = 0

    def shape(self, length: Callable[[Var], Any]) -> list[Any]:
        return [length(x) + self.pad * (x is self.axes[-1]) for x in self.axes]


@record(eq=False)
class Draft:
    """`loop` runs once for each block of `streamed`, between `before` and `after`."""

    region: Region
    before: tuple[Nest, ...]
    streamed: Var | None
    loop: tuple[Nest, ...]
    after: tuple[Nest, ...]
    layouts: Mapping[str, Layout]
    orientations: Mapping[Nest, Orientation]
    recomputes: bool

    @property
    def nests(self) -> tuple[Nest, ...]:
        return self.before + self.loop + self.after

    def is_parameter(self, load: Load) -> bool:
        return load.buffer not in self.layouts and load.buffer not in self.region.weights


@record
class Teams:
    """Each point of `outer` has a team of `size` threads, which take `items` of `inner` at a time.

    A thread's items lie in runs of `run` neighbors, which it can load as a vector.
    A team's members are neighbors, or if `interleaved` the teams are. The values of a `cluster` of
    members combine first, by `shuffles` or through scratch, and then those of the clusters.
    """

    outer: tuple[Var, ...]
    inner: tuple[Var, ...]
    size: int
    items: int
    run: int = 1
    interleaved: bool = False
    warp: int = 1

    @property
    def shuffles(self) -> bool:
        return self.warp > 1 and not self.interleaved

    @property
    def cluster(self) -> int:
        return min(self.size, self.warp if self.shuffles else _CLUSTER)


@record
class Blocks:
    """A matrix product, `depth` terms at a time. Each pair is for the rows and for the columns."""

    threads: tuple[int, int]
    registers: tuple[int, int]
    depth: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.threads[0] * self.registers[0], self.threads[1] * self.registers[1]


@record(eq=False)
class Plan:
    """`cuts` has the length of a tile along each shared axis, and of a block along the streamed."""

    draft: Draft
    cuts: Mapping[Var, int]
    threads: int
    sharing: Mapping[Nest, Teams | Blocks]

    def scratch(self, length: Callable[[Var], Any]) -> dict[str, Any]:
        """The bytes of each block, as numbers or as formulas, whichever `length` gives."""
        sizes = {
            name: math.prod(layout.shape(length)) * layout.dtype.bytes
            for name, layout in self.draft.layouts.items()
        }
        for nest in self.draft.nests:
            for name, size in (self._staging(nest) | self._exchange(nest)).items():
                sizes[name] = max(size, sizes.get(name, 0))
        return sizes

    @cached_property
    def steps(self) -> Steps:
        draft = self.draft
        loop = [Loop(tuple(map(self.step, draft.loop)))] if draft.loop else []
        return (*map(self.step, draft.before), *loop, *map(self.step, draft.after))

    def step(self, nest: Nest) -> Step:
        layouts = self.draft.layouts
        reads = sorted({load.buffer for load in nest.loads if load.buffer in layouts})
        results = [task for task in nest.tasks if task.name in layouts and task.name not in reads]
        return Step(
            frozenset({*reads, *self._exchange(nest)}),
            frozenset({*(task.name for task in results), *self._staging(nest)}),
            tuple((x.name, old) for x in results for old in reads if self._lies_over(nest, x, old)),
        )

    def _staging(self, nest: Nest) -> dict[str, int]:
        blocks = self.sharing[nest]
        if not isinstance(blocks, Blocks) or not nest.anchor:
            return {}
        row_bytes = blocks.depth * nest.anchor.body.dtype.bytes
        return {
            staged(nest.anchor, side): (length + STAGING_PAD) * row_bytes
            for side, length in enumerate(blocks.shape)
        }

    def _exchange(self, nest: Nest) -> dict[str, int]:
        """All nests use the same blocks for this, so coloring never pairs one with a row."""
        teams = self.sharing[nest]
        combines = nest.anchor and isinstance(nest.anchor.kind, Reduce | Scan)
        if not isinstance(teams, Teams) or not nest.anchor or not combines:
            return {}
        dtype, sizes = nest.anchor.body.dtype, {}
        if teams.size > 1 and not teams.shuffles:
            sizes[of_members(dtype)] = self.threads * dtype.bytes
        if teams.size > teams.cluster:
            sizes[of_clusters(dtype)] = self.threads // teams.cluster * dtype.bytes
        return sizes

    def _lies_over(self, nest: Nest, task: Task, old: str) -> bool:
        """Whether each element of `old` is read only by the thread that then writes over it."""
        if self.draft.layouts[task.name] != self.draft.layouts[old]:
            return False
        if nest.anchor and not isinstance(nest.anchor.kind, Scan) and task not in nest.prologue:
            return False
        return all(load.index == task.own.index for load in nest.loads if load.buffer == old)


def staged(anchor: Task, side: int) -> str:
    return f"{anchor.name}_{('rows', 'columns')[side]}"


def of_members(dtype: DType) -> str:
    return f"members_{dtype.value}"


def of_clusters(dtype: DType) -> str:
    return f"clusters_{dtype.value}"
