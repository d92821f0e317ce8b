"""Print a GPU kernel's variants, whose bodies are the same text in CUDA and OpenCL.

    k0   ->   k0             with vectors wherever the typical sizes allow them
              k0_unaligned   with those that any size and address allow
              k0_in_global   with its scratch in the workspace, where it outgrows shared memory

Only those that some launch may need are printed. All give the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TypeGuard

from tenfuse.backends.gpu.dialects import Buffer, Opening
from tenfuse.backends.gpu.vectorize import Assumption, Vector, Vectorizer
from tenfuse.base.dtypes import DType
from tenfuse.base.records import record
from tenfuse.expr import ONE, Op, Var, less, walk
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


@record
class Variant:
    """One way to run a kernel. It takes the common words, then `symbols`, then the buffers.

    It suits a launch whose scratch `spills` or does not, and of which its `assumptions` hold.
    """

    name: str
    text: str
    spills: bool
    assumptions: tuple[Assumption, ...]
    symbols: tuple[Var, ...]
    types: frozenset[DType]
    vectors: frozenset[tuple[DType, int]]
    checks: bool


def print_variants(
    kernel: ir.Kernel, typical: Mapping[Var, int], aligned: set[str], opening: Opening
) -> list[Variant]:
    """The fastest comes first. `aligned` are the parameters that are so in every launch."""
    assert kernel.group
    aligned = aligned | {block.name for block in kernel.scratch}
    outgrows = less(kernel.group.shared_bytes, kernel.scratch_bytes)

    def variant(suffix: str, spills: bool, assumes: bool) -> Variant:
        vectorizer = Vectorizer(aligned, typical if assumes else None)
        return _print(kernel, kernel.name + suffix, list(typical), opening, spills, vectorizer)

    variants = [variant("_in_global" * (outgrows is ONE), outgrows is ONE, True)]
    if variants[0].assumptions:
        variants.append(variant("_unaligned", outgrows is ONE, False))
    return variants + ([variant("_in_global", True, False)] if outgrows.value is None else [])


def _print(
    kernel: ir.Kernel,
    name: str,
    symbols: Sequence[Var],
    opening: Opening,
    spills: bool,
    vectorizer: Vectorizer,
) -> Variant:
    assert kernel.group
    printer = _Body(kernel, spills, vectorizer)
    roots = [root for x in ir.statements(kernel.body) for root in ir.expressions(x)]
    nodes = list(walk(*roots, kernel.scratch_bytes, *kernel.offsets.values()))
    printer.line(f"const i64 thread = TF_THREAD, {kernel.tile} = first_tile + TF_GROUP;")
    if checks := any(isinstance(node, InRange) for node in nodes):
        printer.line(
            "const tf_checks launch = {(TF_GLOBAL i64 *)TF_ADDRESS(status_at), first_check};"
        )
    space = printer.scratch_space
    if kernel.scratch:
        start = f"TF_ADDRESS(scratch_at) + TF_GROUP * ({printer.index(kernel.scratch_bytes)})"
        printer.line(
            f"{space} char *const scratch = {start if spills else f'({space} char *)tf_shared'};"
        )
    types = {node.buffer: node.dtype for node in nodes if isinstance(node, Load)}
    for block in (x.name for x in kernel.scratch if x.name in types):
        pointer, offset = f"{space} {printer.type_of(types[block])} *", kernel.offsets[block]
        printer.line(f"{pointer}const {block} = ({pointer})(scratch + ({printer.index(offset)}));")
    printer.body(kernel.body)
    # `__restrict__` would let a compiler keep across a barrier what another thread then changes.
    shared = {x.order.buffer for x in ir.statements(kernel.body) if isinstance(x, ir.SortRow)}
    shared.update(*kernel.overwrites)
    buffers = [
        Buffer(x.name, "const " * (not x.written) + printer.type_of(x.dtype), x.name not in shared)
        for x in kernel.parameters
    ]
    used = tuple(symbol for symbol in symbols if symbol in nodes)
    head = opening(name, kernel.group.threads, (*COMMON_WORDS, *map(str, used)), buffers)
    text = "\n".join([*head, *(f"  {line}" for line in printer.scopes[0].lines), "}\n"])
    needs = frozenset(printer.types), frozenset(printer.vectors)
    return Variant(name, text, spills, tuple(vectorizer.assumptions), used, *needs, checks)


class _Body(Printer):
    def __init__(self, kernel: ir.Kernel, spills: bool, vectorizer: Vectorizer) -> None:
        super().__init__()
        assert kernel.group
        self.threads, self.spills, self.vectorizer = kernel.group.threads, spills, vectorizer
        self.scratch_space = "TF_GLOBAL" if spills else "TF_LOCAL"
        self.spaces = {block.name: self.scratch_space for block in kernel.scratch}
        self.vectors: set[tuple[DType, int]] = set()
        self._lanes: dict[Load, tuple[Vector, int]] = {}

    def body(self, body: ir.Body) -> None:
        values = (x.value for x in body if isinstance(x, ir.Let | ir.Assign))
        outer, self._lanes = self._lanes, self.vectorizer.pack(x for v in values for x in v.loads)
        for _, run in groupby(body, key=_stores_a_local):
            statements = tuple(run)
            stores = {x.place: x for x in statements if _stores_a_local(x)}
            lanes = self.vectorizer.pack(stores)
            for x in statements:
                if not isinstance(x, ir.Store) or x.place not in lanes:
                    self._statement(x)
                elif lanes[x.place][1] == 0:
                    vector = lanes[x.place][0]
                    own = {n: stores[place].value for place, (v, n) in lanes.items() if v is vector}
                    self._store_vector(vector, [own[n] for n in range(vector.lanes)])
        self._lanes = outer

    def element(self, place: Load) -> str:
        if place not in self._lanes:
            return super().element(place)
        vector, lane = self._lanes[place]
        if vector not in self.recent:
            guard, origin = self._access(vector)
            self.recent[vector] = name = f"v{next(self._numbers)}"
            self.line(f"{self._vector_type(vector)} {name} = {{{{0}}}};")
            self.line(f"{guard}{name} = {origin};")
        return f"{self.recent[vector]}.at[{lane}]"

    def _store_vector(self, vector: Vector, values: Sequence[Value]) -> None:
        (guard, target), lanes = self._access(vector), ", ".join(map(self.scalar, values))
        self.line(
            f"{guard}{{ const {self._vector_type(vector)} v = {{{{{lanes}}}}}; {target} = v; }}"
        )
        self.recent = {}

    def _access(self, vector: Vector) -> tuple[str, str]:
        """The text of its guard, and of its place."""
        first, space = vector.first, self.spaces.get(vector.first.buffer, "TF_GLOBAL")
        guard = "" if first.guard is ONE else f"if ({self.index(first.guard)}) "
        # NVRTC splits some stores into scalars unless the index counts whole vectors.
        index = f"({self.index(first.index[0])}) >> {vector.lanes.bit_length() - 1}"
        return guard, f"(({space} {self._vector_type(vector)} *){first.buffer})[{index}]"

    def _vector_type(self, vector: Vector) -> str:
        self.vectors.add((vector.dtype, vector.lanes))
        return f"{self.type_of(vector.dtype)}x{vector.lanes}"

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


def _stores_a_local(statement: ir.Statement) -> TypeGuard[ir.Store]:
    """Such stores read nothing that another writes, so a run of them may go in any order."""
    return isinstance(statement, ir.Store) and isinstance(statement.value, ir.Local)
