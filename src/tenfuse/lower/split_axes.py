"""Split axes until a reshape no longer hides the ones that stages share.

    a[i<384] = ...;  b[h<12, d<32] = f(a[32*h + d])   ->   a[h, d] = ...;  b[h, d] = f(a[h, d])

No element moves. The scheduler merges again the axes that a kernel has no reason to keep apart.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tenfuse.expr import ONE, ZERO, Index, Shape, Var, exact_quotient, substitute, walk
from tenfuse.expr.index import Div
from tenfuse.expr.node import remembered
from tenfuse.ir.quantized import GROUP
from tenfuse.ir.stages import Reduce, Scan, Stage, Stages, extent


def split_axes(program: Stages, whole_windows: bool = False) -> Stages:
    """With `whole_windows`, the axes along which a contraction slides a window stay as they are."""
    stages = {stage.name: stage for stage in program.stages}
    homes = dict(program.homes)
    pending = dict.fromkeys(reversed(stages))
    while pending:
        name, _ = pending.popitem()
        for owner, axis, factor in _wishes(stages[name], stages):
            readers = (stages[program.stages[n].name] for n in program.readers[owner.name])
            if not _can_split(owner, axis, factor) or any(
                _slides(x, owner, axis, factor) for x in readers
            ):
                continue
            if _cuts_quantized(owner, axis, factor, program):
                continue
            if whole_windows and _moves_window(owner, axis):
                continue
            stages[owner.name] = split_axis(owner, axis, factor)
            pending |= dict.fromkeys([name, owner.name])
            if axis in owner.axes:
                at = owner.axes.index(axis)

                def divided(index: Shape, at: int = at, factor: Index = factor) -> Shape:
                    return (*index[:at], index[at] // factor, index[at] % factor, *index[at + 1 :])

                for number in program.readers[owner.name]:
                    reader = program.stages[number].name
                    stages[reader] = stages[reader].reindexed(owner.name, divided)
                    pending[reader] = None
                if home := homes.get(owner.name):
                    strides = (*home.strides[:at], home.strides[at] * factor, *home.strides[at:])
                    homes[owner.name] = replace(home, strides=strides)
            break
    return replace(program, stages=tuple(stages.values()), homes=homes)


def split_axis(stage: Stage, axis: Var, factor: Index) -> Stage:
    """The stage with `axis` as two, of which the second has the extent `factor`."""
    high, low = Var("high", exact_quotient(extent(axis), factor)), Var("low", factor)

    def spread(axes: tuple[Var, ...]) -> tuple[Var, ...]:
        return tuple(new for old in axes for new in ((high, low) if old is axis else (old,)))

    kind = stage.kind
    if isinstance(kind, Reduce):
        kind = replace(kind, axes=spread(kind.axes))
    body = substitute(stage.body, {axis: high.index * factor + low.index})
    return replace(stage, axes=spread(stage.axes), kind=kind, body=body).numbered()


def _wishes(stage: Stage, stages: Mapping[str, Stage]) -> Iterator[tuple[Stage, Var, Index]]:
    """Splits that would make an index of `stage` simpler: of its own axes, or a producer's."""
    for node in walk(stage.body):
        if isinstance(node, Div) and (axis := node.dividend.variable) and axis.extent is not None:
            yield stage, axis, node.divisor
    for load in stage.loads:
        if producer := stages.get(load.buffer):
            for axis, index in zip(producer.axes, load.index, strict=True):
                for factor in _separating_strides(index):
                    yield producer, axis, factor


@remembered
def _separating_strides(index: Index) -> list[Index]:
    """Each f for which `index` is f * high + low, where `low` varies, and stays below f."""
    axes = [atom for atom in index.atoms if isinstance(atom, Var) and atom.extent is not None]
    found = []
    for axis in axes if len(axes) > 1 else ():
        factor = index.stride(axis)
        if factor is None or factor is ONE or factor.terms[0][1] < 0:
            continue
        if set(index.atoms).issuperset((index // factor).atoms) and _varies(index % factor):
            found.append(factor)
    return found


def _can_split(stage: Stage, axis: Var, factor: Index) -> bool:
    if not stage.fusible or (isinstance(stage.kind, Scan) and stage.kind.axis is axis):
        return False
    rest = exact_quotient(extent(axis), factor)
    return not _varies(factor) and rest not in (None, ZERO, ONE)


def _slides(reader: Stage, owner: Stage, axis: Var, factor: Index) -> bool:
    """Whether the reader sums over windows of the axis, which a split would cut through."""
    if axis not in owner.axes or not reader.inner_axes:
        return False
    reads = (x.index[owner.axes.index(axis)] for x in reader.loads if x.buffer == owner.name)
    return any(
        not x.variables.isdisjoint(reader.axes)
        and not x.variables.isdisjoint(reader.inner_axes)
        and not set(x.atoms) >= set((x // factor).atoms)
        for x in reads
    )


def _cuts_quantized(stage: Stage, axis: Var, factor: Index, program: Stages) -> bool:
    """Whether a product would take a quantized matrix in pieces of less than a group."""
    reads = any(x.buffer in program.quantized and axis in x.variables for x in stage.loads)
    return bool(stage.factors) and reads and bool((factor.value or 1) % GROUP)


def _moves_window(stage: Stage, axis: Var) -> bool:
    """Whether a step along the axis moves a factor as far as a step of the sum does."""
    reads = (index for x in stage.loads if axis in x.variables for index in x.index)
    return bool(stage.factors) and any(
        axis in index.variables and index.stride(axis) is index.stride(tap)
        for index in reads
        for tap in stage.inner_axes
    )


def _varies(index: Index) -> bool:
    return any(variable.extent is not None for variable in index.variables)
