"""The primitives that compute, with their type checks. Sums of 16-bit floats run in float32."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import ZERO, Op
from tenfuse.expr.operators import accepts
from tenfuse.frontends import views
from tenfuse.frontends.builder import Operand, Tensor, common_dtype
from tenfuse.frontends.builder import cast as cast
from tenfuse.frontends.builder import elementwise as elementwise
from tenfuse.ir import graph as g

# The most views and selections that an unrounded value is followed through.
_MAX_FOLLOWED = 4


def where(condition: Tensor, then: Operand, otherwise: Operand) -> Tensor:
    """One of the two arms must be a tensor."""
    return elementwise(Op.SELECT, condition, then, otherwise)


def round_unless_multiplied(x: Tensor, dtype: DType) -> Tensor:
    """A cast, but that a contraction of the result reads `x` itself."""
    rounded = cast(x, dtype)
    if rounded is not x:
        x.builder.unrounded[rounded.node] = x
    return rounded


def bitcast(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype is dtype:
        return x
    if x.dtype.bytes != dtype.bytes or DType.BOOL in (x.dtype, dtype):
        raise x.builder.error(f"cannot read the bits of {x.dtype.numpy} as {dtype.numpy}")
    return x.builder.add(g.Cast(keep_bits=True), [x], dtype, x.shape)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first, dtype = parts[0], common_dtype(parts)
    axis = views.axis_of(first, axis)
    if any(part.rank != first.rank for part in parts):
        raise first.builder.error("cannot join tensors of different ranks")
    for other in sorted(set(range(first.rank)) - {axis}):
        message = f"cannot join sizes of {{}} and {{}} on axis {other}"
        parts = [views.conform(part, other, first.shape[other], message) for part in parts]
    parts = [part for part in parts if part.shape[axis] is not ZERO] or [first]
    shape = views.with_dim(first.shape, axis, expr.total(part.shape[axis] for part in parts))
    return parts[0] if len(parts) == 1 else first.builder.add(g.Concat(axis), parts, dtype, shape)


def reduce(combiner: Op, x: Tensor, axes: Sequence[int], *, keepdims: bool = False) -> Tensor:
    """With no axes, nothing is reduced."""
    axes = tuple(sorted({views.axis_of(x, axis) for axis in axes}))
    if not axes:
        return x
    wide = _widened(combiner, x)
    shape = [dim for axis, dim in enumerate(x.shape) if axis not in axes]
    result = cast(x.builder.add(g.Reduce(combiner, axes), [wide], wide.dtype, shape), x.dtype)
    kept = [1 if axis in axes else dim for axis, dim in enumerate(x.shape)]
    return views.reshape(result, kept) if keepdims else result


def scan(combiner: Op, x: Tensor, axis: int, *, reverse: bool = False) -> Tensor:
    wide, primitive = _widened(combiner, x), g.Scan(combiner, views.axis_of(x, axis), reverse)
    return cast(x.builder.add(primitive, [wide], wide.dtype, x.shape), x.dtype)


def contract(
    a: Tensor,
    a_labels: Sequence[Hashable],
    b: Tensor,
    b_labels: Sequence[Hashable],
    labels: Sequence[Hashable],
) -> Tensor:
    """Einsum of two operands, as in `contract(a, "mk", b, "kn", "mn")`.

    No label repeats within an operand, a summed one is in both, and nothing broadcasts.
    """
    dtype = common_dtype([a, b])
    for axis, label in enumerate(b_labels):
        if label in a_labels:
            size = a.shape[list(a_labels).index(label)]
            b = views.conform(b, axis, size, "cannot multiply: sizes of {} and {} must agree")
    dims = dict(zip([*a_labels, *b_labels], a.shape + b.shape, strict=True))
    number = {label: position for position, label in enumerate(dims)}
    left, right, result = (tuple(number[x] for x in xs) for xs in (a_labels, b_labels, labels))
    allows = "bfloat16" if dtype is DType.BFLOAT16 else a.builder.allows
    primitive = g.Contract(left, right, result, allows)
    operands = [_widened(Op.ADD, _unrounded(x, _MAX_FOLLOWED)) for x in (a, b)]
    shape = [dims[label] for label in labels]
    return cast(a.builder.add(primitive, operands, dtype.arithmetic, shape), dtype)


def gather(data: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """data[i0, i1, ...], an index for each axis. `views.positions` passes an axis through."""
    shape = views.broadcast_shape(data.builder, *(index.shape for index in indices))
    return data.builder.add(g.Gather(), [data, *_indices(data, indices, shape)], data.dtype, shape)


def scatter(
    data: Tensor, indices: Sequence[Tensor], updates: Tensor, combiner: Op | None = None
) -> Tensor:
    """A copy of `data` with data[i0, i1, ...] = updates. Indices broadcast to the updates."""
    operands = [data, updates, *_indices(data, indices, updates.shape)]
    dtype = common_dtype([data, updates])
    if combiner and not accepts(combiner, dtype):
        raise data.builder.error(f"{combiner.value} is not defined for {dtype.numpy}")
    return data.builder.add(g.Scatter(combiner), operands, dtype, data.shape)


def argsort(x: Tensor, *, descending: bool = False) -> Tensor:
    """Along the last axis."""
    views.axis_of(x, -1)
    return x.builder.add(g.ArgSort(descending), [x], DType.INT64, x.shape)


def _indices(data: Tensor, indices: Sequence[Tensor], shape: expr.Shape) -> list[Tensor]:
    if len(indices) != data.rank or not all(index.dtype.is_integer for index in indices):
        raise data.builder.error(f"a tensor of rank {data.rank} needs as many integer indices")
    return [views.broadcast_to(cast(index, DType.INT64), shape) for index in indices]


def _unrounded(x: Tensor, depth: int) -> Tensor:
    """`x` from before `round_unless_multiplied`, if it has only been moved or masked since."""
    builder, primitive = x.builder, x.node.primitive
    if x.node in builder.unrounded:
        return builder.unrounded[x.node]
    selects = primitive == g.Elementwise(Op.SELECT)
    if not depth or not (selects or isinstance(primitive, g.Reshape | g.Transpose | g.Broadcast)):
        return x
    operands = [Tensor(builder, node) for node in x.node.operands]
    values = [_unrounded(value, depth - 1) for value in operands[selects:]]
    if all(value.dtype is x.dtype for value in values):
        return x
    wide = x.dtype.arithmetic
    operands[selects:] = (cast(value, wide) for value in values)
    return builder.add(primitive, operands, wide, x.node.shape)


def _widened(combiner: Op, x: Tensor) -> Tensor:
    if not accepts(combiner, x.dtype):
        raise x.builder.error(f"{combiner.value} is not defined for {x.dtype.numpy}")
    return cast(x, x.dtype.arithmetic)
