"""Sizes and indices: polynomials over variables, floor divisions, minima and tests.

    (i * n + j) // n == i    and    (x // 8) * 8 + x % 8 == x     where 0 <= j < n

Building an `Index` simplifies it. A remainder is spelled `x - n * (x // n)`, so it recombines
with its quotient by plain cancellation. A divisor is taken to be positive: it is zero only
for the shape of an empty tensor, where no index is ever used. Tests are 0 or 1, so their
product is a conjunction.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

from tenfuse.expr.node import Node, remembered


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
        return self.depth, str(self)

    @cached_property
    def index(self) -> Index:
        return Index((((self,), 1),))

    @property
    def limit(self) -> Index | None:
        """For the atoms that lie in `[0, limit)`."""
        return constant(2) if self.is_test else None

    def compute(self, *children: int) -> int:
        raise NotImplementedError(self)


@dataclass(frozen=True, eq=False, repr=False)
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

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, repr=False)
class Div(Atom):
    dividend: Index
    divisor: Index

    @property
    def children(self) -> tuple[Index, Index]:
        return self.dividend, self.divisor

    def rebuild(self, *children: Any) -> Index:
        return simplify.divide(*children)

    def compute(self, *children: int) -> int:
        return children[0] // max(children[1], 1)

    def __str__(self) -> str:
        return f"div({self.dividend}, {self.divisor})"


@dataclass(frozen=True, eq=False, repr=False)
class Extreme(Atom):
    """The larger or the smaller of two indices."""

    largest: bool
    first: Index
    second: Index

    @property
    def children(self) -> tuple[Index, Index]:
        return self.first, self.second

    def rebuild(self, *children: Any) -> Index:
        return simplify.extreme(self.largest, *children)

    def compute(self, *children: int) -> int:
        return max(children) if self.largest else min(children)

    def __str__(self) -> str:
        return f"{'max' if self.largest else 'min'}({self.first}, {self.second})"


@dataclass(frozen=True, eq=False, repr=False)
class Positive(Atom):
    operand: Index
    is_test = True

    @property
    def children(self) -> tuple[Index]:
        return (self.operand,)

    def rebuild(self, *children: Any) -> Index:
        return simplify.positive(*children)

    def compute(self, *children: int) -> int:
        return int(children[0] > 0)

    def __str__(self) -> str:
        return f"[{self.operand} > 0]"


Monomial = tuple[Atom, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Index(Node):
    """A sum of terms, highest degree first. `==` holds between equal normal forms."""

    terms: tuple[tuple[Monomial, int], ...]

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        return tuple(dict.fromkeys(atom for monomial, _ in self.terms for atom in monomial))

    @property
    def children(self) -> tuple[Atom, ...]:
        return self.atoms

    def rebuild(self, *children: Any) -> Index:
        values = dict(zip(self.atoms, map(as_index, children), strict=True))
        terms: dict[Monomial, int] = {}
        for monomial, coefficient in self.terms:
            for part, times in reduce(_multiply, map(values.__getitem__, monomial), ONE).terms:
                terms[part] = terms.get(part, 0) + times * coefficient
        return from_terms(terms)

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
        return _add(self, as_index(other))

    def __mul__(self, other: Size) -> Index:
        return _multiply(self, as_index(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Size) -> Index:
        return self + as_index(other) * -1

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __floordiv__(self, other: Size) -> Index:
        return simplify.divide(self, as_index(other))

    def __rfloordiv__(self, other: int) -> Index:
        return constant(other) // self

    def __mod__(self, other: Size) -> Index:
        return self - self // other * other

    def __rmod__(self, other: int) -> Index:
        return constant(other) % self

    def __bool__(self) -> bool:
        raise TypeError("an Index has no truth value: compare it, or use .value")

    def __str__(self) -> str:
        parts = [
            "*".join(([str(c)] if c != 1 or not monomial else []) + [str(a) for a in monomial])
            for monomial, c in self.terms
        ]
        return " + ".join(parts).replace("+ -1*", "- ").replace("+ -", "- ") or "0"


Size = Index | int
Shape = tuple[Index, ...]


def from_terms(terms: Mapping[Monomial, int]) -> Index:
    kept = [term for term in terms.items() if term[1]]
    kept.sort(key=lambda term: (-len(term[0]), [atom.order for atom in term[0]]))
    return Index(tuple(kept))


@remembered
def constant(value: int) -> Index:
    return from_terms({(): value})


def as_index(value: Size | Atom) -> Index:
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
def _add(a: Index, b: Index) -> Index:
    terms = dict(a.terms)
    for monomial, coefficient in b.terms:
        terms[monomial] = terms.get(monomial, 0) + coefficient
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

# The rules build indices, and the operators above apply the rules.
from tenfuse.expr import simplify  # noqa: E402
