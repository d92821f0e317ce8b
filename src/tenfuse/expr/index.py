"""Sizes and indices: polynomials over variables, floor divisions, minima and tests.

    (i * n + j) // n == i    and    (x // 8) * 8 + x % 8 == x     where 0 <= j < n

Building an `Index` simplifies it. A remainder is spelled `x - n * (x // n)`, so it recombines
with its quotient by plain cancellation. A divisor is taken to be positive: it is zero only
for the shape of an empty tensor, where no index is ever used. Tests are 0 or 1, so their
product is a conjunction.

Simplifying needs ranges, and proving a range builds indices, so the prover is here too. It is sound
and incomplete: it replaces atoms by their bounds, deepest first, until no term can be negative.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import Any

from tenfuse.base.records import cached_property, record
from tenfuse.expr.node import Node, Text, remembered

_PROOF_DEPTH = 14
_PROOF_TERMS = 24


class Atom(Node):
    """A factor that the polynomial does not look into."""

    is_test = False

    @cached_property
    def depth(self) -> int:
        """Greater than that of every atom in this one's bounds."""
        inner = (child for child in self.children if isinstance(child, Index))
        return 1 + max((atom.depth for child in inner for atom in child.atoms), default=0)

    @cached_property
    def order(self) -> tuple[int, str]:
        return self.depth, self.brief

    @cached_property
    def index(self) -> Index:
        return Index((((self,), 1),))

    @property
    def limit(self) -> Index | None:
        """For the atoms that lie in `[0, limit)`."""
        return constant(2) if self.is_test else None

    def compute(self, *children: int) -> int:
        raise NotImplementedError(self)


@record(eq=False)
class Var(Atom):
    """0 <= var < extent. A size has no extent."""

    name: str
    extent: Index | None

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset({self})

    @cached_property
    def depth(self) -> int:
        return (
            0 if self.extent is None else 1 + max((a.depth for a in self.extent.atoms), default=0)
        )

    @cached_property
    def order(self) -> tuple[int, str]:
        return self.depth, f"{self.name}<{self.extent}"

    @property
    def limit(self) -> Index | None:
        return self.extent

    def spell(self, text: Text) -> str:
        return self.name


@record(eq=False)
class Div(Atom):
    dividend: Index
    divisor: Index

    @property
    def children(self) -> tuple[Index, Index]:
        return self.dividend, self.divisor

    def rebuild(self, *children: Any) -> Index:
        return divide(*children)

    def compute(self, *children: int) -> int:
        return children[0] // max(children[1], 1)

    def spell(self, text: Text) -> str:
        return f"div({text(self.dividend)}, {text(self.divisor)})"


@record(eq=False)
class Extreme(Atom):
    """The larger or the smaller of two indices."""

    largest: bool
    first: Index
    second: Index

    @property
    def children(self) -> tuple[Index, Index]:
        return self.first, self.second

    def rebuild(self, *children: Any) -> Index:
        return extreme(self.largest, *children)

    def compute(self, *children: int) -> int:
        return max(children) if self.largest else min(children)

    def spell(self, text: Text) -> str:
        return f"{'max' if self.largest else 'min'}({text(self.first)}, {text(self.second)})"


@record(eq=False)
class Positive(Atom):
    operand: Index
    is_test = True

    @property
    def children(self) -> tuple[Index]:
        return (self.operand,)

    def rebuild(self, *children: Any) -> Index:
        return positive(*children)

    def compute(self, *children: int) -> int:
        return int(children[0] > 0)

    def spell(self, text: Text) -> str:
        return f"[{text(self.operand)} > 0]"


Monomial = tuple[Atom, ...]


@record(eq=False)
class Index(Node):
    """A sum of terms, highest degree first. `==` holds between equal normal forms."""

    terms: tuple[tuple[Monomial, int], ...]

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        return tuple({atom: None for monomial, _ in self.terms for atom in monomial})

    @cached_property
    def children(self) -> tuple[Atom, ...]:
        return self.atoms

    def rebuild(self, *children: Any) -> Index:
        return _with_atoms(self, children)

    @cached_property
    def value(self) -> int | None:
        """The number, if this is one."""
        return None if self.atoms else sum(coefficient for _, coefficient in self.terms)

    @cached_property
    def variable(self) -> Var | None:
        """The variable, if this is just one."""
        alone = len(self.atoms) == 1 and self.atoms[0].index is self
        return self.atoms[0] if alone and isinstance(self.atoms[0], Var) else None

    def evaluate(self, values: Mapping[Var, int]) -> int:
        result = 0
        for monomial, coefficient in self.terms:
            for atom in monomial:
                if isinstance(atom, Var):
                    coefficient *= values[atom]
                else:
                    inner = (c.evaluate(values) for c in atom.children if isinstance(c, Index))
                    coefficient *= atom.compute(*inner)
            result += coefficient
        return result

    def split(self, atom: Atom) -> tuple[Index, Index]:
        """`a` and `b` such that this is `a * atom + b`, and `b` has no such factor."""
        with_atom = {_without(m, atom): c for m, c in self.terms if atom in m}
        return from_terms(with_atom), Index(tuple(t for t in self.terms if atom not in t[0]))

    def stride(self, var: Var) -> Index | None:
        """What one step of `var` adds, if that is always the same."""
        if var not in self.variables:
            return ZERO
        return _stride(self, var)

    def __add__(self, other: Size) -> Index:
        return _add(self, other if type(other) is Index else as_index(other))

    def __mul__(self, other: Size) -> Index:
        return _multiply(self, other if type(other) is Index else as_index(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Size) -> Index:
        return _add(self, as_index(other), -1)

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __floordiv__(self, other: Size) -> Index:
        return divide(self, as_index(other))

    def __rfloordiv__(self, other: int) -> Index:
        return constant(other) // self

    def __mod__(self, other: Size) -> Index:
        return self - self // other * other

    def __rmod__(self, other: int) -> Index:
        return constant(other) % self

    def __bool__(self) -> bool:
        raise TypeError("an Index has no truth value: compare it, or use .value")

    def spell(self, text: Text) -> str:
        parts = [
            "*".join(([str(c)] if c != 1 or not monomial else []) + [text(a) for a in monomial])
            for monomial, c in self.terms
        ]
        return " + ".join(parts).replace("+ -1*", "- ").replace("+ -", "- ") or "0"


Size = Index | int
Shape = tuple[Index, ...]


def from_terms(terms: Mapping[Monomial, int]) -> Index:
    return Index(tuple([(x, terms[x]) for x in sorted(terms, key=_order) if terms[x]]))


@remembered
def _order(monomial: Monomial) -> tuple[object, ...]:
    return -len(monomial), *[atom.order for atom in monomial]


@remembered
def _with_atoms(index: Index, atoms: tuple[Index | Atom, ...]) -> Index:
    values = dict(zip(index.atoms, map(as_index, atoms), strict=True))
    terms: dict[Monomial, int] = {}
    for monomial, coefficient in index.terms:
        value = reduce(_multiply, map(values.__getitem__, monomial)) if monomial else ONE
        for part, times in value.terms:
            terms[part] = terms.get(part, 0) + times * coefficient
    return from_terms(terms)


@remembered
def constant(value: int) -> Index:
    return from_terms({(): value})


def as_index(value: Size | Atom) -> Index:
    if type(value) is int:  # for which `isinstance` would take long to fail
        return constant(value)
    if isinstance(value, Index):
        return value
    return value.index if isinstance(value, Atom) else constant(int(value))


def size(name: str) -> Index:
    return Var(name, None).index


def total(values: Iterable[Size]) -> Index:
    return as_index(sum(values))


def product(values: Iterable[Size]) -> Index:
    return as_index(math.prod(values))


@remembered
def _add(a: Index, b: Index, sign: int = 1) -> Index:
    terms = dict(a.terms)
    for monomial, coefficient in b.terms:
        terms[monomial] = terms.get(monomial, 0) + sign * coefficient
    return from_terms(terms)


@remembered
def _multiply(a: Index, b: Index) -> Index:
    terms: dict[Monomial, int] = {}
    for left, left_coefficient in a.terms:
        for right, right_coefficient in b.terms:
            factors = left + tuple(atom for atom in right if not (atom.is_test and atom in left))
            monomial = tuple(sorted(factors, key=lambda atom: atom.order))
            terms[monomial] = terms.get(monomial, 0) + left_coefficient * right_coefficient
    return from_terms(terms)


@remembered
def _stride(index: Index, var: Var) -> Index | None:
    step, rest = index.split(var)
    return None if var in step.variables or var in rest.variables else step


def _without(monomial: Monomial, atom: Atom) -> Monomial:
    position = monomial.index(atom)
    return monomial[:position] + monomial[position + 1 :]


ZERO = constant(0)
ONE = constant(1)


def at_most(a: Size, b: Size) -> bool:
    """Whether a <= b is provable."""
    return _never_negative(as_index(b) - a, _PROOF_DEPTH)


def within(index: Index, extent: Size) -> bool:
    """Whether 0 <= index < extent is provable."""
    return at_most(0, index) and at_most(index + 1, extent)


@remembered
def exact_quotient(a: Index, b: Index) -> Index | None:
    """a / b, if it is a polynomial."""
    if b is ZERO:
        return None
    quotient, remainder = _long_division(a, b)
    return quotient if remainder is ZERO else None


@remembered
def positive(operand: Index) -> Index:
    if at_most(1, operand):
        return ONE
    return ZERO if at_most(operand, 0) else Positive(operand).index


def extreme(largest: bool, a: Index, b: Index) -> Index:
    """max(a, b) == b and min(a, b) == a when a <= b."""
    for low, high in ((a, b), (b, a)):
        if at_most(low, high):
            return high if largest else low
    return Extreme(largest, *sorted((a, b), key=lambda side: side.brief)).index


@remembered
def divide(a: Index, b: Index) -> Index:
    """(q * b + r) // b == q + r // b, and r // b == 0 when 0 <= r < b."""
    if b is ONE or b is ZERO:
        return a
    if b.value is not None and b.value < 0:
        return divide(-a, -b)
    if within(a, b):
        return ZERO
    quotient, remainder = _long_division(a, b)
    if b.value is not None:
        carried = dict(remainder.terms).get((), 0) // b.value
        quotient, remainder = quotient + carried, remainder - carried * b.value
    if remainder is ZERO or within(remainder, b):
        return quotient
    if remainder.value == -1 or within(remainder + b, b):
        return quotient - 1
    for rule in (_cancel_factor, _join_divisions):
        if (simpler := rule(remainder, b)) is not None:
            return quotient + simpler
    return quotient + Div(remainder, b).index


def _cancel_factor(a: Index, b: Index) -> Index | None:
    """(g * x + y) // (g * c) == x // c when 0 <= y < g."""
    candidates = (_common_factor(b, term) for term in a.terms)
    for factor in dict.fromkeys([b, *candidates]):
        smaller = exact_quotient(b, factor)
        if factor is ONE or factor is b or smaller is None or not at_most(0, factor):
            continue
        x, y = _long_division(a, factor)
        if within(y, factor):
            return divide(x, smaller)
    return None


def _join_divisions(a: Index, b: Index) -> Index | None:
    """(x // c + k) // b == (x + k * c) // (c * b)."""
    if len(a.atoms) == 1 and isinstance(inner := a.atoms[0], Div):
        added = a - inner.index
        if added.value is not None:
            return divide(inner.dividend + added * inner.divisor, inner.divisor * b)
    return None


def _common_factor(index: Index, term: tuple[Monomial, int]) -> Index:
    atoms, coefficient = Counter(term[0]), term[1]
    for monomial, other in index.terms:
        atoms &= Counter(monomial)
        coefficient = math.gcd(coefficient, other)
    return from_terms({tuple(atoms.elements()): coefficient})


def _long_division(a: Index, b: Index) -> tuple[Index, Index]:
    """q and r with a == q * b + r, where b's first term divides no term of r."""
    lead, lead_coefficient = Counter(b.terms[0][0]), b.terms[0][1]
    quotient = ZERO
    # Each step cancels a term and adds only later ones. Tests, whose squares vanish, can
    # upset that order, so the steps are counted.
    for _ in range(len(a.terms) * 4):
        for monomial, coefficient in a.terms:
            if coefficient % lead_coefficient == 0 and lead <= Counter(monomial):
                rest = tuple((Counter(monomial) - lead).elements())
                step = from_terms({rest: coefficient // lead_coefficient})
                quotient, a = quotient + step, a - step * b
                break
        else:
            break
    return quotient, a


@remembered
def _never_negative(index: Index, depth: int) -> bool:
    if index.value is not None:
        return index.value >= 0
    if all(c > 0 for _, c in index.terms) and all(map(_is_natural, index.atoms)):
        return True
    if depth == 0 or len(index.terms) > _PROOF_TERMS:
        return False
    atom = max(index.atoms, key=lambda atom: atom.order)
    factor, rest = index.split(atom)
    if atom in factor.atoms:
        return False
    for rising in (True, False):
        if _never_negative(factor if rising else -factor, depth - 1):
            return any(
                all(_never_negative(goal, depth - 1) for goal in goals)
                for goals in _sufficient(atom, factor, rest, rising)
            )
    return False


def _sufficient(atom: Atom, factor: Index, rest: Index, rising: bool) -> Iterator[list[Index]]:
    """Lists of goals without `atom`, each enough to show factor * atom + rest >= 0."""
    if isinstance(atom, Extreme):
        goals = [factor * side + rest for side in atom.children]
        yield from ([[goal] for goal in goals] if atom.largest == rising else [goals])
    elif isinstance(atom, Div):
        # b * (a // b) lies in (a - b, a], and p >= 0 follows from b * p > -b.
        a, b = atom.children
        bound = a - b + 1 if rising else a
        if (times := exact_quotient(factor, b)) is not None:
            yield [times * bound + rest]
        else:
            yield [factor * bound + rest * b + b - 1]
        if rising:
            yield [a, rest]
    elif rising:
        if _is_natural(atom):
            yield [rest]
    elif atom.limit is not None:
        yield [factor * (atom.limit - constant(1)) + rest]


def _is_natural(atom: Atom) -> bool:
    return isinstance(atom, Var) or atom.limit is not None
