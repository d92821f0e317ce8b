"""Hold each weight once, however many variants read it, and side by side in huge pages.

A call with few rows does little but stream the weights, so it feels each miss of the page tables.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tenfuse.base.dtypes import ALIGNMENT, Array
from tenfuse.runtime.archive import flat_bytes
from tenfuse.runtime.artifact import Artifact
from tenfuse.runtime.blocks import Block

_SAMPLES = 256


def settle_weights(artifact: Artifact, others: Iterable[Artifact]) -> Artifact:
    """A weight that one of `others` has too becomes that one. The rest move into one block."""
    known = {_sample(weight): weight for other in others for weight in other.weights}
    weights = [flat_bytes(weight) for weight in artifact.weights]
    offsets, end = {}, 0
    for position, weight in enumerate(weights):
        twin = known.get(_sample(weight))
        if twin is not None and np.array_equal(flat_bytes(twin), weight):
            weights[position] = twin
        else:
            offsets[position] = end
            end += weight.size + -weight.size % ALIGNMENT
    block = Block(end).bytes()
    for position, offset in offsets.items():
        home = block[offset : offset + weights[position].size]
        home[:], weights[position] = weights[position], home
    return replace(artifact, weights=tuple(weights))


def _sample(weight: Array) -> tuple[int, bytes]:
    # An odd step meets every byte of an element, where an even one may see only zeros.
    return weight.nbytes, flat_bytes(weight)[:: weight.nbytes // _SAMPLES | 1].tobytes()
