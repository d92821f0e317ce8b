"""The graph: a closed set of whole-tensor primitives, with dtypes and symbolic shapes.

    %2: f32[n0, 8] = Elementwise(op=add) %0 %1

Nothing is implicit: operands of one primitive have the same type, and broadcasting is a
primitive of its own. `tenfuse.ir.evaluate` gives each its meaning.
"""

from __future__ import annotations

from typing import assert_never

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.records import record
from tenfuse.expr import Index, Op, Shape, Var
from tenfuse.expr.operators import COMBINERS, COMPARISONS, accepts
from tenfuse.ir.quantized import QuantizedMatrix
from tenfuse.ir.signature import Signature, expect


@record
class Input:
    position: int


@record(eq=False)
class Constant:
    array: Array

    def __repr__(self) -> str:
        return f"Constant({self.array.item() if self.array.size == 1 else '...'})"


@record
class Quantized:
    """A constant float32 [columns, depth] that stays packed.

    With `rounds_rows`, a product with it may round its other operand to int8, block by block.
    """

    matrix: QuantizedMatrix
    rounds_rows: bool


@record
class Sizes:
    """An int64 tensor of symbolic sizes, in row-major order."""

    values: tuple[Index, ...]


@record
class Iota:
    """0, 1, 2, ... as an int64 vector."""


@record
class Elementwise:
    op: Op


@record
class Cast:
    keep_bits: bool = False


@record
class Reshape:
    pass


@record
class Transpose:
    order: tuple[int, ...]


@record
class Broadcast:
    """Keeps the rank. Each dim of the operand is the result's or 1, if only at run time."""


@record
class Slice:
    axis: int
    start: Index
    step: int


@record
class Pad:
    """Surrounds the first operand with the second, a scalar. A negative amount crops."""

    axis: int
    before: Index


@record
class Window:
    """result[.., p, .., t] = x[.., p * stride + t * dilation, ..]: the taps are a new last axis."""

    axis: int
    stride: int
    dilation: int


@record
class Concat:
    axis: int


@record(eq=False)
class Overwrite:
    """A state's buffer, with the operand's rows in it from `start` on. It must be a result.

    Its other elements are those that the caller has left in that output.
    """

    axis: int
    start: Index


@record
class Reduce:
    """Drops `axes`."""

    combiner: Op
    axes: tuple[int, ...]


@record
class Scan:
    """Inclusive."""

    combiner: Op
    axis: int
    reverse: bool


@record
class Contract:
    """A two-operand einsum with numbers for letters. A summed label is in both operands.

    `allows` is the `precision` that the program itself permits here.
    """

    left: tuple[int, ...]
    right: tuple[int, ...]
    result: tuple[int, ...]
    allows: str | None = None


@record
class Gather:
    """data[i0, i1, ...] with one int64 operand of the result's shape for each axis of data.

    A negative index counts from the end, and one out of range fails the call.
    """


@record
class Scatter:
    """A copy of data with data[i0, i1, ...] = updates, from operands (data, updates, i0, ...).

    Updates apply in row-major order, through `combiner` if there is one.
    """

    combiner: Op | None


@record
class ArgSort:
    """The int64 positions that sort the last axis. Stable, and NaN is the largest value.

    A back end may ask for the `keys` in that order instead.
    """

    descending: bool
    keys: bool = False


@record(eq=False)
class Control:
    """A branch, a loop or the reading of sizes: see `tenfuse.ir.control`. It has no value."""

    @property
    def defines(self) -> tuple[Var, ...]:
        """The symbols that are known from here on."""
        return ()

    def verify(self, operands: tuple[Node, ...]) -> None:
        raise NotImplementedError(self)


@record
class Result:
    """One of the tensors that its operand, a `Control`, gives."""

    position: int


View = Reshape | Transpose | Broadcast | Slice | Pad | Window
Primitive = (
    Input
    | Constant
    | Quantized
    | Sizes
    | Iota
    | Elementwise
    | Cast
    | View
    | Concat
    | Overwrite
    | Reduce
    | Scan
    | Contract
    | Gather
    | Scatter
    | ArgSort
    | Control
    | Result
)


@record(eq=False)
class Node:
    primitive: Primitive
    operands: tuple[Node, ...]
    dtype: DType
    shape: Shape
    source: int | None


@record
class Graph:
    """`nodes` are in an order of evaluation, and `results` match the signature's outputs."""

    signature: Signature
    nodes: tuple[Node, ...]
    results: tuple[Node, ...]

    def __str__(self) -> str:
        names = {node: f"%{number}" for number, node in enumerate(self.nodes)}
        lines = [
            f"{names[node]}: {node.dtype.value}{list(node.shape)} = {node.primitive} "
            + " ".join(names[operand] for operand in node.operands)
            for node in self.nodes
        ]
        return "\n".join([*lines, "return " + " ".join(names[node] for node in self.results)])

    def verify(self) -> None:
        defined: set[Node] = set()
        for number, node in enumerate(self.nodes):
            expect(defined.issuperset(node.operands), f"%{number} reads a node not yet defined")
            expect(_is_well_typed(node), f"%{number} = {node.primitive} does not fit its operands")
            defined.add(node)
        for port, node in zip(self.signature.outputs, self.results, strict=True):
            expect(node in defined, f"the output {port.name!r} is not defined")
            # A state's port has its own dims, and its node those of its buffer.
            fits = port.shape == node.shape or self.signature.state is not None
            expect(port.dtype is node.dtype and fits, "an output's type is stale")


def needed(nodes: tuple[Node, ...], results: tuple[Node, ...]) -> tuple[Node, ...]:
    """`nodes` without those that no result depends on."""
    live = set(results)
    live.update(x for x in nodes if isinstance(x.primitive, Control) and x.primitive.defines)
    for node in reversed(nodes):
        if node in live:
            live.update(node.operands)
    return tuple(node for node in nodes if node in live)


def _is_well_typed(node: Node) -> bool:
    operands, shape, primitive = node.operands, node.shape, node.primitive
    if isinstance(primitive, Input | Constant | Quantized | Sizes | Iota):
        return not operands
    if isinstance(primitive, Control):
        primitive.verify(operands)
        return True
    first = operands[0]
    same_type = first.dtype is node.dtype

    def same_but(axis: int, other: Shape, own: Shape = shape) -> bool:
        return own[:axis] + own[axis + 1 :] == other[:axis] + other[axis + 1 :]

    def are_indices(indices: tuple[Node, ...], over: Shape) -> bool:
        fit = all(index.shape == over and index.dtype is DType.INT64 for index in indices)
        return fit and len(indices) == len(first.shape)

    match primitive:
        case Elementwise(op):
            dtype = operands[-1].dtype
            return (
                all(operand.shape == shape for operand in operands)
                and all(operand.dtype is dtype for operand in operands[op is Op.SELECT :])
                and accepts(op, dtype)
                and node.dtype is (DType.BOOL if op in COMPARISONS else dtype)
            )
        case Result():
            return isinstance(first.primitive, Control)
        case Cast() | ArgSort():
            return first.shape == shape
        case Reshape():
            return same_type
        case Transpose(order):
            return same_type and tuple(first.shape[axis] for axis in order) == shape
        case Broadcast():
            return same_type and len(first.shape) == len(shape)
        case Slice(axis) | Pad(axis) | Overwrite(axis):
            return same_type and same_but(axis, first.shape)
        case Window(axis):
            return same_type and same_but(axis, first.shape, shape[:-1])
        case Concat(axis):
            return all(x.dtype is node.dtype and same_but(axis, x.shape) for x in operands)
        case Reduce(combiner, axes):
            kept = tuple(dim for axis, dim in enumerate(first.shape) if axis not in axes)
            return same_type and combiner in COMBINERS and kept == shape
        case Scan(combiner):
            return same_type and combiner in COMBINERS and first.shape == shape
        case Contract(left, right, result):
            dims = first.shape + operands[1].shape + shape
            labelled = set(zip(left + right + result, dims, strict=True))
            return same_type and len(labelled) == len({*left, *right})
        case Gather():
            return same_type and are_indices(operands[1:], shape)
        case Scatter():
            return first.shape == shape and are_indices(operands[2:], operands[1].shape)
        case _:
            assert_never(primitive)
