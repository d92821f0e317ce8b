"""The meaning of each graph primitive, in NumPy. It folds constants and is the tests' reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, assert_never

import numpy as np

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.errors import InputError
from tenfuse.expr import ONE, Var, operators
from tenfuse.ir import control
from tenfuse.ir import graph as g
from tenfuse.ir.signature import Check


def evaluate(graph: g.Graph, feeds: Mapping[str, Array], key: int = 0) -> dict[str, Array]:
    signature = graph.signature
    sizes = signature.bind({name: array.shape for name, array in feeds.items()})
    given = {x.var: sizes[x.var] for x in signature.symbols if not x.computed}
    inputs = [*(feeds.get(port.name) for port in signature.fed), np.array(key, np.uint64)]
    results = _evaluate_graph(graph, inputs, given)
    return {port.name: x for port, x in zip(signature.outputs, results, strict=True)}


def _evaluate_graph(graph: g.Graph, inputs: Sequence[Any], outer: Mapping[Var, int]) -> list[Array]:
    sizes, values = dict(outer), dict[g.Node, Any]()
    pending = _run_checks(graph.signature.checks, sizes)
    for node in graph.nodes:
        operands = [values[x] for x in node.operands]
        if isinstance(node.primitive, g.Input):
            values[node] = inputs[node.primitive.position]
        elif isinstance(node.primitive, g.Result):
            values[node] = operands[0][node.primitive.position]
        elif isinstance(node.primitive, g.Control):
            values[node] = _evaluate_control(node.primitive, operands, sizes)
            pending = _run_checks(pending, sizes)
        else:
            values[node] = evaluate_node(node, operands, sizes)
    return [values[node] for node in graph.results]


def _run_checks(checks: Sequence[Check], sizes: Mapping[Var, int]) -> list[Check]:
    """Returns those that must wait for a size."""
    pending = []
    for check in checks:
        if any(not size.variables <= sizes.keys() for size in (check.test, *check.details)):
            pending.append(check)
        elif check.test is not ONE and not check.test.evaluate(sizes):
            details = {n: str(detail.evaluate(sizes)) for n, detail in enumerate(check.details)}
            raise InputError(check.message.translate(details))
    return pending


def _evaluate_control(step: g.Control, operands: list[Array], sizes: dict[Var, int]) -> list[Array]:
    """Adds to `sizes` the symbols that it defines."""

    def measured(axes: Sequence[control.Axis], arrays: Sequence[Array]) -> dict[Var, int]:
        return {x.symbol: arrays[x.position].shape[x.axis] for x in axes}

    if isinstance(step, control.ReadSizes):
        numbers = operands[0].clip(0, control.LARGEST_SIZE).ravel().tolist()
        sizes.update(zip(step.symbols, numbers, strict=True))
        return []
    if isinstance(step, control.Branch):
        arm = int(not (operands[0] if step.test is None else step.test.evaluate(sizes)))
        results = _evaluate_graph(step.arms[arm], operands[step.operands_of(arm)], sizes)
        sizes.update(measured(step.open_axes, results))
        return results
    assert isinstance(step, control.Loop)
    carried, rest = operands[: step.carried], operands[step.carried :]
    given: list[list[Array]] = [[] for _ in step.given]
    for i in range(step.count.evaluate(sizes)):
        if step.conditional and not carried[0]:
            break
        rows = [x[~i if back else i, ...] for x, back in zip(rest, step.taken, strict=False)]
        own = sizes | {step.iteration: i} | measured(step.varying, carried)
        results = _evaluate_graph(step.body, [*carried, *rows, *rest[len(rows) :]], own)
        carried = results[: step.carried]
        for column, row in zip(given, results[step.carried :], strict=True):
            column.append(row)
    sizes.update(measured(step.open_axes, carried))
    stacked = [
        np.array(column[:: -1 if back else 1], node.dtype.numpy).reshape(
            len(column), *(max(dim.evaluate(sizes), 0) for dim in node.shape)
        )
        for column, back, node in zip(
            given, step.given, step.body.results[step.carried :], strict=True
        )
    ]
    return carried + stacked


def evaluate_node(node: g.Node, operands: Sequence[Array], sizes: Mapping[Var, int]) -> Array:
    """Views stay views, and what only repeats along an axis is computed once."""
    try:
        with np.errstate(all="ignore"):
            return np.asarray(_evaluate(node, operands, sizes))
    except IndexError as error:
        raise InputError(f"an index is out of range: {error}") from error


def compact(array: Array) -> Array:
    """The array with every axis along which it only repeats cut to one element."""
    return array[(..., *(slice(None if stride else 1) for stride in array.strides))]


def _evaluate(node: g.Node, operands: Sequence[Array], sizes: Mapping[Var, int]) -> Any:
    shape = tuple(dim.evaluate(sizes) for dim in node.shape)
    dtype = node.dtype.numpy
    x = operands[0] if operands else np.empty(())
    match node.primitive:
        case g.Input() | g.Control() | g.Result() | g.Overwrite():
            raise AssertionError("the node has no value of its own")
        case g.Constant(array):
            return array
        case g.Quantized(matrix):
            return matrix.dequantized()
        case g.Sizes(values):
            return np.array([value.evaluate(sizes) for value in values], dtype).reshape(shape)
        case g.Iota():
            return np.arange(shape[0], dtype=dtype)
        case g.Elementwise(op):
            return np.broadcast_to(operators.apply(op, *map(compact, operands)), shape)
        case g.Cast(keep_bits):
            cast = x.view(dtype) if keep_bits else operators.convert(compact(x), node.dtype)
            return np.broadcast_to(cast, shape)
        case g.Reshape():
            return x.reshape(shape)
        case g.Transpose(order):
            return x.transpose(order)
        case g.Broadcast():
            return np.broadcast_to(x, shape)
        case g.Slice(axis, start, step):
            skipped = (slice(None),) * axis
            rest = x[(*skipped, slice(start.evaluate(sizes), None, step))]
            return rest[(*skipped, slice(shape[axis]))]
        case g.Pad(axis, before):
            result = np.full(shape, operands[1], x.dtype)
            places = np.arange(x.shape[axis]) + before.evaluate(sizes)
            kept = (places >= 0) & (places < shape[axis])
            np.moveaxis(result, axis, 0)[places[kept]] = np.moveaxis(x, axis, 0)[kept]
            return result
        case g.Window(axis, stride, dilation):
            places = np.arange(shape[axis])[:, None] * stride + np.arange(shape[-1]) * dilation
            return np.moveaxis(np.take(x, places, axis), axis + 1, -1)
        case g.Concat(axis):
            return np.concatenate(operands, axis)
        case g.Reduce(combiner, axes):
            empty = operators.identity(combiner, node.dtype)
            ufunc: Any = operators.function_of(combiner)
            return ufunc.reduce(x, axes, _accumulator(node.dtype), initial=empty).astype(dtype)
        case g.Scan(combiner, axis, reverse):
            ufunc = operators.function_of(combiner)
            flipped = (axis,) if reverse else ()
            scanned = ufunc.accumulate(np.flip(x, flipped), axis, _accumulator(node.dtype))
            return np.flip(scanned, flipped).astype(dtype)
        case g.Contract(left, right, labels):
            a, b = (operand.astype(_accumulator(node.dtype)) for operand in operands)
            return np.einsum(a, left, b, right, labels, optimize=True).astype(dtype)
        case g.Gather():
            if 0 in shape:
                return np.empty(shape, x.dtype)
            return np.broadcast_to(x[tuple(map(compact, operands[1:]))], shape)
        case g.Scatter(combiner):
            result = x.copy()
            if combiner is None:
                result[tuple(operands[2:])] = operands[1]
            else:
                ufunc = operators.function_of(combiner)
                ufunc.at(result, tuple(operands[2:]), operands[1])
            return result
        case g.ArgSort(keys=True):
            return np.sort(x, kind="stable")
        case g.ArgSort(descending):
            x = x.astype(DType.of(x.dtype).arithmetic.numpy)
            if not descending:
                return np.argsort(x, kind="stable")
            return shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        case _:
            assert_never(node.primitive)


def _accumulator(dtype: DType) -> np.dtype[Any]:
    """Floats add up in float64, so that the reference is the more exact side of a comparison."""
    return (DType.FLOAT64 if dtype.is_float else dtype).numpy
