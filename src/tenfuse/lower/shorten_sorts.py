"""Note on each sort how many of its first positions are read, if that is provably not all.

    s[i] = sort of x[i];  y[j<5] = x[s[j]]   ->   s[i] = first 5 of the sort of x[i]

The tensor keeps its shape. A back end may leave anything in the other positions.
"""

from __future__ import annotations

from dataclasses import replace

from tenfuse.expr import Index, at_most, maximum, substitute, walk
from tenfuse.expr.value import Load
from tenfuse.ir.stages import Sort, Stage, Stages, extent


def shorten_sorts(program: Stages) -> Stages:
    return replace(program, stages=tuple(_shortened(x, program) for x in program.stages))


def _shortened(stage: Stage, program: Stages) -> Stage:
    # A tensor with a home is part of an output or a concatenation, which has readers of its own.
    if not isinstance(stage.kind, Sort) or stage.name in program.homes:
        return stage
    ends = []
    for reader in (program.stages[number] for number in program.readers[stage.name]):
        for load in reader.loads:
            if load.buffer == stage.name:
                if (end := _end(load.index[-1], reader)) is None:
                    return stage
                ends.append(end)
    if not ends or at_most(stage.shape[-1], wanted := maximum(*ends)):
        return stage
    return replace(stage, kind=replace(stage.kind, wanted=wanted))


def _end(index: Index, reader: Stage) -> Index | None:
    """A size that the index stays below: one more than it is at the reader's last point."""
    if any(isinstance(node, Load) for node in walk(index)):
        return None
    axes = (*reader.axes, *reader.inner_axes)
    last = substitute(index, {axis: extent(axis) - 1 for axis in axes})
    return last + 1 if at_most(index, last) else None
