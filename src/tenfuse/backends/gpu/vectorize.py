"""Find the loads, or the stores, that together make an aligned vector of up to 16 bytes.

    x[n*i + 4*j], ..., x[n*i + 4*j + 3]   ->   one f32x4, if 4 divides n and x is aligned to 16

It is superword-level vectorization of memory accesses alone. Arithmetic stays scalar and in its
order, so a kernel gives the same bits with and without it. What cannot be proved is assumed as it
is at the typical sizes, and noted for the host to test.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import Any

from tenfuse.base.dtypes import DType
from tenfuse.base.records import record
from tenfuse.expr import Index, Var, less, product, total
from tenfuse.expr.index import Atom, Positive
from tenfuse.expr.node import Text
from tenfuse.expr.value import Load, Value

VECTOR_BYTES = 16


@record(eq=False)
class Vector(Value):
    """`lanes` elements from `first` on, all under its guard."""

    dtype: DType
    first: Load
    lanes: int

    @property
    def children(self) -> tuple[Load]:
        return (self.first,)

    def spell(self, text: Text) -> str:
        return f"vector{self.lanes}({self.first})"


# That a size, or the address of a buffer by its name, is a multiple of a power of two.
Assumption = tuple[Any, int]


class Vectorizer:
    """Buffers in `aligned` start at a multiple of 16. Without `typical`, nothing is assumed."""

    def __init__(self, aligned: Container[str], typical: Mapping[Var, int] | None) -> None:
        self.aligned, self.typical = aligned, typical
        self.assumptions: dict[Assumption, None] = {}

    def pack(self, accesses: Iterable[Load]) -> dict[Load, tuple[Vector, int]]:
        """The vector and the lane of each access that has one. All of them must be carried out."""
        left, packed = list(dict.fromkeys(accesses)), dict[Load, tuple[Vector, int]]()
        for lanes in (16, 8, 4, 2):
            rows: dict[tuple[str, Index], dict[int, Load]] = {}
            for x in left:
                if x not in packed and lanes * x.dtype.bytes <= VECTOR_BYTES:
                    lane = self._remainder(x.index[0], lanes, [])
                    if lane is not None:
                        rows.setdefault((x.buffer, x.index[0] - lane), {}).setdefault(lane, x)
            for row in rows.values():
                if len(row) == lanes and (vector := self._vector(row)):
                    packed |= {x: (vector, lane) for lane, x in row.items()}
        return packed

    def _vector(self, row: Mapping[int, Load]) -> Vector | None:
        first, lanes, needs = row[0], len(row), list[Assumption]()
        self._remainder(first.index[0], lanes, needs)
        if first.buffer not in self.aligned:
            needs.append((first.buffer, lanes * first.dtype.bytes))
        guards = [x.guard for x in row.values()]
        if len({*guards}) > 1:
            common = set.intersection(*({*guard.atoms} for guard in guards))
            guards = [self._for_all_lanes(guard, common, lanes, needs) for guard in guards]
        if len({*guards}) > 1 or (needs and self.typical is None):
            return None
        self.assumptions |= dict.fromkeys(needs)
        return Vector(first.dtype, Load(first.dtype, first.buffer, first.index, guards[0]), lanes)

    def _for_all_lanes(
        self, guard: Index, common: set[Atom], lanes: int, needs: list[Assumption]
    ) -> Index:
        """4*q + r > 0 is 4*q + 4 > 0, for r from 1 to 4."""

        def rounded(test: Atom) -> Index:
            if not isinstance(test, Positive) or test in common:
                return test.index
            remainder = self._remainder(test.operand, lanes, needs) or 0
            return less(0, test.operand + -remainder % lanes)

        return guard.rebuild(*map(rounded, guard.atoms))

    def _remainder(self, index: Index, lanes: int, needs: list[Assumption]) -> int | None:
        """index % lanes, if that is the same for all threads, given what is added to `needs`."""
        # The index as a polynomial in what varies within a launch. Its coefficients are sizes.
        coefficients: dict[tuple[Atom, ...], list[Index]] = {}
        for monomial, factor in index.terms:
            if factor % lanes:
                size = product(x.index for x in monomial if _is_size(x)) * factor
                varying = tuple(x for x in monomial if not _is_size(x))
                coefficients.setdefault(varying, []).append(size)
        sizes = {varying: total(terms) for varying, terms in coefficients.items()}
        if self.typical is None and any(size.atoms for size in sizes.values()):
            return None
        remainders = {x: size.evaluate(self.typical or {}) % lanes for x, size in sizes.items()}
        if any(varying and remainder for varying, remainder in remainders.items()):
            return None
        needs += [(size - remainders[x], lanes) for x, size in sizes.items() if size.atoms]
        return remainders.get((), 0)


def _is_size(atom: Atom) -> bool:
    return not atom.reads_data and all(x.extent is None for x in atom.variables)
