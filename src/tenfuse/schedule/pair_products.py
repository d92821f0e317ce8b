"""Give a third of a matrix product's multiplications to the adders (Winograd's inner product).

    x0*w0 + x1*w1 == (x0 + w1) * (x1 + w0) - x0*x1 - w0*w1

Of three terms, two go so and one as it is: two multiply-adds and two additions, which some cores
issue together. The *cross terms* are summed once for each row and, when compiling, for each column.

A sum of x and w loses the smaller, so each tile first copies its rows, scaled by powers of two to
the size of the balanced weights. Errors are then like those of a plain sum, some 1e-6 of a result's
usual size. A row that one element dominates, or that has no usable size, is summed plainly.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Set
from dataclasses import replace

from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, Index, Op, Var, constant, substitute
from tenfuse.expr.value import Convert, Load, Value, axis, call, const
from tenfuse.ir.stages import Map, Reduce, Stage, Stages, extent, indices
from tenfuse.ir.weights import weight_of
from tenfuse.schedule.balance import Matrix, is_dense
from tenfuse.schedule.region import Region, Task, WeightView

# With less than these, preparing the rows costs about what the pairs save.
_LEAST_DEPTH, _LEAST_WIDTH, _LEAST_ROWS = 192, 128, 24
# The sizes of rows whose fourth powers float32 can sum.
_SMALLEST, _LARGEST = 2.0**-28, 2.0**28
_EXPONENT_BITS = 0x7F800000
# A cache line. Without it, the rows of a register tile can all fall into one set of the cache.
_GAP = 16


def may_pair(stage: Stage, program: Stages) -> bool:
    """Whether the stage multiplies many rows by a large, dense matrix of float32."""
    weight = weight_of(stage, program)
    if not weight or weight.load not in stage.factors or stage.dtype is not DType.FLOAT32:
        return False
    x = stage.factors[stage.factors[0] is weight.load]
    columns = [axis for axis in stage.axes if axis in weight.strides]
    if not weight.strides.keys() >= set(stage.inner_axes) or not x.variables.isdisjoint(columns):
        return False
    runs = (
        tuple((extent(axis).value or 0, weight.strides[axis]) for axis in axes)
        for axes in (stage.inner_axes, columns)
    )
    matrix = Matrix(weight.offset, *runs)
    depth, width = matrix.shape
    if depth < _LEAST_DEPTH or width < _LEAST_WIDTH:
        return False
    if program.iterations(stage) < _LEAST_ROWS * depth * width:
        return False
    weights = matrix.array(program.constants[weight.load.buffer])
    # Plain sums of whole numbers are exact, and those who count in floats rely on that.
    return is_dense(weights) and bool((weights[0] % 1).any())


def pair_products(region: Region, dense: Set[str], lengths: Mapping[Var, int]) -> Region:
    """`dense` names the weights that may be balanced."""
    tasks, weights, whole = list[Task](), dict(region.weights), set(region.whole)
    for task in region.tasks:
        x, w = (*task.factors, None, None)[:2]
        if isinstance(x, Load) and x.buffer in dense:
            x, w = w, x
        if isinstance(w, Load) and w.buffer in dense and x and _suits(task, x, w, lengths):
            paired = _Pairing(task, w, weights).tasks(x)
            tasks += paired
            whole.update(inner for each in paired for inner in each.inner)
        else:
            tasks.append(task)
    if len(tasks) == len(region.tasks):
        return region
    constants = region.constants | weights.keys()
    return Region(tuple(tasks), region.shared, frozenset(whole), weights, constants)


def _suits(task: Task, x: Value, w: Load, lengths: Mapping[Var, int]) -> bool:
    common = x.variables & w.variables & {*task.axes, *task.inner}
    rows = [axis for axis in task.axes if axis in x.variables]
    return (
        len(task.inner) == 1
        and common == set(task.inner)
        and set(task.axes) <= x.variables | w.variables
        and math.prod(lengths[axis] for axis in rows) >= _LEAST_ROWS
    )


class _Pairing:
    """Replaces the task's weight in `weights` with the parts of its balanced form."""

    def __init__(self, task: Task, w: Load, weights: dict[str, WeightView]) -> None:
        self.task, self.weights, self.name = task, weights, w.buffer
        self.view, (self.k,) = weights.pop(w.buffer), task.inner
        self.rows = tuple(x for x in task.axes if x not in w.variables)
        self.columns = tuple(x for x in task.axes if x in w.variables)
        across = tuple(run for x in self.columns for run in self.view.axes[x])
        self.matrix = Matrix(self.view.offset, self.view.axes[self.k], across)
        self.depth, self.width = self.matrix.shape
        self.made: list[Task] = []

    def tasks(self, x: Value) -> list[Task]:
        k, depth, third = self.k, self.depth, self.depth // 3
        y = call(Op.MUL, x, self._weight("inputs", depth + 2, (k,)))
        square = call(Op.MUL, y, y)
        fourths = self._sum("fourths", call(Op.MUL, square, square), k)
        norm = self._add("norm", self.rows, call(Op.SQRT, call(Op.SQRT, fourths)))
        # For normal draws the norm is their deviation times the fourth root of 3 * depth.
        size = call(Op.MUL, norm, _float(math.sqrt(2) / (3 * depth) ** 0.25))
        within = call(Op.MIN, call(Op.MAX, size, _float(_SMALLEST)), _float(_LARGEST))
        unit = self._add("unit", self.rows, _power_of_two(within))
        scale = self._add("scale", self.rows, call(Op.DIV, _float(1), unit))
        scaled = self._add("scaled", (*self.rows, k), call(Op.MUL, y, scale), gap=_GAP)
        mass = self._sum("mass", call(Op.ABS, scaled), k)
        is_zero = call(Op.EQ, mass, _float(0))
        back = self._add("back", self.rows, call(Op.SELECT, is_zero, _float(0), unit))

        def at(position: Index) -> Value:
            return substitute(scaled, {k: position})

        pair = axis(f"{self.task.name}_pair", third)
        cross = self._sum("cross", call(Op.MUL, at(pair.index), at(pair.index + third)), pair)
        spread = call(Op.LT, call(Op.MUL, call(Op.MUL, norm, scale), _float(2)), mass)
        usable = call(Op.OR, is_zero, call(Op.AND, spread, call(Op.EQ, size, within)))
        cross = self._add("usable", self.rows, call(Op.SELECT, usable, cross, _float(math.nan)))

        step = axis(f"{self.task.name}_step", 3 * third)
        term = at(step.index // 3 + step.index % 3 * third)
        term = call(Op.MUL, term, self._weight("balanced", 0, (step, *self.columns)))
        crosses = cross, self._weight("cross", depth + 1, self.columns)
        kind, name = Reduce(Op.ADD, (step,)), f"{self.task.name}_paired"
        self.made.append(Task(name, self.task.axes, kind, term, None, (step,), crosses=crosses))
        total: Value = self.made[-1].own
        for row in range(3 * third, depth):
            weight = self._weight(f"row{row}", row, self.columns)
            total = call(Op.FMA, at(constant(row)), weight, total)
        total = call(Op.MUL, total, self._weight("outputs", depth, self.columns))
        result = call(Op.FMA, total, back, _float(0))  # a row of zeros gives 0, not -0
        return [*self.made, replace(self.task, kind=Map(), body=result, inner=())]

    def _add(self, part: str, axes: tuple[Var, ...], body: Value, gap: int = 0) -> Load:
        self.made.append(Task(f"{self.task.name}_{part}", axes, Map(), body, gap=gap))
        return self.made[-1].own

    def _sum(self, part: str, term: Value, over: Var) -> Load:
        kind = Reduce(Op.ADD, (over,))
        self.made.append(Task(f"{self.task.name}_{part}", self.rows, kind, term, None, (over,)))
        return self.made[-1].own

    def _weight(self, part: str, row: int, axes: tuple[Var, ...]) -> Load:
        """What lies row-major in the result of `balance`, from that row on."""
        lengths, name = [extent(x).value or 0 for x in axes], f"{self.name}_{part}"
        runs = {x: ((lengths[n], math.prod(lengths[n + 1 :])),) for n, x in enumerate(axes)}
        self.weights[name] = replace(
            self.view, offset=row * self.width, axes=runs, balanced=self.matrix
        )
        return Load(DType.FLOAT32, name, indices(axes), ONE)


def _float(number: float) -> Value:
    return const(number, DType.FLOAT32)


def _power_of_two(positive: Value) -> Value:
    """The nearest one that is no larger."""
    bits = call(Op.AND, Convert(DType.INT32, positive, True), const(_EXPONENT_BITS, DType.INT32))
    return Convert(DType.FLOAT32, bits, True)
