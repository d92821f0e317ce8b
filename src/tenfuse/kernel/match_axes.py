"""Find which axes of a group's stages are one and the same loop.

    a[i, j] = ...;  m[i] = max over r of a[i, r]   ->   {a.i, m.i} and {a.j, m.r}

A tile may take a part of a *shared* axis: one that every stage has as an axis of its result, and
that every read inside the group passes through unchanged. Axes that always go together merge.

With `recomputes`, the columns of a product are shared though the stages that make its rows lack
them, if those store nothing. Each thread then makes the rows that its tiles need.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, permutations

from tenfuse.expr import Index, Var
from tenfuse.ir.stages import Scan, Scatter, Sort, extent
from tenfuse.kernel.outline import Outline

_DEEP, _SHORT = 64, 24


@dataclass(eq=False)
class Axis:
    """A class of axes: at most one of each stage, which goes by its position in the group."""

    members: dict[int, Var]
    # Read at a computed index, scanned, or otherwise needed whole and by itself.
    whole: bool = False
    reduced: frozenset[int] = frozenset()

    @property
    def extent(self) -> Index:
        return extent(next(iter(self.members.values())))


@dataclass
class Chain:
    """Axes that become one, outermost first. Unless `dense`, addresses need them taken apart."""

    axes: list[Axis]
    dense: bool = True


@dataclass
class Matching:
    outlines: Sequence[Outline]
    stored: Sequence[bool]
    recomputes: bool = False
    lanes: int = 1
    of: list[dict[Var, Axis]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.local = {outline.stage.name: n for n, outline in enumerate(self.outlines)}
        self._component = [{n} for n in range(len(self.outlines))]
        for number, outline in enumerate(self.outlines):
            self._add(number, outline)
        if len(self._component[0]) < len(self.outlines):
            self._join_siblings()

    def is_shared(self, axis: Axis) -> bool:
        if axis.whole or axis.reduced:
            return False
        if len(axis.members) == len(self.outlines):
            return True
        weights = ((self.outlines[n].weight, var) for n, var in axis.members.items())
        return (
            self.recomputes
            and any(weight and var in weight.strides for weight, var in weights)
            and all(
                n in axis.members or not (stored or x.stage.factors)
                for n, (x, stored) in enumerate(zip(self.outlines, self.stored, strict=True))
            )
        )

    @property
    def shared(self) -> list[Axis]:
        return [axis for axis in self.of[-1].values() if self.is_shared(axis)]

    def chains(self) -> list[Chain]:
        """Every axis, in exactly one chain."""
        chain = {axis: Chain([axis]) for axes in self.of for axis in axes.values()}
        for outer, inner in dict.fromkeys(self._neighbors()):
            first, second = chain[outer], chain[inner]
            if first is second or first.axes[-1] is not outer or second.axes[0] is not inner:
                continue
            groups = len(first.axes) == len(second.axes) == 1 and self._are_small_groups(
                outer, inner
            )
            if not groups and not self._go_together(outer, inner):
                continue
            dense = self._are_dense(outer, inner)
            rows = not dense and self._are_rows(outer) and self._are_rows(inner)
            if dense or groups or (rows and self._pays(inner)):
                first.axes += second.axes
                first.dense &= second.dense and dense
                chain |= dict.fromkeys(second.axes, first)
        return list({id(each): each for each in chain.values()}.values())

    def _add(self, number: int, outline: Outline) -> None:
        stage, kind = outline.stage, outline.stage.kind
        own = {var: Axis({number: var}, isinstance(kind, Scatter)) for var in outline.axes}
        self.of.append(own)
        for var in stage.inner_axes:
            own[var].reduced = frozenset({number})
        if isinstance(kind, Scan | Sort):
            own[kind.axis if isinstance(kind, Scan) else stage.axes[-1]].whole = True
        for load in outline.loads:
            if (producer := self.local.get(load.buffer)) is not None:
                self._connect(producer, number)
                for var, index in zip(self.outlines[producer].stage.axes, load.index, strict=True):
                    axis = self.of[producer][var]
                    if index.variable not in own or not self._unite(axis, own[index.variable]):
                        axis.whole = True

    def _unite(self, kept: Axis, gone: Axis) -> bool:
        if kept is gone:
            return True
        if kept.extent is not gone.extent or not kept.members.keys().isdisjoint(gone.members):
            return False
        kept.members |= gone.members
        kept.whole |= gone.whole
        kept.reduced |= gone.reduced
        for number, var in gone.members.items():
            self.of[number][var] = kept
        return True

    def _connect(self, a: int, b: int) -> None:
        if self._component[a] is not self._component[b]:
            kept = self._component[a]
            kept |= self._component[b]
            for number in self._component[b]:
                self._component[number] = kept

    def _join_siblings(self) -> None:
        """Pair the axes that step alike through a common operand, then any others of one extent."""
        first: dict[str, tuple[int, Index]] = {}
        for number, outline in enumerate(self.outlines):
            for load, address in outline.addresses.items():
                other, theirs = first.setdefault(load.buffer, (number, address))
                if self._component[other] is self._component[number]:
                    continue
                self._connect(other, number)
                for var in outline.axes:
                    for candidate in self.outlines[other].axes:
                        if address.stride(var) is theirs.stride(candidate):
                            mine, their = self.of[number][var], self.of[other][candidate]
                            if bool(mine.reduced) == bool(their.reduced) and self._unite(
                                their, mine
                            ):
                                break

    def _neighbors(self) -> Iterator[tuple[Axis, Axis]]:
        for outline, of in zip(self.outlines, self.of, strict=True):
            pairs = *pairwise(outline.stage.axes), *permutations(outline.stage.inner_axes, 2)
            yield from ((of[outer], of[inner]) for outer, inner in pairs)

    def _go_together(self, a: Axis, b: Axis) -> bool:
        if a.whole or b.whole or a.reduced != b.reduced or a.members.keys() != b.members.keys():
            return False
        return all(
            (var in factor.variables) == (b.members[number] in factor.variables)
            for number, var in a.members.items()
            for factor in self.outlines[number].stage.factors
        )

    def _are_small_groups(self, group: Axis, column: Axis) -> bool:
        """Whether they are those of a grouped product, several of whose groups fit in a vector."""
        width = column.extent.value or self.lanes
        if width >= self.lanes or self.lanes % width:
            return False
        if not (self.is_shared(group) and self.is_shared(column)):
            return False
        products = [(n, x) for n, x in enumerate(self.outlines) if x.stage.factors]
        if len(products) != 1 or group.members.keys() != column.members.keys():
            return False
        ((number, outline),) = products
        g, c, weight = group.members[number], column.members[number], outline.weight
        if not weight or weight.quantized or not {g, c} <= weight.strides.keys():
            return False
        # The other factor must have its groups side by side too.
        steps = [outline.addresses[x].stride(g) for x in outline.loads if c not in x.variables]
        return (
            outline.stage.dtype.is_float
            and all(x.buffer not in self.local for x in outline.loads)
            and any(step is not None and 0 < (step.value or 0) <= 2 * width for step in steps)
        )

    def _are_dense(self, outer: Axis, inner: Axis) -> bool:
        """Whether everything that depends on the two sees them only as one position."""
        for number, var in outer.members.items():
            for index in self._indices(number):
                long, short = index.stride(var), index.stride(inner.members[number])
                if short is None or long is not short * inner.extent:
                    return False
        return True

    def _indices(self, number: int) -> Iterator[Index]:
        outline = self.outlines[number]
        yield from outline.tests
        if self.stored[number]:
            yield outline.place
        for load, address in outline.addresses.items():
            if (producer := self.local.get(load.buffer)) is None:
                yield address
            else:
                dims = zip(self.outlines[producer].stage.axes, load.index, strict=True)
                yield from (index for var, index in dims if self.of[producer][var].whole)

    def _pays(self, inner: Axis) -> bool:
        """Whether full register tiles are worth a division for each of their rows."""
        sums = (outline.stage.inner_axes for outline in self.outlines if outline.weight)
        depth = sum(math.prod(extent(axis).value or 1 for axis in axes) for axes in sums)
        return depth >= _DEEP or (inner.extent.value or _SHORT) < _SHORT

    def _are_rows(self, axis: Axis) -> bool:
        """Whether weights are reused along the axis. Register tiles want all such axes as one."""
        if not self.is_shared(axis):
            return False
        found = False
        for number, var in axis.members.items():
            stage, weight = self.outlines[number].stage, self.outlines[number].weight
            if weight:
                common = frozenset.intersection(*(factor.variables for factor in stage.factors))
                if var in weight.strides or weight.strides.keys() <= common:
                    return False
                found = True
        return found
