"""Print a GPU kernel's body, which is the same text in CUDA and OpenCL.

Scratch whose size depends on the call may outgrow shared memory. Such a kernel is printed twice,
the second time with its scratch in the workspace, since OpenCL has no pointer to either memory.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tenfuse.backends.gpu.dialects import Buffer, Opening
from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, ZERO, Op, Var, less, walk
from tenfuse.expr.value import Apply, Const, Convert, InRange, Load, Value
from tenfuse.ir import loops as ir
from tenfuse.kernel.printer import Printer

# The first arguments of every kernel, in the order of `launch.h`.
COMMON_WORDS = ("first_tile", "scratch_at", "status_at", "first_check")
_BUILT_IN = frozenset(
    {Op.SQRT, Op.EXP, Op.EXPM1, Op.LOG, Op.LOG1P, Op.ERF, Op.FLOOR, Op.CEIL, Op.TRUNC}
    | {Op.SIN, Op.COS, Op.TAN, Op.ASIN, Op.ACOS, Op.ATAN}
    | {Op.SINH, Op.COSH, Op.TANH, Op.ASINH, Op.ACOSH, Op.ATANH}
)


@dataclass(frozen=True)
class Function:
    """One form of a kernel. It takes the common words, then `symbols`, then the buffers."""

    name: str
    text: str
    spills: bool
    symbols: tuple[Var, ...]
    types: frozenset[DType]
    checks: bool


def print_forms(kernel: ir.Kernel, symbols: Sequence[Var], opening: Opening) -> list[Function]:
    """The one with scratch in shared memory comes first, if any call can use it."""
    assert kernel.group
    spills = less(kernel.group.shared_bytes, kernel.scratch_bytes)
    forms = (x for x, never in ((False, ONE), (True, ZERO)) if spills is not never)
    return [_print(kernel, symbols, opening, form) for form in forms]


def _print(kernel: ir.Kernel, symbols: Sequence[Var], opening: Opening, spills: bool) -> Function:
    assert kernel.group
    printer = _Body(kernel.group.threads, spills)
    roots = [root for x in ir.statements(kernel.body) for root in ir.expressions(x)]
    nodes = list(walk(*roots, kernel.scratch_bytes, *kernel.offsets.values()))
    printer.line(f"const i64 thread = TF_THREAD, {kernel.tile} = first_tile + TF_GROUP;")
    if checks := any(isinstance(node, InRange) for node in nodes):
        printer.line(
            "const tf_checks launch = {(TF_GLOBAL i64 *)TF_ADDRESS(status_at), first_check};"
        )
    space = "TF_GLOBAL" if spills else "TF_LOCAL"
    if kernel.scratch:
        start = f"TF_ADDRESS(scratch_at) + TF_GROUP * ({printer.index(kernel.scratch_bytes)})"
        printer.line(
            f"{space} char *const scratch = {start if spills else f'({space} char *)tf_shared'};"
        )
    types = {node.buffer: node.dtype for node in nodes if isinstance(node, Load)}
    for name in (block.name for block in kernel.scratch if block.name in types):
        pointer, offset = f"{space} {printer.type_of(types[name])} *", kernel.offsets[name]
        printer.line(f"{pointer}const {name} = ({pointer})(scratch + ({printer.index(offset)}));")
    printer.body(kernel.body)
    # `__restrict__` would let a compiler keep across a barrier what another thread then changes.
    shared = {x.order.buffer for x in ir.statements(kernel.body) if isinstance(x, ir.SortRow)}
    shared.update(*kernel.overwrites)
    buffers = [
        Buffer(x.name, "const " * (not x.written) + printer.type_of(x.dtype), x.name not in shared)
        for x in kernel.parameters
    ]
    used = tuple(symbol for symbol in symbols if symbol in nodes)
    name = kernel.name + "_in_global" * spills
    head = opening(name, kernel.group.threads, (*COMMON_WORDS, *map(str, used)), buffers)
    text = "\n".join([*head, *(f"  {line}" for line in printer.scopes[0].lines), "}\n"])
    return Function(name, text, spills, used, frozenset(printer.types), checks)


class _Body(Printer):
    def __init__(self, threads: int, spills: bool) -> None:
        super().__init__()
        self.threads, self.spills = threads, spills

    def _statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Barrier(reason, buffers):
                self.line(f"TF_{'FULL_' * (buffers or self.spills)}BARRIER(); /* {reason} */")
                self.recent = {}
            case ir.SortRow(order, keys, count, descending):
                rows = f"{self.address(order)}, {self.address(keys)}, {self.index(count)}"
                self.line(f"TF_SORT({keys.dtype.value}, {rows}, {int(descending)}, {self.threads})")
            case _:
                super()._statement(statement)

    def _value(self, value: Value) -> str:
        is_plain = isinstance(value, Const) and value.dtype.arithmetic is value.dtype
        if isinstance(value, Const) and is_plain and not math.isfinite(value.number):
            bits = int.from_bytes(value.bits, "little")
            return f"tf_{self.type_of(value.dtype)}_of_bits({bits:#x}u)"
        return super()._value(value)

    def _compute(self, value: Value) -> str:
        match value:
            case Apply(_, op, (operand,)) if op in _BUILT_IN:
                return f"{op.value}({self.scalar(operand)})"
            case ir.Shuffle(dtype, operand, origin):
                wide = self.type_of(DType.INT32 if dtype.bytes < 4 else dtype)
                shuffle = f"TF_SHUFFLE(({wide}){self.scalar(operand)}, {self.index(origin)})"
                return f"({self.type_of(dtype)}){shuffle}"
            case Convert(dtype, operand, True):
                bits = f"tf_bits_of_{self.type_of(operand.dtype)}({self.scalar(operand)})"
                return f"tf_{self.type_of(dtype)}_of_bits({bits})"
            case Convert(dtype, operand):
                return self._cast(self.scalar(operand), operand.dtype, dtype)
        return super()._compute(value)

    def _cast(self, text: str, source: DType, result: DType) -> str:
        if source.arithmetic is not source:
            text, source = f"tf_widen_{source.value}({text})", source.arithmetic
        if DType.BOOL in (source, result):
            text, source = f"(b8)({text} != 0)", DType.BOOL
        if (source, result) == (DType.FLOAT64, DType.FLOAT16):
            return f"tf_narrow_f64_f16({text})"
        if result.arithmetic is not result:
            return f"tf_narrow_f32_{result.value}((f32){text})"
        if source.is_float and result.is_integer:
            text = f"tf_truncate_{source.value}({text})"
        return f"({self.type_of(result)}){text}"
