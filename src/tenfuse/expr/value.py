"""Typed values: what a stage computes for one element, or a loop for one vector of them.

Every operand is evaluated, both arms of a select too. What must not be read is fenced off by
the guard of its `Load`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array, DType, Scalar
from tenfuse.base.records import cached_property, record
from tenfuse.expr.derived import given
from tenfuse.expr.index import ONE, ZERO, Atom, Index, Var, constant
from tenfuse.expr.node import Node, Text, rewrite, walk
from tenfuse.expr.operators import COMPARISONS, Op, convert


class Value(Node):
    dtype: DType
    reads_data = True

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        return tuple(_loads(self))


@record(eq=False)
class Const(Value):
    """Held as bytes, which tell 0.0 from -0.0 and find NaN equal to itself."""

    dtype: DType
    bits: bytes

    @property
    def array(self) -> Array:
        return np.frombuffer(self.bits, self.dtype.numpy).reshape(())

    @property
    def number(self) -> Scalar:
        return float(self.array) if self.dtype.is_float else int(self.array)

    def spell(self, text: Text) -> str:
        return f"{self.number}{self.dtype.value}"


@record(eq=False)
class Load(Value):
    """An element, or zero where `guard` (a product of tests) fails."""

    dtype: DType
    buffer: str
    index: tuple[Index, ...]
    guard: Index

    @property
    def children(self) -> tuple[Index, ...]:
        return self.guard, *self.index

    def rebuild(self, *children: Any) -> Value:
        return load(self.dtype, self.buffer, children[1:], children[0])

    def spell(self, text: Text) -> str:
        guard = "" if self.guard is ONE else f" if {text(self.guard)}"
        return f"{self.buffer}[{', '.join(map(text, self.index))}{guard}]"


@record(eq=False)
class Apply(Value):
    dtype: DType
    op: Op
    operands: tuple[Value, ...]

    @property
    def children(self) -> tuple[Value, ...]:
        return self.operands

    def rebuild(self, *children: Any) -> Value:
        return call(self.op, *children)

    def spell(self, text: Text) -> str:
        return f"{self.op.value}({', '.join(map(text, self.operands))})"


@record(eq=False)
class Convert(Value):
    dtype: DType
    operand: Value
    keep_bits: bool

    @property
    def children(self) -> tuple[Value]:
        return (self.operand,)

    def rebuild(self, *children: Any) -> Value:
        if self.keep_bits:
            return Convert(self.dtype, children[0], True)
        return cast(children[0], self.dtype)

    def spell(self, text: Text) -> str:
        return f"{'bits_' * self.keep_bits}{self.dtype.value}({text(self.operand)})"


@record(eq=False)
class FromIndex(Value):
    """An index as an integer, or a product of tests as a bool."""

    dtype: DType
    index: Index

    @property
    def children(self) -> tuple[Index]:
        return (self.index,)

    def rebuild(self, *children: Any) -> Value:
        return from_index(children[0], self.dtype)

    def spell(self, text: Text) -> str:
        return f"{self.dtype.value}({text(self.index)})"


@record(eq=False)
class InRange(Atom):
    """The test -extent <= value < extent. Where it fails, so does the call, naming `source`."""

    operand: Value
    extent: Index
    source: int
    is_test = True

    @property
    def children(self) -> tuple[Value, Index]:
        return self.operand, self.extent

    def rebuild(self, *children: Any) -> Index:
        return InRange(children[0], children[1], self.source).index

    def spell(self, text: Text) -> str:
        return f"in_range({self.operand.brief}, {self.extent})"


@record(eq=False)
class Lookup(Atom):
    """An int64 value as an index, counted from the end if negative. Needs an `InRange` guard."""

    operand: Value
    extent: Index

    @property
    def children(self) -> tuple[Value, Index]:
        return self.operand, self.extent

    def rebuild(self, *children: Any) -> Index:
        return Lookup(children[0], children[1]).index

    @property
    def limit(self) -> Index:
        return self.extent

    def spell(self, text: Text) -> str:
        return f"lookup({self.operand.brief}, {self.extent})"


def _loads(node: Node) -> dict[Load, None]:
    """In the order of `walk`, but from what the operands have already found."""
    found: dict[Load, None] = {}
    for child in node.children:
        if isinstance(child, Value):
            found |= dict.fromkeys(child.loads)
        elif child.reads_data:
            found |= _loads(child)
    return found | {node: None} if isinstance(node, Load) else found


def const(number: Scalar | Array, dtype: DType) -> Const:
    return Const(dtype, convert(np.asarray(number), dtype).tobytes())


def load(dtype: DType, buffer: str, index: tuple[Index, ...], guard: Index = ONE) -> Value:
    if guard is ZERO:
        return const(0, dtype)
    return Load(
        dtype, buffer, index if guard is ONE else tuple(given(guard, i) for i in index), guard
    )


def from_index(index: Index, dtype: DType = DType.INT64) -> Value:
    return FromIndex(dtype, index) if index.value is None else const(index.value, dtype)


def cast(operand: Value, dtype: DType) -> Value:
    if operand.dtype is dtype:
        return operand
    if isinstance(operand, Const):
        return const(operand.array, dtype)
    return Convert(dtype, operand, False)


def call(op: Op, *operands: Value) -> Value:
    """Apply an operator. 16-bit floats are widened for it, and the result is rounded back."""
    dtype = operands[-1].dtype
    if op is Op.SELECT and isinstance(operands[0], Const):
        return operands[1] if operands[0].number else operands[2]
    if op is not Op.SELECT and dtype.arithmetic is not dtype:
        wide = call(op, *(cast(operand, dtype.arithmetic) for operand in operands))
        return wide if op in COMPARISONS else cast(wide, dtype)
    return Apply(DType.BOOL if op in COMPARISONS else dtype, op, operands)


def where(test: Index, then: Value, otherwise: Value) -> Value:
    return call(Op.SELECT, from_index(test, DType.BOOL), then, otherwise)


def guarded(value: Value, test: Index) -> Value:
    """`value`, reading nothing where `test` fails."""
    if test is ONE:
        return value
    tested = set(walk(test))  # what the test itself reads needs no more of a guard

    def rule(x: Node) -> Value | None:
        if isinstance(x, Load) and x not in tested:
            return load(x.dtype, x.buffer, x.index, x.guard * test)
        return None

    return rewrite(value, rule)


def only_if(test: Index, value: Value, otherwise: Value) -> Value:
    """Like `where`, but `value` is read only where `test` holds."""
    value = guarded(value, test)
    if isinstance(unconverted(value), Load) and otherwise is const(0, value.dtype):
        return value
    return where(test, value, otherwise)


def unconverted(value: Value) -> Value:
    while isinstance(value, Convert):
        value = value.operand
    return value


def axis(name: str, extent: Index | int) -> Var:
    return Var(name, constant(extent) if isinstance(extent, int) else extent)
