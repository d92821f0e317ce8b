"""Products of vectors, matrices and tensors, each as a contraction."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tenfuse.base.dtypes import DType
from tenfuse.base.errors import InputError
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.einsum import einsum
from tenfuse.frontends.numpy.array import lift, result_type
from tenfuse.frontends.numpy.registry import implements, unsupported
from tenfuse.frontends.numpy.trace import Trace
from tenfuse.frontends.primitives import cast, contract, scatter


def over_numbers(product: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """A product of bools is true where a count of them would not be 0."""
    if operands[0].dtype is not DType.BOOL:
        return product(*operands)
    return cast(product(*(cast(x, DType.INT64) for x in operands)), DType.BOOL)


def _promoted(trace: Trace, operands: Any, dtype: Any = None) -> list[Tensor]:
    arrays = [lift(trace, x) for x in operands]
    dtype = result_type(trace, *arrays) if dtype is None else dtype
    return [lift(trace, x, dtype).tensor for x in arrays]


@implements(np.einsum)
def _einsum(
    trace: Trace, equation: Any, *operands: Any, dtype: Any = None, optimize: Any = False
) -> Any:
    if not isinstance(equation, str):
        raise unsupported(
            "np.einsum with lists of labels", "give it an equation, as in 'ij,jk->ik'"
        )
    trace.row_major = False
    if len(operands) == 1 and dtype is None and _makes_view(equation, operands[0].ndim, optimize):
        return operands[0].viewed(lambda x: einsum(equation, [x]), partial(_write_view, equation))
    return over_numbers(lambda *xs: einsum(equation, xs), *_promoted(trace, operands, dtype))


def _makes_view(equation: str, rank: int, optimize: Any) -> bool:
    sample = np.zeros((1,) * rank)
    return np.shares_memory(sample, np.einsum(equation, sample, optimize=optimize))


def _write_view(equation: str, base: Tensor, values: Tensor) -> Tensor:
    places = (views.positions(base.builder, base.shape, axis) for axis in range(base.rank))
    return scatter(base, [einsum(equation, [place]) for place in places], values)


@implements(np.tensordot)
def _tensordot(trace: Trace, a: Any, b: Any, axes: Any = 2) -> Tensor:
    x, y = _promoted(trace, (a, b))
    if not np.iterable(axes):
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    left, right = normalize_axis_tuple(axes[0], x.rank), normalize_axis_tuple(axes[1], y.rank)
    if len(left) != len(right):
        raise InputError("tensordot needs as many axes of each operand")
    shared = dict(zip(right, left, strict=True))
    labels = [shared.get(axis, x.rank + axis) for axis in range(y.rank)]
    kept = [label for label in [*range(x.rank), *labels] if label not in left]
    return over_numbers(lambda x, y: contract(x, range(x.rank), y, labels, kept), x, y)


@implements(np.dot)
def _dot(trace: Trace, a: Any, b: Any) -> Any:
    a, b = lift(trace, a), lift(trace, b)
    return _tensordot(trace, a, b, (-1, -min(b.ndim, 2))) if a.ndim and b.ndim else a * b


@implements(np.inner)
def _inner(trace: Trace, a: Any, b: Any) -> Any:
    a, b = lift(trace, a), lift(trace, b)
    return _tensordot(trace, a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@implements(np.vdot)
def _vdot(trace: Trace, a: Any, b: Any) -> Any:
    return _dot(trace, lift(trace, a).ravel(), lift(trace, b).ravel())


@implements(np.kron)
def _kron(trace: Trace, a: Any, b: Any) -> Any:
    a, b = lift(trace, a), lift(trace, b)
    rank = max(a.ndim, b.ndim)
    outer, inner = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = a.reshape([dim for size in outer for dim in (size, 1)])
    b = b.reshape([dim for size in inner for dim in (1, size)])
    return (a * b).reshape([m * n for m, n in zip(outer, inner, strict=True)]).tensor


@implements(np.cross, np.linalg.cross)
def _cross(trace: Trace, a: Any, b: Any, *, axis: int = -1) -> Any:
    a, b = (lift(trace, x) for x in (a, b))
    a, b = np.moveaxis(a, axis, -1), np.moveaxis(b, axis, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise unsupported("np.cross of vectors whose length is not 3", "spell out its products")
    pairs = (1, 2), (2, 0), (0, 1)
    parts = [a[..., m] * b[..., n] - a[..., n] * b[..., m] for m, n in pairs]
    return np.moveaxis(np.stack(parts, -1), -1, axis)


@implements(np.outer)
def _outer(trace: Trace, a: Any, b: Any) -> Any:
    return lift(trace, a).ravel()[:, None] * lift(trace, b).ravel()
