"""Reductions, scans and sorting. No axes, or an empty list of them, means all."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import Op
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import normalization, reductions
from tenfuse.frontends.primitives import cast, elementwise, reduce, scan, where
from tenfuse.frontends.torch.registry import Call, implements, vector


def _axes(x: Tensor, axes: Any) -> Sequence[int]:
    return ([axes] if isinstance(axes, int) else axes or range(x.rank)) if x.rank else []


def _combine(combiner: Op, call: Call, x: Tensor, axes: Any = None, *_: Any) -> Tensor:
    wide = DType.INT64 if call.dtype is DType.BOOL and combiner in (Op.ADD, Op.MUL) else call.dtype
    return reduce(combiner, cast(call.tensor(x), wide), _axes(x, axes))


implements("sum.dim_IntList")(partial(_combine, Op.ADD))
implements("prod.dim_int")(partial(_combine, Op.MUL))
implements("prod.default")(lambda call, x, _: _combine(Op.MUL, call, x))
implements("amax.default", "max.default")(partial(_combine, Op.MAX))
implements("amin.default", "min.default")(partial(_combine, Op.MIN))


@implements("any.default", "any.dim", "any.dims")
def _any(call: Call, x: Tensor, axes: Any = None, *_: Any) -> Tensor:
    return reduce(Op.MAX, cast(x, DType.BOOL), [] if axes == [] else _axes(x, axes))


@implements("mean.dim")
def _mean(call: Call, x: Tensor, axes: Any, *_: Any) -> Tensor:
    return reductions.mean(call.tensor(x), _axes(x, axes))


implements("mean.default")(lambda call, x, _: _mean(call, x, None))


@implements("var.correction")
def _variance(call: Call, x: Tensor, axes: Any, correction: Any, _: bool) -> Tensor:
    axes = _axes(x, axes)
    deviation = normalization.moments(x, axes).deviation
    count = call.factor(call.builder.sizes(expr.product(x.shape[axis] for axis in axes)))
    freedom = elementwise(Op.MAX, count - call.factor(1 if correction is None else correction), 0)
    return reduce(Op.ADD, deviation * deviation, axes) / freedom


@implements("var_mean.correction")
def _variance_and_mean(call: Call, x: Tensor, axes: Any, *settings: Any) -> tuple[Tensor, Tensor]:
    return _variance(call, x, axes, *settings), normalization.moments(x, _axes(x, axes)).mean


@implements("linalg_vector_norm.default")
def _norm(call: Call, x: Tensor, power: Any, axes: Any, *_: Any) -> Tensor:
    x, axes = call.operand(x), _axes(x, axes)
    size = elementwise(Op.ABS, x)
    if abs(power) == float("inf"):
        return reduce(Op.MAX if power > 0 else Op.MIN, size, axes)
    if power > 0:
        return normalization.lp_norm(x, axes, power)
    if power == 0:
        return reduce(Op.ADD, cast(cast(x, DType.BOOL), x.dtype), axes)
    return elementwise(Op.POW, reduce(Op.ADD, elementwise(Op.POW, size, power), axes), 1 / power)


def _position(combiner: Op, call: Call, x: Tensor, axis: int | None, _: bool) -> Tensor:
    x = views.reshape(x, [expr.product(x.shape)]) if axis is None else vector(x)
    return reductions.arg_extreme(combiner, x, axis or 0)


def _extreme(combiner: Op, call: Call, x: Tensor, axis: int, keep: bool) -> tuple[Tensor, Tensor]:
    return reduce(combiner, vector(x), [axis]), _position(combiner, call, x, axis, keep)


implements("argmax.default")(partial(_position, Op.MAX))
implements("argmin.default")(partial(_position, Op.MIN))
implements("max.dim")(partial(_extreme, Op.MAX))
implements("min.dim")(partial(_extreme, Op.MIN))
implements("cumsum.default")(lambda call, x, axis, _: scan(Op.ADD, call.tensor(vector(x)), axis))
implements("cumprod.default")(lambda call, x, axis, _: scan(Op.MUL, call.tensor(vector(x)), axis))


@implements("_softmax.default")
def _softmax(call: Call, x: Tensor, axis: int, _: Any) -> Tensor:
    return normalization.softmax(call.tensor(vector(x)), [axis])


@implements("_safe_softmax.default")
def _safe_softmax(call: Call, x: Tensor, axis: int, _: Any) -> Tensor:
    """Zeros for a row that is all masked."""
    x = call.operand(vector(x))
    blind = elementwise(Op.EQ, reduce(Op.MAX, x, [axis], keepdims=True), x.dtype.lowest)
    result = where(blind, 0.0, plain := normalization.softmax(x, [axis]))
    if views.axis_of(x, axis) == x.rank - 1:
        call.blanked[result.node] = blind, plain
    return result


@implements("_log_softmax.default")
def _log_softmax(call: Call, x: Tensor, axis: int, _: bool) -> Tensor:
    return normalization.log_softmax(call.tensor(vector(x)), [axis])


@implements("topk.default")
def _top_k(call: Call, x: Tensor, count: Any, axis: int, largest: bool, _: bool) -> Any:
    return reductions.top_k(vector(x), count if x.rank else 1, axis, largest=largest)


@implements("sort.default")
def _sort(call: Call, x: Tensor, axis: int, descending: bool) -> Any:
    return _top_k(call, x, vector(x).shape[axis], axis, descending, True)


implements("sort.stable")(lambda call, x, _, axis, descending: _sort(call, x, axis, descending))
