"""Linear quantization: real = (stored - zero) * scale.

An integer product is a plain contraction of the stored values, widened to int32, so that a back
end can use dot-product instructions. The zero points come out as sums, exact since int32 wraps:

    sum (a - za)(b - zb)  =  sum ab  -  zb * sum a  -  za * sum (b - zb)

Those instructions take a constant, and four channels at a time. Other products are faster in
float32, and so are taken there if they are short enough to be exact.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, Index, Op, product
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.composites.convolution import Slide, convolve_windows, windows
from tenfuse.frontends.composites.matmul import matmul
from tenfuse.frontends.composites.normalization import split_axis, widen
from tenfuse.frontends.composites.resizing import along, repeat
from tenfuse.frontends.primitives import cast, elementwise, reduce, where
from tenfuse.ir.graph import Quantized
from tenfuse.ir.quantized import QuantizedMatrix, split_fields

# So many products of two bytes' differences have an exact sum in float32.
_EXACT_TERMS = 256


def quantize(x: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """Divides in the type of `scale`, rounds halves to even, and saturates."""
    return saturate(cast(x, scale.dtype) / scale, zero, dtype)


def saturate(steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """The integer nearest to `steps` above `zero`, within the range of `dtype`.

    NaN gives the lowest, as in ONNX Runtime: calibrated on a mask of -inf, a scale is infinite.
    """
    if not dtype.is_integer:
        raise steps.builder.error(f"cannot quantize to {dtype.numpy}")
    rounded = elementwise(Op.ROUND, cast(steps, DType.FLOAT64) if dtype.bytes > 2 else widen(steps))
    if zero is not None:
        rounded = rounded + cast(zero, rounded.dtype)
    rounded = where(rounded > dtype.lowest, rounded, dtype.lowest)
    return cast(where(rounded < dtype.highest, rounded, dtype.highest), dtype)


def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """In the type that computes for `scale`."""
    scale = widen(scale)
    if (zero := _unless_zero(zero)) is not None:
        x = _int32(x) - zero
    return cast(x, scale.dtype) * scale


def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """To uint8 over the range of `x` and 0. Returns the values, the scale and the zero point."""
    low = elementwise(Op.MIN, reduce(Op.MIN, widen(x), range(x.rank)), 0.0)
    high = elementwise(Op.MAX, reduce(Op.MAX, widen(x), range(x.rank)), 0.0)
    scale = where(elementwise(Op.EQ, low, high), 1.0, (high - low) / 255.0)
    zero = saturate(-low / scale, None, DType.UINT8)
    return quantize(x, scale, zero, DType.UINT8), scale, zero


def dynamic_matmul(a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None) -> Tensor:
    """Floats times stored values, by quantizing the floats over their own range."""
    stored, scale, zero = quantize_dynamically(a)
    return dequantize(integer_matmul(stored, b, zero, b_zero), scale * widen(b_scale), None)


def spread(values: Tensor, x: Tensor, axis: int, block: int = 0) -> Tensor:
    """Scales or zero points, shaped to broadcast to `x`.

    There is one in all, one for each place along `axis`, or one for each `block` of places.
    """
    if product(values.shape) is ONE:
        return views.reshape(values, ())
    axis = views.axis_of(x, axis)
    if values.rank != (x.rank if block > 0 else 1):
        raise x.builder.error(f"scales or zero points of rank {values.rank} do not suit the input")
    if block > 0:
        values = views.slice_axis(repeat(values, axis, block), axis, 0, x.shape[axis])
        return views.broadcast_to(values, x.shape)
    values = views.conform(values, 0, x.shape[axis], "there are {} channels, but {} values")
    return along(values, axis, x.rank)


def unpack(packed: Tensor, bits: int) -> Tensor:
    """The fields of each uint8 in turn along the last axis, lowest first."""
    if packed.dtype is not DType.UINT8 or bits not in (2, 4, 8) or not packed.rank:
        raise packed.builder.error(f"cannot unpack {bits} bits from {packed.dtype.numpy}")
    if bits == 8:
        return packed
    shifts = cast(packed.builder.iota(8 // bits) * bits, DType.UINT8)
    fields = elementwise(Op.SHR, along(packed, 0, packed.rank + 1), shifts) & (1 << bits) - 1
    return views.reshape(fields, (*packed.shape[:-1], packed.shape[-1] * (8 // bits)))


def packed_matrix(
    stored: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    bits: int,
    block: int,
    depth: int,
    rounds_rows: bool = False,
) -> Tensor | None:
    """The float32 [columns, depth] of constant fields in bytes, if it can stay packed.

    Scales are [columns, blocks]. Zero points of uint8 are fields too.
    """
    arrays = [known.constant(x) for x in (stored, scales, zeros) if x is not None]
    if any(x is None or not x.size for x in arrays) or not _packs(scales, block):
        return None
    fields, factors, *offsets = (x for x in arrays if x is not None)
    if (
        bits not in (2, 4, 8)
        or fields.dtype != np.uint8
        or fields.size * 8 != factors.size * block * bits
    ):
        return None
    if offsets and offsets[0].dtype == np.uint8:
        offsets[0] = split_fields(offsets[0], bits)
    if offsets and offsets[0].shape[1] < factors.shape[1]:
        return None
    middle = offsets[0][:, : factors.shape[1]] if offsets else None
    made = QuantizedMatrix(bits, block, depth, fields.reshape(len(factors), -1), factors, middle)
    places = (
        (x.ctypes.data, x.size, x.dtype, x.flags.c_contiguous) for x in arrays if x is not None
    )
    matrix = stored.builder.quantized.setdefault((bits, block, depth, *places), made)
    return _as_tensor(stored.builder, matrix, rounds_rows)


def pack_matrix(
    x: Tensor, scales: Tensor, zeros: Tensor | None, axis: int, block: int
) -> Tensor | None:
    """Like `dequantize` by blocks along `axis`, for constant bytes, in as few bits as hold them."""
    if x.rank != 2 or x.dtype.bytes != 1 or not x.dtype.is_integer or not _packs(scales, block):
        return None
    order = (1, 0) if views.axis_of(x, axis) == 0 else (0, 1)
    arrays = [known.constant(each) for each in (x, scales, zeros) if each is not None]
    if any(each is None or not each.size or each.ndim != 2 for each in arrays):
        return None
    values, factors, *offsets = (each.transpose(order) for each in arrays if each is not None)
    columns, depth = values.shape
    if any(each.shape != (columns, -(-depth // block)) for each in (factors, *offsets)):
        return None
    least, most = min(int(values.min()), 0), int(values.max())
    bits, shift = next(
        (bits, shift)
        for bits in (2, 4, 8)
        for shift in (0, 1 << bits - 1)
        if least + shift >= 0 and most + shift < 1 << bits
    )
    fields = np.zeros((columns, factors.shape[1] * block), np.uint8)
    fields[:, :depth] = values.view(np.uint8) + np.uint8(shift)
    stored = sum(fields[:, n :: 8 // bits] << np.uint8(n * bits) for n in range(8 // bits))
    middle = (offsets[0] if offsets else np.zeros_like(factors)).astype(np.float32) + shift
    matrix = QuantizedMatrix(bits, block, depth, np.asarray(stored), factors, middle)
    return views.transpose(_as_tensor(x.builder, matrix, False), order)


def _packs(scales: Tensor, block: int) -> bool:
    return block > 0 and block % 16 == 0 and scales.dtype.arithmetic is DType.FLOAT32


def _as_tensor(builder: Builder, matrix: QuantizedMatrix, rounds_rows: bool) -> Tensor:
    shape = len(matrix.stored), matrix.depth
    return builder.add(Quantized(matrix, rounds_rows), (), DType.FLOAT32, shape)


def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    """As NumPy's matmul, in int32. The zero points broadcast as [..., rows, 1] and [columns]."""
    if a.rank == 1 or b.rank == 1:
        rows = a if a.rank > 1 else views.reshape(a, (1, *a.shape))
        total = integer_matmul(rows, b if b.rank > 1 else along(b, 0, 2), a_zero, b_zero)
        kept = (size for size, x in zip(total.shape[-2:], (a, b), strict=True) if x.rank > 1)
        return views.reshape(total, (*total.shape[:-2], *kept))
    are_variables = known.constant(a) is None and known.constant(b) is None
    if are_variables and _is_exact_in_floats(a.shape[-1], a, b, a_zero, b_zero):
        return cast(matmul(_centered(a, a_zero), _centered(b, b_zero)), DType.INT32)
    a, b = _int32(a), _int32(b)
    return _without_zeros(
        matmul(a, b),
        _unless_zero(a_zero),
        _unless_zero(b_zero),
        lambda: reduce(Op.ADD, a, [-1], keepdims=True),
        lambda: reduce(Op.ADD, b, [-2], keepdims=True),
        a.shape[-1],
    )


def integer_convolve(
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None,
    weight_zero: Tensor | None,
    slides: Sequence[Slide],
    groups: int,
) -> Tensor:
    """In int32. `x_zero` is one value, and `weight_zero` one or one for each output channel."""
    if x.rank != weights.rank:
        raise x.builder.error(f"weights of rank {weights.rank} do not suit a rank of {x.rank}")
    x_zero = None if x_zero is None else views.reshape(x_zero, ())
    has_few_channels = x.rank > 1 and (weights.shape[1].value or 4) < 4
    if has_few_channels and _is_exact_in_floats(
        product(weights.shape[1:]), x, weights, x_zero, weight_zero
    ):
        zero = None if weight_zero is None else spread(weight_zero, weights, 0)
        patches = windows(_centered(x, x_zero), slides, 0)
        return cast(convolve_windows(patches, _centered(weights, zero), None, groups), DType.INT32)
    patches, weights = _int32(windows(x, slides, 0 if x_zero is None else x_zero)), _int32(weights)
    total = convolve_windows(patches, weights, None, groups)

    def patch_sums() -> Tensor:
        sums = reduce(Op.ADD, split_axis(patches, 1, groups), [2, *range(-len(slides), 0)])
        return repeat(sums, 1, weights.shape[0] // groups)

    return _without_zeros(
        total,
        _unless_zero(x_zero),
        _unless_zero(None if weight_zero is None else spread(weight_zero, total, 1)),
        patch_sums,
        lambda: along(reduce(Op.ADD, weights, range(1, weights.rank)), 1, total.rank),
        product(weights.shape[1:]),
    )


def _without_zeros(
    total: Tensor,
    a_zero: Tensor | None,
    b_zero: Tensor | None,
    a_sums: Callable[[], Tensor],
    b_sums: Callable[[], Tensor],
    depth: Index,
) -> Tensor:
    shape = total.shape
    if b_zero is not None:
        total = total - views.broadcast_to(b_zero, shape) * a_sums()
    if a_zero is not None:
        centered = b_sums() if b_zero is None else b_sums() - b_zero * depth
        total = total - views.broadcast_to(a_zero, shape) * centered
    return total


def _is_exact_in_floats(terms: Index, *operands: Tensor | None) -> bool:
    is_short = (terms.value or _EXACT_TERMS + 1) <= _EXACT_TERMS
    return is_short and all(x is None or x.dtype.bytes == 1 for x in operands)


def _centered(x: Tensor, zero: Tensor | None) -> Tensor:
    x, zero = _int32(x), _unless_zero(zero)
    return cast(x if zero is None else x - views.broadcast_to(zero, x.shape), DType.FLOAT32)


def _unless_zero(zero: Tensor | None) -> Tensor | None:
    """A zero point in int32, or None if it is known to be 0."""
    if zero is None or ((values := known.value(zero)) is not None and not values.any()):
        return None
    return _int32(zero)


def _int32(x: Tensor) -> Tensor:
    if not x.dtype.is_integer:
        raise x.builder.error(f"quantized values must be integers, not {x.dtype.numpy}")
    return cast(x, DType.INT32)
