"""One look at one object, which can be taken again and compared.

A `Slot` holds one object and a `Listing` several, which must stay the same objects or equal plain
values. A `State` is a value that is made afresh for each look.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfuse.frontends.numpy.borrowed import real

ABSENT = object()
# What reading a missing item, an unset slot or an empty cell raises.
MISSING = (LookupError, AttributeError, ValueError)
PLAIN = frozenset((int, float, complex, bool, str, bytes, type(None), *np.sctypeDict.values())) - {
    np.void,
    np.object_,
}


def look(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except MISSING:
        return ABSENT


def alike(old: Any, new: Any) -> bool:
    """Whether no code could tell them apart, but by `is`."""
    old, new = real(old), real(new)
    if old is new:
        return True
    if (kind := type(old)) is not type(new):
        return False
    if kind is tuple or (issubclass(kind, tuple) and not hasattr(old, "__dict__")):
        return len(old) == len(new) and all(map(alike, old, new))
    if kind in (int, str, bytes):
        return bool(old == new)
    if kind in PLAIN and issubclass(kind, np.generic):
        return bool((old.dtype, old.tobytes()) == (new.dtype, new.tobytes()))
    # Text tells -0.0 from 0.0, and makes NaN equal to itself.
    return kind in PLAIN and repr(old) == repr(new)


@dataclass(eq=False, slots=True)
class Reading:
    """`place` is how the user's code would spell it."""

    place: str
    read: Callable[[], Any]
    value: Any

    def holds(self, now: Any) -> bool:
        raise NotImplementedError

    def was_filled(self, now: Any) -> bool:
        """Whether something was only added, as to a cache."""
        return False


@dataclass(eq=False, slots=True)
class Slot(Reading):
    write: Callable[[Any], None] | None = None

    def holds(self, now: Any) -> bool:
        return alike(self.value, now)

    def was_filled(self, now: Any) -> bool:
        return self.value is None or self.value is ABSENT


@dataclass(eq=False, slots=True)
class Listing(Reading):
    """With `counts`, it lists the names of attributes, and that tells which of them matter."""

    counts: Callable[[Any], bool] | None = None

    def holds(self, now: Any) -> bool:
        if now is ABSENT:
            return False
        if self.counts is not None:
            return not any(map(self.counts, {*self.value} ^ {*now}))
        return len(now) == len(self.value) and all(map(alike, self.value, now))

    def was_filled(self, now: Any) -> bool:
        return len(now) > len(self.value) and {*map(id, self.value)} <= {*map(id, now)}


@dataclass(eq=False, slots=True)
class State(Reading):
    def holds(self, now: Any) -> bool:
        return bool(now == self.value)
