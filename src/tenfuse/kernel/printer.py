"""Print scalar loops as C, with each index and value computed once.

    for i < n: y[i] = x[i // 4] + 1   ->   const i64 q0 = i / 4;  const f32 v1 = x[q0];  ...

An index is computed in the outermost block that has its variables. The host program uses this as
it is, and each back end adds the statements and values that are its own.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tenfuse.base.dtypes import DType
from tenfuse.expr import (
    ONE,
    Index,
    Op,
    Var,
    at_most,
)
from tenfuse.expr.filling import Filling
from tenfuse.expr.index import Atom, Div, Extreme, Positive
from tenfuse.expr.node import Node, remembered
from tenfuse.expr.value import Apply, Const, Convert, FromIndex, InRange, Load, Lookup, Value
from tenfuse.ir import loops as ir
from tenfuse.ir.loops import Local
from tenfuse.ir.stages import extent

_INT64 = 1 << 63


@dataclass
class Scope:
    """A block of C. `known` are the names of what has been computed in it and cannot change."""

    lines: list[str] = field(default_factory=list)
    bound: set[Var] = field(default_factory=set)
    known: dict[Node, str] = field(default_factory=dict)


class Printer:
    def __init__(self) -> None:
        self.scopes = [Scope()]
        # Values that a store or an assignment may change.
        self.recent: dict[Node, str] = {}
        self.types: set[DType] = set()
        self.calls: set[tuple[Op, DType]] = set()
        self._numbers = itertools.count()

    def line(self, text: str) -> None:
        self.scopes[-1].lines.append(text)

    @contextmanager
    def block(self, head: str, *bound: Var, into: list[str] | None = None) -> Iterator[None]:
        self.scopes.append(Scope(bound=set(bound)))
        self.recent = {}
        yield
        inner, self.recent = self.scopes.pop(), {}
        lines = self.scopes[-1].lines if into is None else into
        lines += [f"{head} {{".lstrip(), *(f"  {x}" for x in inner.lines), "}"]

    def type_of(self, dtype: DType, vector: bool = False) -> str:
        self.types.add(dtype)
        return dtype.value + "v" * vector

    def index(self, index: Index) -> str:
        parts = []
        for monomial, coefficient in index.terms:
            checks = [self._atom(atom) for atom in monomial if isinstance(atom, InRange)]
            tests = [self._atom(x) for x in monomial if x.is_test and not isinstance(x, InRange)]
            factors = [self._atom(atom) for atom in monomial if not atom.is_test]
            if tests or checks:  # a range is checked only where the other tests hold
                factors.insert(0, f"(i64)({' && '.join(tests + checks)})")
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, _integer(abs(coefficient)))
            parts.append(("- " if coefficient < 0 else "+ ") + " * ".join(factors))
        return " ".join(parts).removeprefix("+ ") or "0"

    def scalar(self, value: Value) -> str:
        return self._value(value)

    def is_vector(self, node: Node) -> bool:
        return False

    def address(self, place: Load) -> str:
        return f"{place.buffer} + ({self.index(place.index[0])})"

    def element(self, place: Load) -> str:
        text = f"{place.buffer}[{self.index(place.index[0])}]"
        return text if place.guard is ONE else f"({self.index(place.guard)} ? {text} : 0)"

    def body(self, body: ir.Body) -> None:
        for statement in body:
            self._statement(statement)

    def _statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Define(var, index):
                self.line(f"const i64 {var} = {self.index(index)};")
                self.scopes[-1].bound.add(var)
            case ir.Let(local, value):
                text = self._for_local(local, value)
                self.line(f"{self.type_of(local.dtype, bool(local.lane))} {local} = {text};")
            case ir.Assign(local, value):
                self.line(f"{local} = {self._for_local(local, value)};")
                self.recent = {x: name for x, name in self.recent.items() if not _has_local(x)}
            case ir.Store():
                self._store(statement)
                self.recent = {}
            case ir.For(var, body, independent):
                head = f"for (i64 {var} = 0; {var} < {self.index(extent(var))}; {var}++)"
                with self.block("TF_INDEPENDENT " * independent + head, var):
                    self.body(body)
            case ir.If(test, then, otherwise):
                arms = [(f"if ({self.index(test)})", then), ("else", otherwise)]
                lines: list[str] = []  # held back, so that no hoisted index parts the arms
                for head, arm in arms[: 1 + bool(otherwise)]:
                    with self.block(head, into=lines):
                        self.body(arm)
                self.scopes[-1].lines += lines
            case ir.Phase(comment, body):
                with self.block(f"/* {comment} */"):
                    self.body(body)
            case _:
                raise AssertionError(statement)

    def _for_local(self, local: Local, value: Value) -> str:
        return self.scalar(value)

    def _store(self, store: ir.Store) -> None:
        place = store.place
        text = f"{place.buffer}[{self.index(place.index[0])}] = {self.scalar(store.value)};"
        self.line(text if place.guard is ONE else f"if ({self.index(place.guard)}) {text}")

    def _atom(self, atom: Atom) -> str:
        match atom:
            case Var(name):
                return name
            case Positive(operand):
                return f"{self.index(operand)} > 0"
            case InRange(operand, extent, source):
                return (
                    f"tf_in_range(launch, {source}, {self.scalar(operand)}, {self.index(extent)})"
                )
            case Lookup(operand, extent):
                return f"tf_from_end({self.scalar(operand)}, {self.index(extent)})"
            case Extreme(largest, first, second):
                if all(at_most(0, x) and at_most(x, 1) for x in (first, second)):
                    # gcc 12 may take the maximum of two tests in a vector, where true is -1.
                    form = "(({}) | ({}))" if largest else "(({}) & ({}))"
                else:
                    form = "tf_imax({}, {})" if largest else "tf_imin({}, {})"
                text = form.format(self.index(first), self.index(second))
            case Div(dividend, divisor):
                plain = divisor.value and at_most(0, dividend)
                form = "(i64)((u64)({}) / {})" if plain else "tf_floor_div({}, {})"
                text = form.format(self.index(dividend), self.index(divisor))
            case Filling(tiles, threads):
                text = f"tf_filling({self.index(tiles)}, {self.index(threads)})"
            case _:
                raise AssertionError(atom)
        if atom.reads_data:
            return text
        having = (x for x in reversed(self.scopes) if not x.bound.isdisjoint(atom.variables))
        scope = next(having, self.scopes[0])
        if atom not in scope.known:
            scope.known[atom] = f"q{next(self._numbers)}"
            scope.lines.append(f"const i64 {scope.known[atom]} = {text};")
        return scope.known[atom]

    def _value(self, value: Value) -> str:
        if isinstance(value, Local):
            return value.name
        if isinstance(value, Const):
            return f"({self.type_of(value.dtype)}){_literal(value)}"
        if value not in self.recent:
            text, name = self._compute(value), f"v{next(self._numbers)}"
            self.line(f"const {self.type_of(value.dtype, self.is_vector(value))} {name} = {text};")
            self.recent[value] = name
        return self.recent[value]

    def _compute(self, value: Value) -> str:
        match value:
            case Apply(_, op, operands):
                name = self.type_of(operands[-1].dtype)
                self.calls.add((op, operands[-1].dtype))
                return f"tf_{op.value}_{name}({', '.join(map(self._value, operands))})"
            case Convert(dtype, inner, keep_bits):
                types = f"{self.type_of(inner.dtype)}_{self.type_of(dtype)}"
                return f"tf_{'bitcast' if keep_bits else 'cast'}_{types}({self._value(inner)})"
            case FromIndex(_, index):
                return self.index(index)
            case Load():
                return self.element(value)
        raise AssertionError(value)


def _integer(number: int) -> str:
    """Sizes that do not fit are refused before any index is used, so wrapping does no harm."""
    return str(number) if number < 1 << 31 else f"(i64){number % (2 * _INT64)}u"


def _literal(value: Const) -> str:
    if value.dtype not in (DType.FLOAT32, DType.FLOAT64):
        return hex(int.from_bytes(value.bits, "little")) + "u" * (value.dtype.bytes == 8)
    number, suffix = value.number, "f" * (value.dtype is DType.FLOAT32)
    if math.isfinite(number):
        return f"{value.array}{suffix}"
    sign = "-" * (math.copysign(1, number) < 0)
    return f"{sign}__builtin_inf()" if math.isinf(number) else f'{sign}__builtin_nan("")'


@remembered
def _has_local(node: Node) -> bool:
    return isinstance(node, ir.Local) or any(map(_has_local, node.children))
