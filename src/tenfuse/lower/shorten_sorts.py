"""Note on each sort which of its positions are read, if that is provably not all.

    s[i] = sort of x[i];  y[j<5] = x[s[j]]   ->   s[i] = first 5 of the sort of x[i]

The tensor keeps its shape. A back end may leave anything in the other positions.
"""

from __future__ import annotations

from dataclasses import replace

from tenfuse.expr import ZERO, Index, Var, at_most, maximum, minimum, substitute
from tenfuse.expr.value import Lookup
from tenfuse.ir.stages import Sort, Stage, Stages, extent


def shorten_sorts(program: Stages) -> Stages:
    return replace(program, stages=tuple(_shortened(x, program) for x in program.stages))


def _shortened(stage: Stage, program: Stages) -> Stage:
    # A tensor with a home is part of an output or a concatenation, which has readers of its own.
    if not isinstance(stage.kind, Sort) or stage.name in program.homes:
        return stage
    ranges = []
    for reader in (program.stages[number] for number in program.readers[stage.name]):
        for load in reader.loads:
            if load.buffer == stage.name:
                if (found := _range(load.index[-1], reader)) is None:
                    return stage
                ranges.append(found)
    if not ranges:
        return stage
    first, wanted = minimum(*(x[0] for x in ranges)), maximum(*(x[1] for x in ranges))
    kind = replace(stage.kind, first=first if stage.kind.keys else ZERO)
    return replace(
        stage, kind=kind if at_most(stage.shape[-1], wanted) else replace(kind, wanted=wanted)
    )


def _range(index: Index, reader: Stage) -> tuple[Index, Index] | None:
    """The index at the reader's first point, and one more than at its last, if those bound it."""
    looked_up = [atom for atom in index.atoms if isinstance(atom, Lookup)]
    places = {atom: Var(f"place{n}", atom.extent) for n, atom in enumerate(looked_up)}
    index = index.rebuild(*(places.get(atom, atom).index for atom in index.atoms))  # type: ignore[call-overload]
    if index.reads_data:
        return None
    axes = (*reader.axes, *reader.inner_axes, *places.values())
    first = substitute(index, dict.fromkeys(axes, ZERO))
    last = substitute(index, {axis: extent(axis) - 1 for axis in axes})
    return (first if at_most(first, index) else ZERO, last + 1) if at_most(index, last) else None
