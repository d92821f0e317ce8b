"""Keep what was built from a segment's parameters for as long as they stay the same.

A call checks each weight's address and all of its contents. Torch's version counter would be
cheaper, but misses writes through `.data`, NumPy and fused optimizers, so it serves only where the
user asks for cheap checks. A weight that keeps changing becomes an ordinary input.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import attrgetter
from typing import Generic, TypeVar

import torch

from tenfuse.base.dtypes import Array
from tenfuse.frontends.torch.tensors import to_array
from tenfuse.runtime.contents import Contents
from tenfuse.system.locks import ProcessLock

Built = TypeVar("Built")
Constants = Mapping[int, Array]

# A checkpoint or two may be loaded, but a weight that changes more often is being trained.
MOST_CHANGES = 2
# Torch runs one graph for all modules of a kind, such as the layers of a stack.
_MOST_MODULES = 64

_address, _version = torch.Tensor.data_ptr, attrgetter("_version")


class _Snapshot(Generic[Built]):
    """What was built from one module's weights. It lets go of their memory when they die."""

    def __init__(self, weights: Sequence[torch.Tensor], threads: int | None, cheap: bool) -> None:
        self.built: Built | None = None
        self.addresses = tuple(map(_address, weights))
        self.versions = list(map(_version, weights)) if cheap else None
        self.contents = Contents(list(map(to_array, weights)), threads, sampled=cheap)
        self.references = [weakref.ref(weight, self.drop) for weight in weights]

    def drop(self, _: object = None) -> None:
        self.built, self.contents = None, Contents([], None)

    def current(self, weights: Sequence[torch.Tensor]) -> Built | None:
        """What was built, unless these weights, which lie at its addresses, have changed."""
        if self.versions is not None and list(map(_version, weights)) != self.versions:
            return None
        return None if self.contents.changed() else self.built

    def moved(self) -> set[int]:
        return {
            number
            for number, reference in enumerate(self.references)
            if (weight := reference()) is None
            or _address(weight) != self.addresses[number]
            or (self.versions is not None and _version(weight) != self.versions[number])
        }


class Frozen(Generic[Built]):
    """`build` gets the arguments, by position, that are to be constants.

    Checks are cheap unless there is `in_place`, which names those that are not worth a whole one.
    """

    def __init__(
        self,
        positions: Sequence[int],
        build: Callable[[Constants], Built],
        threads: int | None,
        in_place: Callable[[Constants], Collection[int]] | None,
    ) -> None:
        self._build, self._threads, self._changes = build, threads, Counter[int]()
        self._in_place, self._cheap = in_place, in_place is None
        # One attribute, so that another thread sees both change together.
        self._state: tuple[Sequence[int], dict[tuple[int, ...], _Snapshot[Built]]] = positions, {}
        self._lock = ProcessLock()

    def select(self, arguments: Sequence[torch.Tensor]) -> Built:
        positions, snapshots = self._state
        weights = [arguments[position] for position in positions]
        snapshot = snapshots.get(tuple(map(_address, weights)))
        if snapshot and (built := snapshot.current(weights)) is not None:
            return built
        with self._lock():
            return self._rebuild(arguments, was_written=snapshot is not None)

    def _rebuild(self, arguments: Sequence[torch.Tensor], was_written: bool) -> Built:
        positions, snapshots = self._state
        # Modules that are written together, as by one checkpoint, count as one change.
        changed = {
            key: each.moved().union(each.contents.changed() if was_written else ())
            for key, each in snapshots.items()
        }
        self._changes.update({positions[n] for numbers in changed.values() for n in numbers})
        for key in filter(changed.get, changed):
            snapshots[key].drop()  # Before its successor takes as much memory again.
        snapshots = {key: each for key, each in snapshots.items() if not changed[key]}
        constants = {
            position: to_array(arguments[position])
            for position in positions
            if self._changes[position] <= MOST_CHANGES
            and len(snapshots) < _MOST_MODULES
            and not (self._cheap and arguments[position].is_inference())  # It has no counter.
        }
        for position in self._in_place(constants) if self._in_place else ():
            del constants[position]
        snapshots = snapshots if len(constants) == len(positions) else {}
        self._state, self._in_place = (list(constants), snapshots), None
        weights = [arguments[position] for position in constants]
        snapshot = snapshots.get(key := tuple(map(_address, weights)))
        if snapshot and (built := snapshot.current(weights)) is not None:
            return built  # Another thread has just built it.
        # First, so that a write during the build shows in the next call.
        snapshot = _Snapshot[Built](weights, self._threads, self._cheap)
        snapshot.built = built = self._build(constants)
        snapshots[key] = snapshot
        return built
