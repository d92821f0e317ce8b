"""Random draws, which are fresh in each call and in each iteration of a loop."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenfuse.base.dtypes import DType
from tenfuse.expr import Size
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.composites import random
from tenfuse.frontends.composites.normalization import widen
from tenfuse.frontends.onnx.registry import Call, element_type, operator
from tenfuse.frontends.primitives import cast, where


@operator("RandomUniform")
def random_uniform(
    *,
    call: Call,
    shape: Sequence[Size],
    dtype: int = 1,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> Tensor:
    draws = random.uniform(call.builder, _key(call.builder, seed), shape)
    return _scaled(draws, high - low, low, element_type(dtype))


@operator("RandomUniformLike")
def random_uniform_like(
    x: Tensor, *, dtype: int = 0, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Tensor:
    draws = random.uniform(x.builder, _key(x.builder, seed), x.shape)
    return _scaled(draws, high - low, low, element_type(dtype) if dtype else x.dtype)


@operator("RandomNormal")
def random_normal(
    *,
    call: Call,
    shape: Sequence[Size],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    draws = random.normal(call.builder, _key(call.builder, seed), shape)
    return _scaled(draws, scale, mean, element_type(dtype))


@operator("RandomNormalLike")
def random_normal_like(
    x: Tensor, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    draws = random.normal(x.builder, _key(x.builder, seed), x.shape)
    return _scaled(draws, scale, mean, element_type(dtype) if dtype else x.dtype)


@operator("Bernoulli", since=15)
def bernoulli(chances: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    wide = widen(chances)
    draws = cast(random.uniform(wide.builder, _key(wide.builder, seed), wide.shape), wide.dtype)
    return cast(draws < wide, element_type(dtype) if dtype else chances.dtype)


@operator("Multinomial", since=7)
def multinomial(
    logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    draws = random.categorical(_key(logits.builder, seed), logits, sample_size)
    return cast(draws, element_type(dtype))


@operator("Dropout", since=7)
def dropout_for_inference(x: Tensor, *, call: Call, ratio: float = 0.5) -> list[Tensor]:
    ones = x.builder.constant(1, DType.BOOL if call.opset >= 10 else x.dtype)
    return [x, views.broadcast_to(ones, x.shape)]


@operator("Dropout", since=12)
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training: Tensor | None = None,
    *,
    call: Call,
    seed: int | None = None,
) -> list[Tensor]:
    if training is None or ((flag := known.value(training)) is not None and not flag.any()):
        return dropout_for_inference(x, call=call)
    wide = widen(x)
    share = x.builder.constant(0.5) if ratio is None else views.reshape(ratio, ())
    share = where(views.reshape(training, ()), cast(share, wide.dtype), 0.0)
    draws = random.uniform(x.builder, random.fresh_key(x.builder, seed), x.shape)
    kept = cast(draws, wide.dtype) >= share
    return [cast(where(kept, wide / (1.0 - share), 0.0), x.dtype), kept]


def _key(builder: Builder, seed: float | None) -> random.Key:
    bits = None if seed is None else int(np.array(seed, np.float32).view(np.uint32))
    return random.fresh_key(builder, bits)


def _scaled(draws: Tensor, scale: float, shift: float, dtype: DType) -> Tensor:
    if not dtype.is_float:
        raise draws.builder.error(f"draws floating-point numbers, not {dtype.numpy}")
    return cast(cast(draws, dtype.arithmetic) * scale + shift, dtype)
