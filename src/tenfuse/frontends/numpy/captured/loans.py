"""Make inputs of the arrays in some slots: put stand-ins there for a trace, and feed them later."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.frontends.numpy import trees
from tenfuse.frontends.numpy.borrowed import Borrowed, real
from tenfuse.frontends.numpy.captured.readings import PLAIN, Slot, look
from tenfuse.frontends.numpy.captured.walk import Key, Walk
from tenfuse.system.locks import ProcessLock

_lock = ProcessLock()
# Each slot that holds stand-ins now, with those.
_lent: dict[Slot, Any] = {}


class Loan:
    """A slot that holds an array, or tuples of arrays and plain values."""

    def __init__(self, slot: Slot, number: int) -> None:
        self.slot, self._leaves = slot, list[Any]()
        self._layout = trees.flatten(slot.value, self._leaves, _describe)
        paths = trees.paths(self._layout, f"captured {number}: {slot.place}")
        pairs = enumerate(zip(paths, self._leaves, strict=True))
        self._inputs = {name: at for at, (name, leaf) in pairs if type(leaf) not in PLAIN}
        self.arrays: Mapping[str, Array] = {x: self._leaves[n] for x, n in self._inputs.items()}

    def feed(self, feeds: dict[str, Any]) -> bool:
        """Adds what the slot holds now, unless that has other types or shapes."""
        leaves: list[Any] = []
        if trees.flatten(look(self.slot.read), leaves, _describe) != self._layout:
            return False
        for name, position in self._inputs.items():
            feeds[name] = real(leaves[position])
        return True

    def stand_ins(self, traced: Mapping[str, Any]) -> Any:
        leaves = list(self._leaves)
        for name, position in self._inputs.items():
            leaves[position] = Borrowed(traced[name], leaves[position])
        return trees.rebuild(self._layout, iter(leaves))

    def let_go(self) -> Mapping[str, Array]:
        """Of the arrays that were traced, which others may replace."""
        arrays, self.arrays, self._leaves, self.slot.value = self.arrays, {}, [], None
        return arrays


def loans_in(walk: Walk, wanted: Callable[[Array], bool]) -> dict[Key, Loan]:
    """Those of the slots that have a wanted array."""
    slots = [(key, x) for key, x in walk.readings.items() if isinstance(x, Slot) and x.write]
    loans = {key: Loan(x, n) for n, (key, x) in enumerate(slots) if _can_lend(x.value)}
    return {key: loan for key, loan in loans.items() if any(map(wanted, loan.arrays.values()))}


def _can_lend(value: Any) -> bool:
    if type(value) is tuple or (issubclass(type(value), tuple) and hasattr(value, "_make")):
        return all(type(item) in PLAIN or _can_lend(item) for item in value)
    with suppress(UnsupportedError):
        return type(value) in (np.ndarray, np.memmap) and DType.of(value.dtype).numpy == value.dtype
    return False


def _describe(leaf: Any) -> Any:
    if (kind := type(leaf := real(leaf))) in (np.ndarray, np.memmap):
        return leaf.dtype, leaf.shape, leaf.flags.c_contiguous
    return kind, repr(leaf) if kind in PLAIN else None


@contextmanager
def lent(loans: Sequence[Loan], traced: Mapping[str, Any]) -> Iterator[None]:
    try:
        with _lock():
            for loan in loans:
                if look((slot := loan.slot).read) is not slot.value or not slot.write:
                    raise UnsupportedError(f"another thread is changing {slot.place}")
                _lent[slot] = loan.stand_ins(traced)
                slot.write(_lent[slot])
        yield
    finally:
        _give_back([loan.slot for loan in loans])


def _give_back(slots: Sequence[Slot]) -> None:
    with _lock():
        for slot in slots:
            if slot in _lent and _lent.pop(slot) is look(slot.read) and slot.write:
                slot.write(slot.value)


# The thread that would give them back does not live on in a child.
os.register_at_fork(after_in_child=lambda: _give_back(list(_lent)))
