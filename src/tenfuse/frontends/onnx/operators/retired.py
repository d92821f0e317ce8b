"""Experimental operators that ONNX dropped. Converters of the time of opsets 7 to 9 wrote them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.activations import softplus
from tenfuse.frontends.composites.normalization import per_channel
from tenfuse.frontends.composites.recurrent import tanh
from tenfuse.frontends.onnx.registry import operator


@operator("Affine")
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


@operator("Scale")
def scale_by(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@operator("ImageScaler")
def image_scaler(x: Tensor, *, bias: Sequence[float] = (), scale: float = 1.0) -> Tensor:
    y = x * scale
    return y + per_channel(x.builder.constant(np.array(bias), x.dtype), x) if bias else y


@operator("ScaledTanh")
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return tanh(x * beta) * alpha


@operator("ParametricSoftplus")
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return softplus(x * beta) * alpha


@operator("Crop")
def crop(x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    """`scale` is a height and a width to keep, in place of the bottom and right borders."""
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return views.slice_axis(views.slice_axis(x, 2, top, height), 3, left, width)
