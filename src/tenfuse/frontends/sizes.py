"""The sizes of a graph under construction: its symbols, and the checks on them.

Two sizes that meet in an operator are taken to be equal from then on, under a check. With
`general`, nothing is assumed that the program does not demand: every free dim of an input is
its own symbol, and a broadcast dim may turn out to be 1.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tenfuse import expr
from tenfuse.base.errors import ModelError
from tenfuse.base.options import Dim
from tenfuse.expr import ONE, ZERO, Index, Shape, Size, Var, as_index
from tenfuse.expr.index import Atom
from tenfuse.ir.signature import Check, Source, Symbol

_TYPICAL_BATCH = 1
_TYPICAL_LENGTH = 128
NO_BROADCAST = "cannot broadcast a size of {} with a size of {}"


class Sizes:
    """Each check names the user's operator that made it."""

    def __init__(self, general: bool) -> None:
        self.general = general
        # For a size, the other sizes that have been checked to broadcast to it.
        self.covered: dict[Index, set[Index]] = {}
        # A dim that only states have is never assumed to be nonempty, since a stream starts so.
        self._state_dims, self._fed_dims = set[Var](), set[Var]()
        self._symbols: list[Symbol] = []
        self._guessed: set[Var] = set()
        self._named: dict[str, Index] = {}
        self._checks: dict[Index, Check] = {}
        self._equal: dict[Atom, Index] = {}
        self._resolutions: dict[Index, Index] = {}
        self._sources: list[Source] = []
        self._source: int | None = None

    @contextmanager
    def operator(self, name: str, kind: str) -> Iterator[None]:
        """Nodes and checks made inside belong to this operator of the user's."""
        self._sources.append(Source(name, kind))
        with self.resumed(len(self._sources) - 1):
            yield

    @contextmanager
    def resumed(self, source: int | None) -> Iterator[None]:
        """Nodes and checks made inside belong to the operator of this number."""
        outer, self._source = self._source, source
        try:
            yield
        finally:
            self._source = outer

    def computed_size(self) -> Var:
        """A symbol that the operator being built will define."""
        source = self._source is not None and self._sources[self._source]
        var, place = Var(f"n{len(self._symbols)}", None), source.name if source else "size"
        taken = sum(x.label.startswith(f"{place}#") for x in self._symbols)
        self._symbols.append(Symbol(var, f"{place}#{taken}", _TYPICAL_LENGTH, computed=True))
        return var

    @property
    def tests(self) -> tuple[Index, ...]:
        """Those of the checks so far, in the arm or the body being built."""
        return tuple(self._checks)

    def is_computed(self, size: Index) -> bool:
        return self._latest(size) >= 0

    def is_newer(self, size: Index, than: Index) -> bool:
        """Whether `size` has the computed symbol `than` in it, or one that was made after it."""
        return self._latest(size) >= self._latest(than)

    def declare(self, size: Index, dim: Dim, place: str) -> None:
        """Give a computed size, which is just a symbol, the user's name and bounds."""
        old = self._symbols[number := self._latest(size)]
        typical = dim.typical or min(old.typical, dim.max or old.typical)
        self._symbols[number] = replace(old, label=dim.name, typical=typical, most=dim.max)
        self._bound(size, dim, place)

    def resolve(self, size: Size) -> Index:
        """`size` in the light of the equalities learned so far."""
        index = given = as_index(size)
        if not self._equal or not index.atoms:
            return index
        if given not in self._resolutions:
            before = None
            while index is not before:
                before = index
                # In the order of learning, or a later one could hide the atom of an earlier one.
                for atom, equal in self._equal.items():
                    if atom.variables <= index.variables:
                        index = expr.rewrite(index, {atom: equal}.get)
            self._resolutions[given] = index
        return self._resolutions[given]

    def usually_at_most(self, a: Size, b: Size) -> bool:
        """Whether a <= b is provable, if need be by assuming that no axis is empty."""
        slack = self.resolve(as_index(b) - a)
        if expr.at_most(0, slack):
            return True
        filled = slack.variables - (self._state_dims - self._fed_dims)
        nonempty = expr.substitute(slack, {var: var.index + 1 for var in filled})
        symbols = {symbol.var for symbol in self._symbols if not symbol.computed}
        if self.general or not slack.variables <= symbols or not expr.at_most(0, nonempty):
            return False
        self.require(expr.less(-1, slack), "an axis is empty", assumption=True)
        return True

    def require(self, test: Index, message: str, *details: Size, assumption: bool = False) -> None:
        """Check `test` before each call. `message` has a `{}` for each of up to two details."""
        test, shown = self.resolve(test), tuple(map(self.resolve, details))
        if test is ZERO:
            raise self.error(message.format(*map(self._spell, shown)))
        if test is not ONE and test not in self._checks:
            tokens = [
                chr(n) if x.value is not None or "(" in str(x) else f"{chr(n)} ({self._spell(x)})"
                for n, x in enumerate(shown)
            ]
            text = self.blame(message.format(*tokens))
            self._checks[test] = Check(test, text, shown, assumption)

    def same(self, a: Size, b: Size, message: str, *, assumption: bool = False) -> Index:
        """Require a == b, and return the spelling to go on with."""
        a, b = self.resolve(a), self.resolve(b)
        self.require(expr.equal(a, b), message, a, b, assumption=assumption)
        # A symbol gives way to a formula, and a later symbol to an earlier one.
        for gone, kept in sorted([(b, a), (a, b)], key=lambda pair: pair[0].variable is None):
            atom = gone.atoms[0] if gone.atoms else None
            in_time = self._latest(gone) >= self._latest(kept)
            if atom and atom.index is gone and atom not in expr.walk(kept) and in_time:
                self._equal[atom] = kept
                self._resolutions.clear()
                return kept
        return min(a, b, key=lambda size: len(str(size)))

    def blame(self, message: str) -> str:
        """The message, after the name of the operator being built."""
        if self._source is None:
            return message
        source = self._sources[self._source]
        return f"{source.kind} {source.name!r}: {message}"

    def error(self, message: str) -> ModelError:
        return ModelError(self.blame(message))

    def _latest(self, size: Index) -> int:
        """The number of the last computed symbol in `size`, or -1."""
        symbols = enumerate(self._symbols)
        return max((n for n, x in symbols if x.computed and x.var in size.variables), default=-1)

    def _free_dim(self, spec: str | Dim | None, place: str, leads: bool) -> Index:
        dim = Dim(spec) if isinstance(spec, str) else spec or Dim("")
        if dim.name and dim.name in self._named and not self.general:
            size = self._named[dim.name]
        else:
            default = _TYPICAL_BATCH if leads or "batch" in dim.name.lower() else _TYPICAL_LENGTH
            typical = dim.typical or min(default, dim.max or default)
            var = Var(f"n{len(self._symbols)}", None)
            label = dim.name if dim.name and not self.general else place
            self._symbols.append(Symbol(var, label, typical))
            if not dim.typical and default == _TYPICAL_LENGTH:
                self._guessed.add(var)
            size = self._named[dim.name] = var.index
        self._bound(size, dim, place)
        return size

    def _bound(self, size: Index, dim: Dim, place: str) -> None:
        if dim.max is not None and (test := expr.less(size, dim.max + 1)) not in self._checks:
            message = f"{place} is \0, above its declared maximum of {dim.max}"
            self._checks[test] = Check(test, message, (size,), assumption=False)

    def _spell(self, size: Index) -> str:
        return re.sub(r"\bn(\d+)", lambda found: self._symbols[int(found[1])].label, str(size))


def natural(sizes: Sizes, size: Size) -> Index:
    sizes.require(expr.less(-1, size), "a size would be {}", size)
    return sizes.resolve(size)


def broadcast_shape(sizes: Sizes, *shapes: Sequence[Size], assume: bool = True) -> Shape:
    """The shape that NumPy's rule gives. Sizes that may be equal are, if that may be assumed."""
    result = [ONE] * max(map(len, shapes))
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            a, b = map(sizes.resolve, (result[axis], dim))
            result[axis] = _broadcast_dim(sizes, a, b, assume and not sizes.general)
    return tuple(map(sizes.resolve, result))


def _broadcast_dim(sizes: Sizes, a: Index, b: Index, assume: bool) -> Index:
    for first, second in ((a, b), (b, a)):
        if covers(sizes, first, second):
            return first
    if assume and expr.equal(a, b) is not ZERO:
        return sizes.same(a, b, NO_BROADCAST, assumption=True)
    sizes.require(expr.maximum(either(a, b, ONE), expr.equal(b, 1)), NO_BROADCAST, a, b)
    joint = a if expr.equal(a, 1) is ZERO else b if expr.equal(b, 1) is ZERO else _other(a, b)
    covered = sizes.covered.setdefault(joint, set())
    covered.update((a, b), sizes.covered.get(a, ()), sizes.covered.get(b, ()))
    return joint


def covers(sizes: Sizes, size: Index, other: Index) -> bool:
    """Whether `other` is already known to be `size` or 1."""
    return other is ONE or other is size or other in sizes.covered.get(size, ())


def either(size: Index, first: Index, second: Index) -> Index:
    return expr.maximum(expr.equal(size, first), expr.equal(size, second))


def _other(a: Index, b: Index) -> Index:
    """The one that is not 1, spelled as one atom so that products of such sizes stay short."""
    return expr.minimum(a * b, expr.maximum(a, b))
