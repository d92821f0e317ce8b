"""Tell, before each call, whether all that a trace built in is still the same."""

from __future__ import annotations

import ctypes
from collections.abc import Collection, Sequence
from functools import partial
from itertools import chain
from operator import call, is_
from typing import Any

from tenfuse.frontends.numpy.captured import native
from tenfuse.frontends.numpy.captured.readings import (
    MISSING,
    Listing,
    Reading,
    Slot,
    State,
    alike,
    look,
)
from tenfuse.frontends.numpy.captured.walk import Key, Walk
from tenfuse.runtime.contents import Contents

# So few objects are compared sooner than a summary of them is made.
_FEW = 32
_POINTER = ctypes.sizeof(ctypes.c_void_p)


class Watch:
    def __init__(self, walk: Walk, threads: int | None, cheap: bool) -> None:
        self._by_key = dict(walk.readings)
        self._places = {n: (place, id(array)) for n, (place, array) in enumerate(walk.arrays)}
        arrays = [array for _, array in walk.arrays]
        self._contents = Contents(arrays, threads, cheap) if arrays else None
        self.ignore(())

    def ignore(self, keys: Collection[Key | int]) -> None:
        """Those of readings and the ids of arrays, before the first call."""
        self._by_key = {key: x for key, x in self._by_key.items() if key not in keys}
        self._places = {n: entry for n, entry in self._places.items() if entry[1] not in keys}
        slots, listings, states = (
            [x for x in self._by_key.values() if type(x) is kind] for kind in (Slot, Listing, State)
        )
        self._readings: Sequence[Reading] = [*slots, *listings, *states]
        self._reads = [reading.read for reading in self._readings]
        self._bounds = len(slots), len(slots) + len(listings)
        self._last = self._summary([reading.value for reading in self._readings])
        self._slots, self._listings = slots, listings
        self._is_small = not (states or self._contents) and len(self._last[1]) <= _FEW

    def changed(self) -> str | None:
        """The place of one change."""
        try:
            if self._is_small and self._holds_the_same_objects():
                return None
            now = list(map(call, self._reads))
            summary = self._summary(now)
        except MISSING:
            now, summary = list(map(look, self._reads)), None
        if summary is None or summary[0] != self._last[0]:
            for reading, value in zip(self._readings, now, strict=True):
                if not reading.holds(value):
                    return reading.place
            self._last = summary or self._last  # Equal numbers have taken the place of some.
        # Last, since an array that has moved may have left its memory.
        for number in self._contents.changed() if self._contents else ():
            if number in self._places:
                return self._places[number][0]
        return None

    def accept(self, keys: Collection[Key]) -> None:
        """Another trace has added to these caches, which does not concern this one."""
        for key in keys:
            if type(reading := self._by_key.get(key)) is Listing:
                reading.value = reading.read()

    def _holds_the_same_objects(self) -> bool:
        for slot in self._slots:
            if slot.read() is not slot.value:
                return False
        for listing in self._listings:
            now, before = listing.read(), listing.value
            if len(now) != len(before) or (now and not all(map(is_, now, before))):
                return False
        return True

    def _summary(self, values: list[Any]) -> tuple[Any, tuple[Any, ...]]:
        """What is equal only for the same objects, and those, whose ids must stay theirs."""
        first, last = self._bounds
        listings = values[first:last]
        objects = (*values[:first], *chain.from_iterable(listings))
        # A tuple's items lie after its header. They compare there many times faster than by `is`.
        ids = ctypes.string_at(id(objects) + tuple.__basicsize__, _POINTER * len(objects))
        return (ids, list(map(len, listings)), values[last:]), objects


def interchangeable(old: Any, new: Any) -> bool:
    """Whether an argument that calls itself equal to one of a trace can stand for it."""
    if alike(old, new):
        return True
    if type(old) is not type(new):
        return False
    ours, theirs = _attributes(old), _attributes(new)
    if not ours and not theirs:
        return repr(old) in (repr(new), object.__repr__(old))
    if alike((*ours.items(),), (*theirs.items(),)):
        return True
    return (state := native.pickled(ours)) is not None and state == native.pickled(theirs)


def _attributes(value: Any) -> dict[str, Any]:
    slots = native.members(type(value)).items()
    return native.own_dict(value) | {name: look(partial(x.__get__, value)) for name, x in slots}
