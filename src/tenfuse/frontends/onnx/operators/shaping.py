"""Operators that rearrange, cut, join and pad.

Several took their axes or amounts as attributes in older opsets, and take inputs now. Where the
meaning stayed, one function serves both.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, ZERO, Index, Op, Size
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.composites import shaping
from tenfuse.frontends.composites.indexing import pad_from_itself, triangle
from tenfuse.frontends.onnx.registry import Call, operator
from tenfuse.frontends.onnx.values import Value
from tenfuse.frontends.primitives import cast, concat, elementwise, reduce, where


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("Reshape", since=5)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    if known.is_computed(shape):
        return shaping.reshape_inferring(x, _computed_shape(x, shape, bool(allowzero)))
    dims = known.sizes(shape, "the new shape")
    for axis, dim in enumerate(() if allowzero else dims):
        if dim is ZERO:
            dims[axis] = x.shape[views.axis_of(x, axis)]
        elif dim.value is None and axis < x.rank and dim is not x.shape[axis]:
            # A size that turns out to be 0 would stand for the old one.
            harmless = expr.maximum(expr.less(0, dim), expr.less(x.shape[axis], 1))
            message = "a new size of {} stands for the old size of {}, which does not fit"
            x.builder.require(harmless, message, dim, x.shape[axis])
    return shaping.reshape_inferring(x, dims)


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.rank else views.axis_of(x, axis)
    return views.reshape(x, [expr.product(x.shape[:axis]), expr.product(x.shape[axis:])])


@operator("Squeeze")
def squeeze(x: Tensor, over: Tensor | None = None, *, axes: Sequence[int] = ()) -> Tensor:
    axes = axes if over is None else known.integers(over, "the axes")
    if not axes and over is None:
        axes = [axis for axis, dim in enumerate(x.shape) if _is_one(x.builder, dim)]
    return shaping.squeeze(x, axes)


@operator("Unsqueeze")
def unsqueeze(x: Tensor, over: Tensor | None = None, *, axes: Sequence[int] = ()) -> Tensor:
    return shaping.unsqueeze(x, axes if over is None else known.integers(over, "the axes"))


@operator("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] = ()) -> Tensor:
    return views.transpose(x, perm or range(x.rank)[::-1])


@operator("Expand", since=8)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    dims = [views.natural(x.builder, dim) for dim in known.sizes(shape, "the shape", natural=True)]
    assume = not known.is_computed(shape)  # a shape that is data often has 1 for "as it is"
    return views.broadcast_to(x, views.broadcast_shape(x.builder, x.shape, dims, assume=assume))


@operator("Tile", since=6)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    return shaping.tile(x, known.sizes(repeats, "the repeats", natural=True))


@operator("Concat", since=4)
def join(first: Tensor, *rest: Tensor, axis: int) -> Tensor:
    parts = [first, *rest]
    # torch exports an empty cache as a vector of no elements, whatever the others' rank.
    return concat([part for part in parts if part.shape != (ZERO,)] or parts, axis)


@operator("Split", since=2)
def split_axis(
    x: Tensor,
    lengths: Tensor | None = None,
    *,
    call: Call,
    axis: int = 0,
    split: Sequence[Size] = (),
    num_outputs: int | None = None,
) -> list[Tensor]:
    split = split if lengths is None else known.sizes(lengths, "the lengths", natural=True)
    size, count = x.shape[views.axis_of(x, axis)], call.outputs
    if (len(split) or num_outputs or count) != count:
        raise x.builder.error(f"there are {count} outputs for {len(split) or num_outputs} parts")
    if not split and num_outputs:
        most = expr.ceil_divide(size, count)
        split = [*[most] * (count - 1), size - most * (count - 1)]
    return shaping.split(x, axis, split or [size // count] * count)


@operator("Slice")
def slice_by_attributes(
    x: Tensor, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] = ()
) -> Tensor:
    return _sliced(x, starts, ends, axes, ())


@operator("DynamicSlice")
@operator("Slice", since=10)
def slice_by_inputs(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    return _sliced(
        x,
        known.sizes(starts, "the starts"),
        known.sizes(ends, "the ends"),
        () if axes is None else known.integers(axes, "the axes"),
        () if steps is None else known.integers(steps, "the steps"),
    )


@operator("Pad", since=2)
def pad_by_attributes(
    x: Tensor, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0
) -> Tensor:
    return _padded(x, pads, range(x.rank), mode, x.builder.constant(value, x.dtype))


@operator("Pad", since=11)
def pad(
    x: Tensor,
    pads: Tensor,
    fill: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    if fill is None or fill.shape == (ZERO,):
        fill = x.builder.constant(0, x.dtype)
    along = range(x.rank) if axes is None else known.integers(axes, "the axes")
    return _padded(x, known.sizes(pads, "the pads"), along, mode, fill)


@operator("CenterCropPad", since=18)
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    sizes = known.sizes(shape, "the new shape")
    for axis, size in zip(axes or range(x.rank), sizes, strict=True):
        growth = size - x.shape[views.axis_of(x, axis)]
        before = expr.maximum(growth, 0) // 2 - expr.maximum(-growth, 0) // 2
        x = views.pad(x, axis, before, growth - before)
    return x


@operator("Trilu", since=14)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    return triangle(x, 0 if k is None else views.reshape(k, ()), upper=bool(upper))


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = _image(x, blocksize, mode)
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    parts = (*block, depth) if mode == "DCR" else (depth, *block)
    x = views.reshape(x, (batch, *parts, height, width))
    x = views.transpose(x, (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3))
    return views.reshape(x, (batch, depth, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = _image(x, blocksize, mode)
    rows, columns = height // blocksize, width // blocksize
    x = views.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    x = views.transpose(x, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return views.reshape(x, (batch, channels * blocksize**2, rows, columns))


def _computed_shape(x: Tensor, shape: Tensor, allowzero: bool) -> list[Index]:
    """The model itself works out what a 0 or a -1 stands for, so that only sizes are read."""
    builder, given = x.builder, known.some_sizes(shape)
    old = builder.sizes([*x.shape, *[ZERO] * len(given)][: len(given)])
    dims = cast(views.reshape(shape, [len(given)]), DType.INT64)
    dims = dims if allowzero else where(elementwise(Op.EQ, dims, 0), old, dims)
    is_open = elementwise(Op.EQ, dims, -1)
    others = reduce(Op.MUL, where(is_open, 1, dims), [0])
    inferred = elementwise(Op.DIV, expr.product(x.shape), others)
    alone = reduce(Op.ADD, cast(is_open, DType.INT64), [0]) < 2
    read = known.sizes(where(is_open & alone, inferred, dims), "the new shape", natural=True)
    return [
        size if size is not None and (expr.at_most(1, size) or size.value == -1) else other
        for size, other in zip(given, read, strict=True)
    ]


def _is_one(builder: Builder, size: Index) -> bool:
    """A free size is taken not to be. Where it is, the rank changes, so the shape must be fixed."""
    if (test := expr.equal(size, 1)).value is not None:
        return test is ONE
    if builder.general:
        return known.fixed(builder, size, "the rank of the result") == 1
    builder.require(1 - test, "a size of {} would change the rank", size, assumption=True)
    return False


def _image(x: Tensor, blocksize: int, mode: str) -> Sequence[Index]:
    if x.rank != 4 or blocksize < 1 or mode not in ("DCR", "CRD"):
        raise x.builder.error("needs a tensor of rank 4, a positive blocksize, and DCR or CRD")
    return x.shape


def _sliced(
    x: Tensor,
    starts: Sequence[Size],
    ends: Sequence[Size],
    axes: Sequence[int],
    steps: Sequence[int],
) -> Tensor:
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    if not len(starts) == len(ends) == len({views.axis_of(x, a) for a in axes}) == len(steps):
        raise x.builder.error("there must be one start, end and step for each of distinct axes")
    for axis, start, end, step in zip(axes, map(expr.as_index, starts), ends, steps, strict=True):
        if step < 0 and not expr.at_most(-1, start):
            # Going backwards from before the first element, ONNX takes it where Python does not.
            start = expr.maximum(start, expr.minimum(-x.shape[axis], -1))
        x = shaping.slice_range(x, axis, start, end, step)
    return x


def _padded(
    x: Tensor, pads: Sequence[Size], axes: Sequence[int], mode: str, fill: Tensor
) -> Tensor:
    if len(pads) != 2 * len(axes):
        raise x.builder.error(f"{len(axes)} axes need {2 * len(axes)} pads, not {len(pads)}")
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        if mode == "constant":
            x = views.pad(x, axis, before, after, fill)
        else:
            x = pad_from_itself(x, axis, before, after, mode)
    return x
