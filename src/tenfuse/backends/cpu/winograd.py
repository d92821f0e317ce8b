"""Trade most multiplications of a sum over 3 x 3 windows for small fixed transforms (Winograd).

    y = A' [(G w G') * (B' x B)] A     for each square of m x m results, with m of 2 or 4

The product in the middle sums over the channels, with (m + 2)^2 terms in the place of 9 m^2. Each
transform is two maps, which choose a formula by position. Results differ from the plain sum's by
some 1e-6 of the largest, and an infinity or NaN spreads over its squares. Runs once layouts are
chosen.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import product as pairs

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from tenfuse import expr
from tenfuse.base.dtypes import Array, DType
from tenfuse.base.records import record
from tenfuse.expr import Index, Op, Var, substitute
from tenfuse.expr.value import Load, Value, axis, call, const, guarded, load, where
from tenfuse.ir.stages import Derived, Map, Reduce, Stage, Stages, extent, flatten, indices
from tenfuse.ir.weights import Weight, weight_of
from tenfuse.system.files import release_pages

# Ends the name of the constant that holds transformed filters.
TRANSFORMED = "_transformed"
_TAPS = 3
# Where the polynomials are evaluated, beside infinity. Points near 1 in size keep the error low.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
# Fetching a weight takes as long as this many multiplications with it.
_FETCH = 14
# So do making one result of a transform, and passing one to or from the product.
_RESULT, _PASSING = 2.5, 8
_WORTHWHILE = 1.25


@record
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


def winograd(program: Stages, direct_cost: Callable[[Stage], float] = lambda _: 1) -> Stages:
    """`direct_cost` is the time of a multiplication in a plain sum, over a transformed one's."""
    stages, constants = list[Stage](), dict(program.constants)
    for stage in program.stages:
        found = _convolution(stage, program)
        size = found and _best_size(found, program, direct_cost(stage))
        if found and size and not _has_whole_weights(found, program):
            stages += _transformed(found, size, constants)
        else:
            stages.append(stage)
    return replace(program, stages=tuple(stages), constants=constants).pruned()


def _convolution(stage: Stage, program: Stages) -> _Convolution | None:
    weight = weight_of(stage, program)
    if weight and weight.quantized:
        return None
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


def _has_whole_weights(convolution: _Convolution, program: Stages) -> bool:
    """Then plain sums of whole numbers are exact, and those who count in floats rely on that."""
    filters = convolution.weight.array(program.constants, tuple(convolution.weight.strides))
    return all(np.array_equal(part, np.round(part)) for part in filters)


def _best_size(convolution: _Convolution, program: Stages, direct_cost: float) -> int | None:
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
                * min(outputs, 2 * count(convolution.outputs))  # or positions fill the lanes
                * direct_cost
                / _WORTHWHILE
            )
        transforms = 2 * side**2 * inputs + size * (side + size) * outputs
        products = (max(squares, _FETCH) + _FETCH / 3) * side**2 * inputs * outputs
        return products + squares * (transforms * _RESULT + side**2 * (inputs + outputs) * _PASSING)

    best = min((1, *_POINTS), key=cost)
    return best if best > 1 else None


def _matrices(size: int) -> tuple[Array, Array, Array]:
    """A', G and B', by Toom-Cook: evaluate at the points, multiply, and interpolate."""
    points = _POINTS[size]

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    # Lagrange's polynomials, whose divisors go to the filter. So the other two are exact.
    others = [[q for q in points if q != p] for p in points]
    divisors = [math.prod(p - q for q in rest) for p, rest in zip(points, others, strict=True)]
    spread = np.vstack([*(np.append(polyfromroots(x), 0) for x in others), polyfromroots(points)])
    return powers(size).T, powers(_TAPS) / np.array([*divisors, 1])[:, None], spread


def _times(matrix: Array, row: Var, x: Value, column: Var, groups: list[list[int]]) -> Value:
    """The sum over `column` of matrix[row, column] * x, as one formula for each row.

    Each group of columns is summed first, scaled to end in 1. Rows then have such sums in common.
    """

    def weighted(terms: list[tuple[float, Value]]) -> Value:
        (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
        total = total if factor == 1 else call(Op.MUL, total, const(factor, x.dtype))
        for factor, value in rest:
            if abs(factor) == 1:
                total = call(Op.ADD if factor > 0 else Op.SUB, total, value)
            else:
                total = call(Op.FMA, value, const(factor, x.dtype), total)
        return total

    def formula(factors: Array) -> Value:
        sums = []
        for used in filter(None, ([n for n in group if factors[n]] for group in groups)):
            last = factors[used[-1]]
            terms = [(factors[n] / last, substitute(x, {column: expr.constant(n)})) for n in used]
            sums.append((last, weighted(terms)))
        return weighted(sums)

    result = formula(matrix[0])
    for number, factors in enumerate(matrix[1:]):
        result = where(expr.less(number, row.index), formula(factors), result)
    return result


def _transformed(
    convolution: _Convolution, size: int, constants: dict[str, Array | Derived]
) -> list[Stage]:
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

    side = len(spread)
    parities = [list(range(start, side, 2)) for start in (0, 1)]
    opposites = [[0], *([n, n + 1] for n in range(1, side - 1, 2)), [side - 1]]

    def add(axes: tuple[Var, ...], body: Value, over: tuple[Var, ...] = ()) -> Value:
        name, kind = f"{stage.name}w{len(stages)}", Reduce(Op.ADD, over) if over else Map()
        stages.append(replace(stage, name=name, axes=axes, kind=kind, body=body).numbered())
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
    x = add((*squares, u, b, *inputs), _times(spread, u, x, a, parities))
    x = add((*squares, u, v, *inputs), _times(spread, v, x, b, parities))
    filters = convolution.weight.array(constants, (*convolution.taps, *inputs, *outputs))
    transform, order = np.kron(evaluate, evaluate).astype(np.float32), (u, v, *inputs, *outputs)

    def transformed_filters() -> Array:
        taps = filters.reshape(_TAPS**2, -1)
        release_pages(filters)
        return (transform @ taps).reshape(-1)

    constants[stage.name + TRANSFORMED] = Derived(
        filters.nbytes // _TAPS**2 * side**2, transformed_filters
    )
    w = load(
        DType.FLOAT32,
        stage.name + TRANSFORMED,
        (flatten(indices(order), tuple(map(extent, order))),),
    )
    y = add((*squares, u, v, *outputs), call(Op.MUL, x, w), inputs)
    y = add((*squares, i, v, *outputs), _times(gather, i, y, u, opposites))
    y = add((*convolution.batch, down, i, right, j, *outputs), _times(gather, j, y, v, opposites))
    rows, columns = indices(convolution.positions)
    at: dict[Var, Index] = {
        down: rows // size,
        i: rows % size,
        right: columns // size,
        j: columns % size,
    }
    return [*stages, replace(stage, kind=Map(), body=substitute(y, at))]
