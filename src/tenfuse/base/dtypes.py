"""Element types. A member's value is its name in printed IR and in generated code."""

from __future__ import annotations

from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tenfuse.base.errors import UnsupportedError

Array = NDArray[Any]
Scalar = bool | int | float

# Of weights, workspaces and the blocks in them, in bytes: a cache line, and the widest vector.
ALIGNMENT = 64


class DType(Enum):
    __hash__ = object.__hash__  # far quicker than that of Enum

    BOOL = "b8"
    INT8 = "i8"
    INT16 = "i16"
    INT32 = "i32"
    INT64 = "i64"
    UINT8 = "u8"
    UINT16 = "u16"
    UINT32 = "u32"
    UINT64 = "u64"
    FLOAT16 = "f16"
    BFLOAT16 = "bf16"
    FLOAT32 = "f32"
    FLOAT64 = "f64"

    @staticmethod
    def of(dtype: DTypeLike) -> DType:
        name = np.dtype(dtype).name
        if name.upper() not in DType.__members__:
            raise UnsupportedError(f"the element type {name} is not supported")
        return DType[name.upper()]

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is not DType.BFLOAT16:
            return np.dtype(self.name.lower())
        import ml_dtypes  # which takes longer than loading a saved model

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16

    @cached_property
    def bytes(self) -> int:
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return "FLOAT" in self.name

    @property
    def is_integer(self) -> bool:
        return "INT" in self.name

    @property
    def is_signed(self) -> bool:
        return self.is_float or self.name.startswith("INT")

    @property
    def arithmetic(self) -> DType:
        """The type that computes for this one: 16-bit floats are only stored."""
        return DType.FLOAT32 if self.is_float and self.bytes == 2 else self

    @property
    def lowest(self) -> Scalar:
        if self.is_float:
            return -float("inf")
        return int(np.iinfo(self.numpy).min) if self.is_integer else False

    @property
    def highest(self) -> Scalar:
        if self.is_float:
            return float("inf")
        return int(np.iinfo(self.numpy).max) if self.is_integer else True
