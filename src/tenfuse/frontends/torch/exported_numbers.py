"""Python numbers that an exported program takes out of its tensors, as `.item()` does.

Such a number stays a scalar tensor, and arithmetic on it fuses like any other. Only one that is
used as a size is read by the host, which cuts the program in two.
"""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch

from tenfuse.base.dtypes import DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Index, Op
from tenfuse.frontends import known
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.composites.arithmetic import floor_mod
from tenfuse.frontends.composites.scalar_math import floor_divide
from tenfuse.frontends.computed_sizes import read_signed
from tenfuse.frontends.primitives import cast, elementwise, where
from tenfuse.frontends.torch.sizes import Sizes

_ELEMENTWISE = {
    **dict.fromkeys((operator.abs, builtins.abs), Op.ABS),
    **dict.fromkeys((math.trunc, torch.sym_int), Op.TRUNC),
    operator.eq: Op.EQ,
    operator.ne: Op.NE,
    operator.pow: Op.POW,
    math.floor: Op.FLOOR,
    math.ceil: Op.CEIL,
    builtins.round: Op.ROUND,
    torch.sym_max: Op.MAX,
    torch.sym_min: Op.MIN,
    torch.sym_not: Op.NOT,
    torch._sym_sqrt: Op.SQRT,
}
_FUNCTIONS: dict[Any, Callable[..., Tensor]] = {
    **{
        getattr(operator, name): getattr(operator, name)
        for name in ("add", "sub", "mul", "truediv", "neg", "lt", "le", "gt", "ge", "and_", "or_")
    },
    **{function: partial(elementwise, op) for function, op in _ELEMENTWISE.items()},
    operator.floordiv: floor_divide,
    operator.mod: floor_mod,
    torch.sym_float: lambda x: x,
    torch.sym_sum: lambda *terms: reduce(operator.add, terms),
}


class ComputedSizes(Sizes):
    """`numbers` has the scalar tensor of each of torch's expressions that depends on values."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.numbers: dict[Any, Tensor] = {}

    def index(self, spelled: Any) -> Index:
        try:
            return super().index(spelled)
        except UnsupportedError:
            if (x := self.numbers.get(spelled)) is None or x.dtype.is_float:
                raise
        if (sizes := known.symbolic(x := cast(x, DType.INT64))) is not None:
            return self.builder.resolve(sizes.item())
        ((above, below),) = read_signed(x)
        return above - below


def type_of(number: Any) -> DType:
    if isinstance(number, bool | torch.SymBool):
        return DType.BOOL
    return DType.FLOAT64 if isinstance(number, float | torch.SymFloat) else DType.INT64


def compute(function: Any, operands: Sequence[Tensor], result: DType) -> Tensor:
    """As Python does, but that integers have 64 bits and dividing one by 0 gives 0."""
    if function is torch.sym_ite:
        return where(operands[0], *(cast(x, result) for x in operands[1:]))
    if function not in _FUNCTIONS or (function is builtins.round and operands[1:]):
        raise UnsupportedError("it has no translation for a number that depends on values")
    types = {result, *(x.dtype for x in operands)}
    common = next(x for x in (DType.FLOAT64, DType.INT64, DType.BOOL) if x in types)
    return cast(_FUNCTIONS[function](*(cast(x, common) for x in operands)), result)
