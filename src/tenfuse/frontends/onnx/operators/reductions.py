"""Reductions, running sums and products, and rankings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tenfuse.expr import Op
from tenfuse.frontends import known
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import reductions
from tenfuse.frontends.onnx.registry import Call, operator
from tenfuse.frontends.primitives import cast, elementwise, reduce


def _summing(before: Callable[[Tensor], Tensor], after: Op | None) -> Callable[..., Tensor]:
    def function(x: Tensor, axes: Sequence[int], *, keepdims: bool) -> Tensor:
        wide = reductions.as_float(x) if after or x.dtype.is_float else x
        total = reduce(Op.ADD, before(wide), axes, keepdims=keepdims)
        return cast(elementwise(after, total) if after else total, x.dtype)

    return function


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceSum": partial(reduce, Op.ADD),
    "ReduceProd": partial(reduce, Op.MUL),
    "ReduceMax": partial(reduce, Op.MAX),
    "ReduceMin": partial(reduce, Op.MIN),
    "ReduceMean": reductions.mean,
    "ReduceLogSumExp": reductions.log_sum_exp,
    "ReduceL1": _summing(partial(elementwise, Op.ABS), None),
    "ReduceL2": _summing(lambda x: x * x, Op.SQRT),
    "ReduceSumSquare": _summing(lambda x: x * x, None),
    "ReduceLogSum": _summing(lambda x: x, Op.LOG),
}


@operator(*_REDUCTIONS)
def reduce_over(
    x: Tensor,
    over: Tensor | None = None,
    *,
    call: Call,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    """The axes moved from an attribute to an input, in opset 13 for sums and 18 for the rest."""
    axes = axes if over is None else known.integers(over, "the axes")
    if not axes and not noop_with_empty_axes:
        axes = range(x.rank)
    return _REDUCTIONS[call.op_type](x, axes, keepdims=bool(keepdims))


@operator("ArgMax", "ArgMin")
def arg_extreme(
    x: Tensor, *, call: Call, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    combiner, last = Op.MAX if call.op_type == "ArgMax" else Op.MIN, bool(select_last_index)
    return reductions.arg_extreme(combiner, x, axis, keepdims=bool(keepdims), last=last)


@operator("CumSum", since=11)
@operator("CumProd", since=26)
def cumulate(
    x: Tensor, axis: Tensor, *, call: Call, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    combiner, along = (
        Op.ADD if call.op_type == "CumSum" else Op.MUL,
        known.integer(axis, "the axis"),
    )
    return reductions.cumulate(combiner, x, along, exclusive=bool(exclusive), reverse=bool(reverse))


@operator("LogCumSumExp", since=29)
def log_cumulative_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    return reductions.log_cumulative_sum_exp(x, axis)


@operator("TopK")
def top_k_by_attribute(x: Tensor, *, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    return reductions.top_k(x, k, axis)


@operator("TopK", since=10)
def top_k(
    x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    return reductions.top_k(x, known.size(k, "k", natural=True), axis, largest=bool(largest))
