"""Give each tensor the order of axes in which it is stored.

- A contraction with constant weights stores the weights' axes last, where the vector lanes go.
  For a convolution that is channels last.
- Another contraction keeps its last axis, and orders the rest as its first reader runs over them.
- Any other stage follows its largest operand, so a transpose costs nothing until an output.
- But a map of an input stores last the channels that a convolution sums, or that a gather from
  several axes passes through. A mere copy of an input goes, unless it is so transposed.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tenfuse.base.dtypes import Array
from tenfuse.expr import Index, Var, product, rewrite
from tenfuse.expr.value import Load, Value, load, unconverted
from tenfuse.ir.stages import Derived, Map, Stage, Stages, extent, flatten, indices
from tenfuse.ir.weights import regular_read

# Every free size counts as this, so that an axis that is typically 1 still has its place.
_GENERIC_SIZE = 1000
_MANY_CHANNELS = 16


def choose_layouts(program: Stages) -> Stages:
    sizes = dict.fromkeys(program.signature.typical, _GENERIC_SIZE)
    stages = {stage.name: stage for stage in program.stages}
    homes = dict(program.homes)

    def reorder(stage: Stage, axes: Sequence[Var]) -> None:
        if tuple(axes) == stage.axes:
            return
        order = [stage.axes.index(axis) for axis in axes]
        stages[stage.name] = replace(stage, axes=tuple(axes)).numbered()
        for number in program.readers[stage.name]:
            reader = program.stages[number].name
            stages[reader] = stages[reader].reindexed(
                stage.name, lambda index: tuple(index[n] for n in order)
            )
        if home := homes.get(stage.name):
            homes[stage.name] = replace(home, strides=tuple(home.strides[n] for n in order))

    free: dict[str, None] = {}
    for name in stages:
        stage = stages[name]
        if not stage.fusible:
            continue
        if weights := _weight_axes(stage, program):
            shared = frozenset.intersection(*(factor.variables for factor in stage.factors))
            reorder(stage, sorted(stage.axes, key=lambda a: (a in weights) * (2 - (a in shared))))
        elif stage.factors:
            free[name] = None
        elif operands := [x for x in stage.loads if x.buffer not in program.constants]:
            largest = max(
                operands,
                key=lambda x: (_elements(x, sizes), x.buffer in stages, x.buffer not in free),
            )
            order = _following(stage.axes, _strides(largest, stages, sizes))
            channels = None if largest.buffer in stages else _channels(stage, stages, program)
            if channels and channels is not order[-1]:
                order.sort(key=lambda axis: axis is channels)
            elif _is_spare(stage, program):
                for reader in (program.stages[number].name for number in program.readers[name]):
                    stages[reader] = _reading_through(stages[reader], stage)
            reorder(stage, order)
            if largest.buffer in free:
                free[name] = None
    for name in reversed(free):
        readers = (stages[program.stages[number].name] for number in program.readers[name])
        if first := next((x for x in readers if x.loads), None):
            reorder(stages[name], _as_read(stages[name], first))
    constants = dict(program.constants)
    dense = tuple(_with_dense_constants(stage, program, constants) for stage in stages.values())
    return replace(program, stages=dense, homes=homes, constants=constants).pruned()


def _channels(
    stage: Stage, stages: Mapping[str, Stage], program: Stages, depth: int = 4
) -> Var | None:
    """The axis of a map that a reader wants dense, if only through a few more maps."""
    if not isinstance(stage.kind, Map) or stage.name in program.homes or not depth:
        return None
    for reader in (stages[program.stages[number].name] for number in program.readers[stage.name]):
        for read in (x for x in reader.loads if x.buffer == stage.name):
            passing = {
                index.variable: axis for index, axis in zip(read.index, stage.axes, strict=True)
            }
            if weights := _weight_axes(reader, program):
                outputs = product(map(extent, weights)).value or 0
                slides = any(index.atoms and not index.variable for index in read.index)
                # A dot product of bytes takes four neighbors along the sum at once.
                dense = (slides or read.dtype.bytes == 1) and outputs >= _MANY_CHANNELS
                dense &= weights.isdisjoint(read.variables)
                wanted: Sequence[Var | None] = reader.inner_axes if dense else ()
            elif looked_up := [index for index in read.index if index.reads_data]:
                moving = frozenset[Var]().union(*(index.variables for index in looked_up))
                pays = len(looked_up) > 1 and 2 * program.iterations(reader) >= program.iterations(
                    stage
                )
                wanted = [x for x in reversed(reader.axes) if pays and x not in moving]
            else:
                wanted = [_channels(reader, stages, program, depth - 1)]
            for axis in wanted:
                if axis and axis in passing and (extent(axis).value or 0) >= _MANY_CHANNELS:
                    return passing[axis]
    return None


def _is_spare(copy: Stage, program: Stages) -> bool:
    """Whether it is an input as it stands."""
    if not isinstance(copy.kind, Map) or copy.name in program.homes or copy.source is not None:
        return False
    whole = load(copy.dtype, copy.reads[0], (flatten(indices(copy.axes), copy.shape),))
    return copy.body is whole and copy.reads[0] not in program.position


def _reading_through(reader: Stage, copy: Stage) -> Stage:
    def rule(node: object) -> Value | None:
        if isinstance(node, Load) and node.buffer == copy.name:
            return load(node.dtype, copy.reads[0], (flatten(node.index, copy.shape),), node.guard)
        return None

    return reader.transform(lambda value: rewrite(value, rule))


def _with_dense_constants(
    stage: Stage, program: Stages, constants: dict[str, Array | Derived]
) -> Stage:
    """A map's constant that is read across its grain is copied into the map's order."""
    for old in stage.loads if isinstance(stage.kind, Map) else ():
        read = regular_read(old, stage, program)
        if read and read.strides.get(stage.axes[-1], 1) != 1:
            axes = tuple(read.strides)
            array = read.array(constants, axes)
            if array.nbytes <= constants[old.buffer].nbytes:
                name = f"{old.buffer}_{read.offset}_{array.shape}_{array.strides}"
                if name not in constants:
                    constants[name] = array.flatten()
                new = load(old.dtype, name, (flatten(indices(axes), tuple(map(extent, axes))),))
                stage = replace(stage, body=rewrite(stage.body, {old: new}.get))
    return stage


def _weight_axes(stage: Stage, program: Stages) -> frozenset[Var]:
    for factor in reversed(stage.factors):
        if isinstance(read := unconverted(factor), Load) and read.buffer in program.constants:
            return read.variables & frozenset(stage.axes)
    return frozenset()


def _elements(load: Load, sizes: Mapping[Var, int]) -> int:
    return math.prod(extent(x).evaluate(sizes) for x in load.variables if x.extent is not None)


def _strides(load: Load, stages: Mapping[str, Stage], sizes: Mapping[Var, int]) -> dict[Var, int]:
    """Roughly how far a step of each variable moves the load."""
    dims = (
        [dim.evaluate(sizes) for dim in stages[load.buffer].shape] if load.buffer in stages else []
    )
    strides: dict[Var, int] = {}
    for position, index in enumerate(load.index):
        for monomial, coefficient in index.terms:
            fixed = tuple(atom for atom in monomial if isinstance(atom, Var) and atom in sizes)
            step = abs(Index(((fixed, coefficient),)).evaluate(sizes))
            for variable in frozenset[Var]().union(*(atom.variables for atom in monomial)):
                stride = step * math.prod(dims[position + 1 :])
                strides[variable] = max(strides.get(variable, 0), stride)
    # What only moves a looked-up place has no order of its own.
    moving = frozenset[Var]().union(
        *(x.variables for i in load.index for x in i.atoms if x.reads_data)
    )
    return strides | dict.fromkeys(moving, max((strides[x] for x in moving), default=0))


def _following(axes: Sequence[Var], strides: Mapping[Var, int]) -> list[Var]:
    """By falling stride. An axis that the operand lacks stays behind the one before it."""
    keys, key = {}, math.inf
    for axis in axes:
        keys[axis] = key = strides.get(axis, key)
    return sorted(axes, key=lambda axis: -keys[axis])


def _as_read(stage: Stage, reader: Stage) -> list[Var]:
    loops = [*reader.axes, *reader.inner_axes]
    index = next(load.index for load in reader.loads if load.buffer == stage.name)
    movers = [[n for n, loop in enumerate(loops) if loop in i.variables] for i in index]
    if any(len(found) != 1 for found in movers):
        return list(stage.axes)
    depth = dict(zip(stage.axes, movers, strict=True))
    return [*sorted(stage.axes[:-1], key=depth.__getitem__), *stage.axes[-1:]]
