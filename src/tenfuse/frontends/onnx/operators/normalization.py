"""Softmax and the norms."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Op, product
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import normalization as norms
from tenfuse.frontends.onnx.registry import Call, element_type, operator
from tenfuse.frontends.primitives import cast, elementwise

_OVER_AXES: dict[str, Callable[[Tensor, Sequence[int]], Tensor]] = {
    "Softmax": norms.softmax,
    "LogSoftmax": norms.log_softmax,
}


@operator(*_OVER_AXES)
def softmax_of_trailing_axes(x: Tensor, *, call: Call, axis: int = 1) -> Tensor:
    return _OVER_AXES[call.op_type](x, _from(x, axis))


@operator(*_OVER_AXES, since=13)
def softmax(x: Tensor, *, call: Call, axis: int = -1) -> Tensor:
    return _OVER_AXES[call.op_type](x, [axis])


@operator("Hardmax")
def hardmax_of_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = views.axis_of(x, axis)
    rows = views.reshape(x, (*x.shape[:axis], product(x.shape[axis:])))
    return views.reshape(norms.hardmax(rows, -1), x.shape)


@operator("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return norms.hardmax(x, axis)


# ONNX Runtime's optimizer writes the next two into the default domain at any opset. The type that
# computes is float32 or wider, so it is never less exact than `stash_type` asks.
@operator("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    axes, stash = _from(x, axis), element_type(stash_type)
    mean, _, variance = norms.moments(x, axes)
    statistics = cast(mean, stash), cast(norms.inverse_root(variance, epsilon), stash)
    return [norms.layer_norm(x, axes, scale, bias, epsilon), *statistics]


@operator("SimplifiedLayerNormalization")
@operator("RMSNormalization", since=23)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return cast(norms.rms_norm(norms.widen(x), _from(x, axis), scale, epsilon), scale.dtype)


@operator("InstanceNormalization", since=6)
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return norms.instance_norm(x, scale, bias, epsilon)


@operator("GroupNormalization", since=18)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    """Scale and bias are by group in opset 18, and by channel from 21: their size tells which."""
    return norms.group_norm(x, num_groups, scale, bias, epsilon)


@operator("BatchNormalization", since=7)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    call: Call,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Tensor]:
    """Without `spatial`, the statistics have more axes, which is all that inference needs."""
    if not training_mode:
        if any(call.wanted[1:]):
            message = "the statistics of training need training_mode=1, from opset 14 on"
            raise UnsupportedError(call.builder.blame(message))
        return [norms.batch_norm(x, mean, variance, scale, bias, epsilon)]
    axes = [0, *range(2, x.rank)]
    seen = norms.moments(x, axes)
    running = [
        cast(
            cast(old, new.dtype) * momentum + views.reshape(new, old.shape) * (1 - momentum),
            old.dtype,
        )
        for old, new in ((mean, seen.mean), (variance, seen.variance))
    ]
    scale, bias = norms.per_channel(scale, x), norms.per_channel(bias, x)
    return [norms.layer_norm(x, axes, scale, bias, epsilon), *running]


@operator("MeanVarianceNormalization", since=9)
def mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    _, deviation, variance = norms.moments(x, axes or range(x.rank))
    return cast(deviation / (elementwise(Op.SQRT, variance) + epsilon), x.dtype)


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    return norms.lp_normalize(x, axis, p)


@operator("LRN")
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    return norms.local_response_norm(x, size, alpha, beta, bias)


def _from(x: Tensor, axis: int) -> range:
    return range(views.axis_of(x, axis), x.rank)
