"""Decide which of a segment's parameters are built into its model, and notice when they change.

A call checks each weight's address and version counter. Writes through `.data` or NumPy leave the
counter alone, so it also compares the contents: all of a small weight, and a sample of a large one.
A weight that keeps changing becomes an ordinary input.
"""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Generic, TypeVar

import numpy as np
import torch

from tenfuse.base.dtypes import Array
from tenfuse.frontends.torch.tensors import memory_order, to_array

Built = TypeVar("Built")

# A checkpoint or two may be loaded, but a weight that changes more often is being trained.
MOST_CHANGES = 2
# Torch runs one graph for all modules of a kind, such as the layers of a stack.
_MOST_MODULES = 64
_COMPARED_WHOLE_BYTES = 4096
_SAMPLES = 32

_address, _version = torch.Tensor.data_ptr, attrgetter("_version")


class _Snapshot(Generic[Built]):
    """What was built from one module's weights. It lets go of their memory when they die."""

    def __init__(self, weights: Sequence[torch.Tensor], built: Built) -> None:
        self.built: Built | None = built
        self.addresses = tuple(map(_address, weights))
        self.versions = list(map(_version, weights))
        self.samples = list(map(_sample, weights))
        self.contents = list(map(np.ndarray.tobytes, self.samples))
        self.references = [weakref.ref(weight, self.drop) for weight in weights]

    def drop(self, _: object = None) -> None:
        self.built, self.samples = None, []

    def holds_for(self, weights: Sequence[torch.Tensor]) -> bool:
        same_versions = list(map(_version, weights)) == self.versions
        return same_versions and list(map(np.ndarray.tobytes, self.samples)) == self.contents

    def changed(self) -> list[int]:
        return [
            number
            for number, reference in enumerate(self.references)
            if (weight := reference()) is None
            or (_address(weight), _version(weight))
            != (self.addresses[number], self.versions[number])
            or _sample(weight).tobytes() != self.contents[number]
        ]


def _sample(weight: torch.Tensor) -> Array:
    """A view, which shows later writes."""
    flat = to_array(weight).transpose(memory_order(weight)).reshape(-1)
    # An odd step does not stay in one column of a matrix whose width is even.
    return flat if flat.nbytes <= _COMPARED_WHOLE_BYTES else flat[:: flat.size // _SAMPLES | 1]


class Frozen(Generic[Built]):
    """`build` gets the arguments, by position, that are to be constants."""

    def __init__(
        self, positions: Sequence[int], build: Callable[[Mapping[int, Array]], Built]
    ) -> None:
        self._build, self._changes = build, Counter[int]()
        # One attribute, so that another thread sees both change together.
        self._state: tuple[Sequence[int], dict[tuple[int, ...], _Snapshot[Built]]] = positions, {}
        self._lock = threading.Lock()

    def select(self, arguments: Sequence[torch.Tensor]) -> Built:
        positions, snapshots = self._state
        weights = [arguments[position] for position in positions]
        snapshot = snapshots.get(tuple(map(_address, weights)))
        if snapshot and (built := snapshot.built) is not None and snapshot.holds_for(weights):
            return built
        with self._lock:
            return self._rebuild(arguments)

    def _rebuild(self, arguments: Sequence[torch.Tensor]) -> Built:
        positions, snapshots = self._state
        changed = {key: each.changed() for key, each in snapshots.items()}
        self._changes.update({positions[n] for numbers in changed.values() for n in numbers})
        for key in filter(changed.get, changed):
            snapshots[key].drop()  # Before its successor takes as much memory again.
        snapshots = {key: each for key, each in snapshots.items() if not changed[key]}
        kept = [
            position
            for position in positions
            if self._changes[position] <= MOST_CHANGES
            and len(snapshots) < _MOST_MODULES
            and not arguments[position].is_inference()  # It has no version counter.
        ]
        snapshots = snapshots if len(kept) == len(positions) else {}
        self._state = kept, snapshots
        weights = [arguments[position] for position in kept]
        snapshot = snapshots.get(key := tuple(map(_address, weights)))
        if snapshot and (built := snapshot.built) is not None and snapshot.holds_for(weights):
            return built  # Another thread has just built it.
        built = self._build({position: to_array(arguments[position]) for position in kept})
        snapshots[key] = _Snapshot(weights, built)
        return built
