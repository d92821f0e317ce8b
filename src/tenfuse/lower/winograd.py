"""Trade most multiplications of a sum over 3 x 3 windows for small fixed transforms (Winograd).

    y = A' [(G w G') * (B' x B)] A     for each square of m x m results, with m of 2 or 4

The product in the middle sums over the channels, with (m + 2)^2 terms in the place of 9 m^2. Each
transform is two ordinary contractions. Results differ from the plain sum's by some 1e-6 of the
largest, and an infinity or NaN spreads over its squares. Runs once layouts are chosen.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import product as pairs

import numpy as np

from tenfuse import expr
from tenfuse.dtypes import Array, DType
from tenfuse.expr import Index, Op, Var, substitute
from tenfuse.expr.value import Load, Value, axis, call, guarded, load
from tenfuse.ir.stages import Map, Reduce, Stage, Stages, extent, flatten, indices
from tenfuse.ir.weights import Weight, weight_of

_TAPS = 3
# Where the polynomials are evaluated, beside infinity. Points near 1 in size keep the error low.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
# Fetching a weight takes as long as this many multiplications with it.
_FETCH = 14
_TRANSFORM_OVERHEAD = 2
_WORTHWHILE = 1.25


@dataclass(frozen=True)
class _Convolution:
    """`pixel` reads the input at `places`, each of which is a position plus a tap."""

    stage: Stage
    weight: Weight
    pixel: Value
    positions: tuple[Var, ...]
    taps: tuple[Var, ...]
    places: tuple[Var, ...]

    @property
    def inputs(self) -> tuple[Var, ...]:
        return tuple(x for x in self.stage.inner_axes if x not in self.taps)

    @property
    def outputs(self) -> tuple[Var, ...]:
        return tuple(x for x in self.stage.axes if x in self.weight.strides)

    @property
    def batch(self) -> tuple[Var, ...]:
        return tuple(x for x in self.stage.axes if x not in (*self.positions, *self.outputs))


def winograd(program: Stages) -> Stages:
    stages, constants = list[Stage](), dict(program.constants)
    for stage in program.stages:
        found = _convolution(stage, program)
        size = found and _best_size(found, program)
        stages += _transformed(found, size, constants) if found and size else [stage]
    return replace(program, stages=tuple(stages), constants=constants).pruned()


def _convolution(stage: Stage, program: Stages) -> _Convolution | None:
    weight = weight_of(stage, program)
    if weight is None or stage.dtype is not DType.FLOAT32 or weight.load not in stage.factors:
        return None
    pixel = stage.factors[stage.factors[0] is weight.load]
    found: list[tuple[Var, Var, Var]] = []
    if not isinstance(pixel, Load) or not weight.strides.keys() >= set(stage.inner_axes):
        return None
    if any(x in weight.strides and x in pixel.variables for x in stage.axes):
        return None
    for position, tap in pairs(stage.axes, stage.inner_axes):
        if extent(tap).value == _TAPS and {position, tap} <= pixel.variables:
            place = Var(f"place{len(found)}", extent(position) + _TAPS - 1)
            moved = substitute(pixel, {position: place.index - tap.index})
            if tap not in moved.variables:
                pixel = moved
                found.append((position, tap, place))
    return (
        _Convolution(stage, weight, pixel, *zip(*found, strict=True)) if len(found) == 2 else None
    )


def _best_size(convolution: _Convolution, program: Stages) -> int | None:
    def count(axes: tuple[Var, ...], size: int = 1) -> int:
        return math.prod(-(-extent(x).evaluate(program.signature.typical) // size) for x in axes)

    # Channels come in whole vectors.
    inputs, outputs = (max(count(x), 16) for x in (convolution.inputs, convolution.outputs))

    def cost(size: int) -> float:
        squares, side = count(convolution.batch) * count(convolution.positions, size), size + 2
        if size == 1:
            return (
                (squares + _FETCH / 2)
                * _TAPS**2
                * count(convolution.inputs)
                * outputs
                / _WORTHWHILE
            )
        transforms = 2 * side**3 * inputs + size * side * (side + size) * outputs
        products = (max(squares, _FETCH) + _FETCH / 3) * side**2 * inputs * outputs
        return products + squares * transforms * _TRANSFORM_OVERHEAD

    best = min((1, *_POINTS), key=cost)
    return best if best > 1 else None


def _matrices(size: int) -> tuple[Array, Array, Array]:
    """A', G and B', by Toom-Cook: evaluate at the points, multiply, and interpolate."""

    def powers(count: int) -> Array:
        return np.vstack([np.vander(_POINTS[size], count, increasing=True), np.eye(count)[-1]])

    return powers(size).T, powers(_TAPS), np.linalg.inv(powers(size + _TAPS - 1)).T


def _transformed(convolution: _Convolution, size: int, constants: dict[str, Array]) -> list[Stage]:
    stage, inputs, outputs = convolution.stage, convolution.inputs, convolution.outputs
    gather, evaluate, spread = _matrices(size)
    down, right = (
        Var(f"square{n}", expr.ceil_divide(extent(x), size))
        for n, x in enumerate(convolution.positions)
    )
    squares = (*convolution.batch, down, right)
    a, b, u, v = (axis(name, size + _TAPS - 1) for name in "abuv")
    i, j = axis("i", size), axis("j", size)
    stages: list[Stage] = []

    def table(name: str, array: Array, *axes: Var) -> Value:
        constants.setdefault(name, array.astype(np.float32).reshape(-1))
        return load(DType.FLOAT32, name, (flatten(indices(axes), tuple(map(extent, axes))),))

    def total(axes: tuple[Var, ...], over: tuple[Var, ...], x: Value, y: Value) -> Value:
        name, body = f"{stage.name}w{len(stages)}", call(Op.MUL, x, y)
        stages.append(
            replace(stage, name=name, axes=axes, kind=Reduce(Op.ADD, over), body=body).numbered()
        )
        return load(DType.FLOAT32, name, indices(axes))

    places = dict(
        zip(
            convolution.places,
            (down.index * size + a.index, right.index * size + b.index),
            strict=True,
        )
    )
    inside = expr.product(expr.less(index, extent(place)) for place, index in places.items())
    x = guarded(substitute(convolution.pixel, places), inside)
    x = total((*squares, u, b, *inputs), (a,), x, table(f"spread{size}", spread, u, a))
    x = total((*squares, u, v, *inputs), (b,), x, table(f"spread{size}", spread, v, b))
    filters = convolution.weight.array(constants, (*convolution.taps, *inputs, *outputs))
    filters = np.kron(evaluate, evaluate).astype(np.float32) @ filters.reshape(_TAPS**2, -1)
    y = total(
        (*squares, u, v, *outputs),
        inputs,
        x,
        table(f"{stage.name}w", filters, u, v, *inputs, *outputs),
    )
    y = total((*squares, i, v, *outputs), (u,), y, table(f"gather{size}", gather, i, u))
    axes = (*convolution.batch, down, i, right, j, *outputs)
    y = total(axes, (v,), y, table(f"gather{size}", gather, j, v))
    rows, columns = indices(convolution.positions)
    at: dict[Var, Index] = {
        down: rows // size,
        i: rows % size,
        right: columns // size,
        j: columns % size,
    }
    return [*stages, replace(stage, kind=Map(), body=substitute(y, at))]
