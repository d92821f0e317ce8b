"""Print indices and values as C, each computed once.

An index is computed in the outermost block that has its variables. A value that mentions the lane
variable is a vector. Reading one takes a plain, masked, reversed, shuffled or strided load
where the address and the guard allow, and otherwise a loop over the lanes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tenfuse.base.dtypes import DType
from tenfuse.expr import (
    ONE,
    ZERO,
    Index,
    Op,
    Var,
    at_most,
    constant,
    exact_quotient,
    product,
    substitute,
    walk,
)
from tenfuse.expr.index import Atom, Div, Extreme, Positive
from tenfuse.expr.node import Node
from tenfuse.expr.value import Apply, Const, Convert, FromIndex, InRange, Load, Lookup, Value
from tenfuse.ir.loops import Accumulate, Across, Local, lane
from tenfuse.schedule.cycles import picks_from_vectors

_INT64 = 1 << 63


@dataclass
class Scope:
    """A block of C. `known` are the names of what has been computed in it and cannot change."""

    lines: list[str] = field(default_factory=list)
    bound: set[Var] = field(default_factory=set)
    known: dict[Node, str] = field(default_factory=dict)


class Expressions:
    def __init__(self, lanes: int) -> None:
        self.lanes, self.lane = lanes, lane(lanes)
        self.scopes = [Scope()]
        # Values that a store or an assignment may change.
        self.recent: dict[Node, str] = {}
        self.types: set[DType] = set()
        self.calls: set[tuple[Op, DType]] = set()
        self.zero_bytes = 0
        self._numbers = itertools.count()
        self._in_lane = False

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

    def is_vector(self, node: Node) -> bool:
        return self.lane in node.variables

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
        """In a loop over the lanes, that lane's element."""
        if self._in_lane and self.is_vector(value):
            return f"tf_lane_{self.type_of(value.dtype, True)}({self._vectors[value]}, lane)"
        return self._value(value)

    def vector(self, value: Value) -> str:
        text = self._value(value)
        return (
            text if self.is_vector(value) else f"tf_splat_{self.type_of(value.dtype, True)}({text})"
        )

    def zeros(self, dtype: DType, count: int) -> str:
        self.zero_bytes = max(self.zero_bytes, count * dtype.bytes)
        return f"(const {self.type_of(dtype)} *)tf_zeros"

    def address(self, place: Load) -> str:
        """Of the first lane."""
        return f"{place.buffer} + ({self.index(substitute(place.index[0], {self.lane: ZERO}))})"

    def mask(self, test: Index, apart: int = 1, first: int = 0) -> str | None:
        """The lanes that pass, if the test is a conjunction of bounds on them.

        Where the lanes' elements lie `apart`, it is for the elements from number `first` on.
        """
        if len(test.terms) != 1 or test.terms[0][1] != 1:
            return None
        masks = []
        for atom in filter(self.is_vector, test.atoms):
            stride = atom.operand.stride(self.lane) if isinstance(atom, Positive) else None
            if not isinstance(atom, Positive) or stride is None or not stride.value:
                return None
            base, step = atom.operand - stride * self.lane.index, stride.value
            bound = (base - 1) // -step + 1 if step < 0 else -base // step + 1
            bound = bound * apart - first - (apart - 1) * (step < 0)
            if exact_quotient(bound, constant(self.lanes)) is not None:
                masks.append(f"tf_splat_b8v({self.index(bound)} {'>' if step < 0 else '<='} 0)")
            else:
                masks.append(f"tf_lanes_{'below' if step < 0 else 'from'}({self.index(bound)})")
        if (others := product(x.index for x in test.atoms if not self.is_vector(x))) is not ONE:
            masks.append(f"tf_splat_b8v({self.index(others)})")
        return f"({' & '.join(masks)})"

    def for_lanes(self, nodes: list[Node], statement: Callable[[], str]) -> None:
        """A loop over the lanes around a scalar statement that needs `nodes`."""
        values = [x for x in nodes if isinstance(x, Value)]
        values += [x.operand for x in walk(*nodes) if isinstance(x, Lookup | InRange)]
        self._vectors = {x: self._value(x) for x in values}
        recent, self._in_lane = self.recent, True
        with self.block(f"for (i64 lane = 0; lane < {self.lanes}; lane++)", self.lane):
            self.recent = dict(recent)
            self.line(statement())
        self.recent, self._in_lane = recent, False

    def element(self, place: Load) -> str:
        text = f"{place.buffer}[{self.index(place.index[0])}]"
        return text if place.guard is ONE else f"({self.index(place.guard)} ? {text} : 0)"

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
                text = (
                    f"tf_i{'max' if largest else 'min'}({self.index(first)}, {self.index(second)})"
                )
            case Div(dividend, divisor):
                plain = divisor.value and at_most(0, dividend)
                form = "(i64)((u64)({}) / {})" if plain else "tf_floor_div({}, {})"
                text = form.format(self.index(dividend), self.index(divisor))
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
        vector = self.is_vector(value)
        operand = self.vector if vector else self._value
        match value:
            case Apply(_, op, operands):
                name = self.type_of(operands[-1].dtype, vector)
                self.calls.add((op, operands[-1].dtype))
                return f"tf_{op.value}_{name}({', '.join(map(operand, operands))})"
            case Convert(dtype, inner, keep_bits):
                types = f"{self.type_of(inner.dtype)}_{self.type_of(dtype, vector)}"
                return f"tf_{'bitcast' if keep_bits else 'cast'}_{types}({operand(inner)})"
            case Across(_, "broadcast", _, Load() as place):
                return f"tf_broadcast({self.address(place)})"
            case Across(dtype, how, combiner, inner):
                name = f"{how}_{combiner.value}" if combiner else how
                return f"tf_{name}_{self.type_of(dtype, True)}({self.vector(inner)})"
            case Accumulate(_, routine, operands):
                return f"tf_{routine}({', '.join(map(self._factor, operands))})"
            case FromIndex(dtype, index):
                return self._index_vector(dtype, index) if vector else self.index(index)
            case Load():
                return self._load(value) if vector else self.element(value)
        raise AssertionError(value)

    def _factor(self, value: Value) -> str:
        """As a vector. One float32 goes from memory straight to every lane."""
        in_memory = isinstance(value, Load) and value.guard is ONE and not self.is_vector(value)
        if in_memory and value.dtype is DType.FLOAT32:
            return self._value(Across(value.dtype, "broadcast", None, value, self.lane))
        return self.vector(value)

    def _index_vector(self, dtype: DType, index: Index) -> str:
        if dtype is DType.BOOL and (mask := self.mask(index)):
            return mask
        if dtype is DType.INT64 and (stride := index.stride(self.lane)) is not None:
            step, base = self.index(stride), self.index(index - stride * self.lane.index)
            return f"tf_fma_i64v(tf_iota_i64v(), tf_splat_i64v({step}), tf_splat_i64v({base}))"
        return self._by_lanes(dtype, [index], lambda: self.index(index))

    def _load(self, place: Load) -> str:
        name, guard = self.type_of(place.dtype, True), place.guard
        stride = place.index[0].stride(self.lane)
        step = None if stride is None else stride.value
        if step in (1, -1):
            start = self.address(place) + (f" - {self.lanes - 1}" if step < 0 else "")
            reverse = f"tf_reverse_{name}" if step < 0 else ""
            if not self.is_vector(guard):
                if guard is not ONE:
                    start = f"{self.index(guard)} ? {start} : {self.zeros(place.dtype, self.lanes)}"
                return f"{reverse}(tf_load_{name}({start}))"
            if mask := self.mask(guard):
                mask = f"tf_reverse_b8v{mask}" if step < 0 else mask
                return f"{reverse}(tf_load_masked_{name}({start}, {mask}))"
        near = step and picks_from_vectors(step, place.dtype, self.lanes)
        if step and near and (guard is ONE or self.mask(guard)):
            return self._picked(place, step)
        if stride is not None and guard is ONE:
            return f"tf_load_strided_{name}({self.address(place)}, {self.index(stride)})"
        return self._by_lanes(place.dtype, list(place.children), lambda: self.element(place))

    def _picked(self, place: Load, step: int) -> str:
        """Out of whole vectors, of which the last ends with the last lane's element."""
        name, lanes, text = self.type_of(place.dtype, True), self.lanes, ""
        held = [number * step for number in range(lanes)]
        for part in range(step):
            first = min(part * lanes, (lanes - 1) * step + 1 - lanes)
            start = f"{self.address(place)} + {first}"
            loaded = f"tf_load_{name}({start})"
            if place.guard is not ONE:
                loaded = f"tf_load_masked_{name}({start}, {self.mask(place.guard, step, first)})"
            if part:
                places = (number * step - first for number in range(lanes))
                order = (
                    lanes + place if 0 <= place < lanes else at % lanes
                    for place, at in zip(places, held, strict=True)
                )
                loaded = f"TF_SHUFFLE(32, {text}, {loaded}, {', '.join(map(str, order))})"
                held = list(range(lanes))
            text = loaded
        return text

    def _by_lanes(self, dtype: DType, nodes: list[Node], element: Callable[[], str]) -> str:
        array = f"lanes{next(self._numbers)}"
        self.line(f"{self.type_of(dtype)} {array}[{self.lanes}];")
        self.for_lanes(nodes, lambda: f"{array}[lane] = {element()};")
        return f"tf_load_{self.type_of(dtype, True)}({array})"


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
