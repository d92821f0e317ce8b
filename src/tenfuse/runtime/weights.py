"""Hold each weight once in a process, however many models read it, and side by side in huge pages.

A call with few rows does little but stream the weights, so it feels each miss of the page tables.
"""

from __future__ import annotations

from dataclasses import replace
from weakref import WeakValueDictionary

import numpy as np

from tenfuse.base.dtypes import ALIGNMENT, Array
from tenfuse.runtime.archive import flat_bytes
from tenfuse.runtime.artifact import Artifact
from tenfuse.runtime.blocks import Block
from tenfuse.system.files import release_pages

_SAMPLES = 256
# A weight that is shared keeps its whole block alive. So blocks are bounded, and a weight that
# unrelated models may well have in common is not shared.
_MOST_BLOCK_BYTES = 64 << 20
_LEAST_SHARED_BYTES = 4 << 10
_BYTES_AT_ONCE = 16 << 20

_by_sample: WeakValueDictionary[tuple[int, bytes], Array] = WeakValueDictionary()
_by_identity: WeakValueDictionary[int, Array] = WeakValueDictionary()


class WeightStore:
    """Takes weights one at a time, so that each one's source can go before the next is made."""

    def __init__(self, expected_bytes: int) -> None:
        self._block_bytes = min(expected_bytes, _MOST_BLOCK_BYTES)
        self._free = np.empty(0, np.uint8)

    def keep(self, weight: Array) -> Array:
        """Its bytes, where they will stay. Nothing may write to them."""
        if (kept := _as_kept(weight)) is not None:
            return kept
        source = flat_bytes(weight)
        parts = [slice(n, n + _BYTES_AT_ONCE) for n in range(0, source.size, _BYTES_AT_ONCE)]
        # An odd step meets every byte of an element, where an even one may see only zeros.
        sample = source.size, source[:: source.size // _SAMPLES | 1].tobytes()
        kept = _by_sample.get(sample)
        if kept is None or not all(np.array_equal(kept[x], source[x]) for x in parts):
            kept = self._allocate(source.size)
            for part in parts:
                release_pages(source)
                kept[part] = source[part]
            _by_identity[id(kept)] = kept
            if source.size >= _LEAST_SHARED_BYTES:
                _by_sample[sample] = kept
        release_pages(source)
        return kept

    def _allocate(self, size: int) -> Array:
        if self._free.size < max(size, 1):
            self._free = Block(max(size, self._block_bytes)).bytes()
        place, self._free = self._free[:size], self._free[size + -size % ALIGNMENT :]
        return np.asarray(place.data)  # which, unlike `place`, is the base of its own views


def settle_weights(artifact: Artifact) -> Artifact:
    """With weights that are in place for running, and depend on no file."""
    loose = (x for x in artifact.weights if _as_kept(x) is None)
    store = WeightStore(sum(x.nbytes + ALIGNMENT for x in loose))
    return replace(artifact, weights=tuple(map(store.keep, artifact.weights)))


def _as_kept(weight: Array) -> Array | None:
    """If it is a kept weight, or a plain view of all of one."""
    kept = _by_identity.get(id(weight), _by_identity.get(id(weight.base)))
    is_whole = kept is not None and kept.size == weight.nbytes and weight.flags.c_contiguous
    return kept if is_whole else None
