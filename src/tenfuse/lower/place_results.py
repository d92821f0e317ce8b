"""Let stages write straight into an output, or into their slice of a concatenation.

    t1[i, j] = exp(t0[i, j]);  out0[j, i] = t1[i, j]   ->   t1 lies in out0, with its axes exchanged

A concatenation stays an ordinary map where its readers could take it from registers, and under
any memory mode but "pack".
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tenfuse import expr
from tenfuse.base.options import Options
from tenfuse.base.records import record
from tenfuse.expr import ONE, ZERO, Index, Op, Var
from tenfuse.expr.index import Positive
from tenfuse.expr.value import Apply, FromIndex, Load, Value, const
from tenfuse.ir.stages import Home, Join, Map, Stage, Stages, extent, indices, row_major

# A map evaluates every part for each element.
_MOST_CHOICES = 8


@record
class _Slice:
    start: Index
    length: Index
    value: Value


def place_results(program: Stages, options: Options) -> Stages:
    stages = {stage.name: stage for stage in program.stages}
    homes = dict(program.homes)

    def move_in(copy: Stage) -> str | None:
        """Give the copy's home to the stage that it copies, and name that stage."""
        body = copy.body
        if not isinstance(body, Load) or not isinstance(copy.kind, Map) or body.guard is not ONE:
            return None
        origin, axes = stages.get(body.buffer), [index.variable for index in body.index]
        if origin is None or origin.name in homes:
            return None
        home, plain = homes[copy.name], program.home(origin)
        permutes = len(axes) == len(copy.axes) and set(axes) == set(copy.axes)
        if permutes and origin.shape == tuple(x and x.extent for x in axes):
            strides = tuple(home.strides[copy.axes.index(axis)] for axis in axes if axis)
        elif expr.product(origin.shape) is expr.product(copy.shape) and (
            home.offset + plain.address(body.index) is home.address(indices(copy.axes))
            and home.strides == row_major(copy.shape)
        ):  # a reshape
            strides = plain.strides
        else:
            return None
        suits_others = len(program.readers[origin.name]) == 1 and origin.fusible
        if strides[-1:] not in ((), (ONE,)) and not suits_others:
            return None
        homes[origin.name] = replace(homes.pop(copy.name), strides=strides)
        stages[origin.name] = replace(origin, views=origin.views | copy.views)
        return origin.name

    # Last first, since a stage must know its own home before it shares it out.
    result, moved = list[Stage](), set[str]()
    for name in reversed(list(stages)):
        stage = stages[name]
        if isinstance(stage.kind, Join):  # the rows that a call adds to a state
            parts = [move_in(stages[part]) or part for part in stage.kind.parts]
            moved.update(set(stage.kind.parts).difference(parts))
            result.append(replace(stage, kind=Join(tuple(parts))))
            continue
        if name in moved or (name in homes and not program.readers[name] and move_in(stage)):
            continue
        readers = [program.stages[number] for number in program.readers[name]]
        stored = name in homes or any(reader.factors for reader in readers)
        found = _slices(stage) if options.memory == "pack" else None
        if not (found and (stored or len(found[1]) > _MOST_CHOICES)):
            result.append(stage)
            continue
        axis, slices = found
        home, parts, copies = homes.get(name) or program.home(stage), [], []
        for number, piece in enumerate(slices):
            copy, homes[f"{name}_{number}"] = _part(stage, home, axis, piece, f"{name}_{number}")
            parts.append(move_in(copy) or copy.name)
            copies += [copy] if parts[-1] == copy.name else []
        result += [replace(stage, kind=Join(tuple(parts)), body=const(0, stage.dtype)), *copies]
    return replace(program, stages=tuple(reversed(result)), homes=homes)


def _slices(stage: Stage) -> tuple[Var, list[_Slice]] | None:
    """For a map that chooses by position along one axis, what fills each range of it."""
    if not isinstance(stage.kind, Map):
        return None
    for axis in stage.axes:
        slices, start, value = [], ZERO, stage.body
        while (end := _bound(value, axis)) is not None and expr.at_most(start, end):
            assert isinstance(value, Apply)
            slices.append(_Slice(start, end - start, value.operands[1]))
            start, value = end, value.operands[2]
        if slices and expr.at_most(start, extent(axis)):
            return axis, [*slices, _Slice(start, extent(axis) - start, value)]
    return None


def _bound(value: Value, axis: Var) -> Index | None:
    """The n in a value of the form `a if axis < n else b`."""
    if not isinstance(value, Apply) or value.op is not Op.SELECT:
        return None
    condition = value.operands[0]
    if not isinstance(condition, FromIndex) or len(condition.index.atoms) != 1:
        return None
    test = condition.index.atoms[0]
    if not isinstance(test, Positive) or test.index is not condition.index:
        return None
    end = test.operand + axis.index
    return end if all(variable.extent is None for variable in end.variables) else None


def _part(stage: Stage, home: Home, axis: Var, piece: _Slice, name: str) -> tuple[Stage, Home]:
    own = Var("part", piece.length)
    place: Mapping[Var, Index] = {axis: piece.start + (ZERO if piece.length is ONE else own.index)}
    strides = {own if a is axis else a: x for a, x in zip(stage.axes, home.strides, strict=True)}
    offset = home.offset + piece.start * strides[own]
    if piece.length is ONE:
        del strides[own]
    copy = replace(stage, name=name, axes=tuple(strides), body=expr.substitute(piece.value, place))
    return copy.numbered(), Home(home.buffer, offset, tuple(strides.values()))
