"""Torch's tensors as NumPy arrays and back, without a copy, and what their strides say."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.errors import UnsupportedError

_TYPES = {getattr(torch, dtype.name.lower()): dtype for dtype in DType}
_BFLOAT16 = DType.BFLOAT16.numpy


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _TYPES:
        raise UnsupportedError(f"its type is {dtype}")
    return _TYPES[dtype]


def require_plain(tensor: torch.Tensor) -> None:
    dtype_of(tensor.dtype)
    if tensor.device.type != "cpu":
        raise UnsupportedError(f"a tensor is on {tensor.device}")
    if tensor.layout is not torch.strided:
        raise UnsupportedError(f"a tensor's layout is {tensor.layout}")


def to_array(tensor: torch.Tensor) -> Array:
    foreign = tensor.dtype is torch.bfloat16  # Torch knows of no NumPy type for it.
    array: Array = (tensor.view(torch.int16) if foreign else tensor).numpy(force=True)
    return array.view(_BFLOAT16) if foreign else array


def to_tensor(array: Array) -> torch.Tensor:
    if array.dtype is _BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def example(size: Any) -> int | None:
    """A size in the call that torch traced; None if it depends on values."""
    return int(size) if isinstance(size, int) else size.node.hint


def memory_order(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """The axes from outermost to innermost, or None if the elements have gaps or overlap."""
    sizes, strides = ([example(x) for x in part] for part in (tensor.shape, tensor.stride()))
    order = list(range(tensor.ndim))
    if None in sizes or None in strides or 0 in sizes:
        return tuple(order)
    # An axis of one element has any stride, and stays where it is.
    long = [axis for axis in order if sizes[axis] != 1]
    step = 1
    for place, axis in zip(long[::-1], sorted(long, key=lambda x: strides[x] or 0), strict=True):
        if strides[axis] != step:
            return None
        order[place], step = axis, step * (sizes[axis] or 0)
    return tuple(order)


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))
