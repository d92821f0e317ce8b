"""The operators of `ai.onnx.ml` that prepare features: scalers, imputers and encoders."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenfuse import expr
from tenfuse.base.dtypes import Array, DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Op
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.arithmetic import is_nan
from tenfuse.frontends.composites.indexing import take
from tenfuse.frontends.composites.shaping import unsqueeze
from tenfuse.frontends.onnx.ml_scores import ML, ONLY_LABELS, as_rows
from tenfuse.frontends.onnx.registry import operator
from tenfuse.frontends.primitives import cast, concat, elementwise, gather, reduce, where

_LISTS = {"int64s": np.int64, "floats": np.float32, "tensor": None}


@operator("Scaler", domain=ML)
def scaler(x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    x = x if x.dtype is DType.FLOAT64 else cast(x, DType.FLOAT32)
    return cast((x - _per_feature(x, offset)) * _per_feature(x, scale), DType.FLOAT32)


@operator("Normalizer", domain=ML)
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    """A row whose norm is 0 stays as it is."""
    x = x if x.dtype is DType.FLOAT64 else cast(x, DType.FLOAT32)
    match norm:
        case "MAX":
            size = reduce(Op.MAX, x, [-1], keepdims=True)
        case "L1":
            size = reduce(Op.ADD, elementwise(Op.ABS, x), [-1], keepdims=True)
        case "L2":
            size = elementwise(Op.SQRT, reduce(Op.ADD, x * x, [-1], keepdims=True))
        case _:
            raise x.builder.error(f"there is no norm {norm!r}")
    return cast(x / where(elementwise(Op.EQ, size, 0), 1, size), DType.FLOAT32)


@operator("Binarizer", domain=ML)
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return cast((x if x.dtype.is_float else cast(x, DType.FLOAT64)) > threshold, x.dtype)


@operator("Imputer", domain=ML)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64
    missing = is_nan(x) if np.isnan(replaced) else elementwise(Op.EQ, x, replaced)
    return where(missing, _per_feature(x, imputed_value_floats or imputed_value_int64s), x)


@operator("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    """Of a vector it makes one row."""
    flat = views.reshape(indices, [expr.product(indices.shape)])
    return take(as_rows(x) if x.rank < 2 else x, flat, -1)


@operator("FeatureVectorizer", domain=ML)
def feature_vectorizer(*parts: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    """Each part is cut, or filled with zeros, to its stated width."""
    columns = []
    for part, width in zip(parts, inputdimensions, strict=True):
        x = as_rows(part) if part.rank < 2 else part
        x = views.reshape(cast(x, DType.FLOAT32), (x.shape[0], expr.product(x.shape[1:])))
        x = views.slice_axis(x, 1, 0, expr.minimum(x.shape[1], width))
        columns.append(views.pad(x, 1, 0, width - x.shape[1]))
    return concat(columns, 1)


@operator("OneHotEncoder", domain=ML)
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Tensor:
    if cats_strings:
        raise UnsupportedError(ONLY_LABELS)
    categories = x.builder.constant(np.array(cats_int64s, np.int64))
    hot = elementwise(Op.EQ, unsqueeze(cast(x, DType.INT64), [-1]), categories)
    hot = hot & ~is_nan(unsqueeze(x, [-1])) if x.dtype.is_float else hot
    if not zeros:
        # An unknown category must fail the call, as a position past the last one does.
        count = len(cats_int64s)
        places = where(hot, views.positions(x.builder, hot.shape, x.rank), count)
        found = gather(categories, [reduce(Op.MIN, places, [-1], keepdims=True)])
        hot = elementwise(Op.EQ, found, categories)
    return cast(hot, DType.FLOAT32)


@operator("LabelEncoder", domain=ML, since=2)
def label_encoder(x: Tensor, **given: Any) -> Tensor:
    """By bisection. NaN is a key like any other, and of equal keys the last one holds."""
    known = {f"{side}_{kind}" for side in ("keys", "values") for kind in _LISTS}
    known |= {"default_int64", "default_float", "default_tensor", "default_string"}
    if unknown := given.keys() - known:
        is_text = any(name.endswith("_strings") for name in unknown)
        raise UnsupportedError(ONLY_LABELS if is_text else f"it has the attribute {min(unknown)!r}")
    keys, values = _listed(given, "keys").astype(x.dtype.numpy), _listed(given, "values")
    if len(keys) != len(values):
        raise x.builder.error(f"it has {len(keys)} keys for {len(values)} values")
    is_float = values.dtype.kind == "f"
    default = given.get("default_float", -0.0) if is_float else given.get("default_int64", -1)
    default = np.array(given.get("default_tensor", default), values.dtype).reshape(())
    keys, last = np.unique(keys[::-1], return_index=True)  # NaN ends up last, once
    constant, values = x.builder.constant, values[::-1][last]
    result = views.broadcast_to(constant(default), x.shape)
    if np.isnan(keys[-1]):
        result, keys = where(is_nan(x), constant(values[-1]), result), keys[:-1]
    if not (count := len(keys)):
        return result
    table, low = constant(keys), views.broadcast_to(constant(0, DType.UINT32), x.shape)
    while half := count // 2:
        low, count = where(gather(table, [low + half]) <= x, low + half, low), count - half
    is_key = elementwise(Op.EQ, gather(table, [low]), x)
    return where(is_key, gather(constant(values), [low]), result)


def _listed(given: Mapping[str, Any], side: str) -> Array:
    (kind,) = (kind for kind in _LISTS if f"{side}_{kind}" in given)
    array = np.array(given[f"{side}_{kind}"], _LISTS[kind]).reshape(-1)
    if array.dtype.kind in "OSU":
        raise UnsupportedError(ONLY_LABELS)
    return array


def _per_feature(x: Tensor, values: Sequence[float]) -> Tensor:
    """One value for all features, or one for each."""
    if len(values) != 1:
        message = "the model takes {} features, but a row has {}"
        x.builder.same(len(values), x.shape[-1], message)
    return x.builder.constant(np.array(values if len(values) != 1 else values[0]), x.dtype)
