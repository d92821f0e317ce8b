"""Hold each weight once, however many variants read it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tenfuse.artifact import Artifact
from tenfuse.dtypes import Array
from tenfuse.runtime.archive import flat_bytes

_SAMPLES = 256


def sharing_weights(artifact: Artifact, others: Iterable[Artifact]) -> Artifact:
    """With each weight that one of `others` has too, byte for byte, replaced by that one."""
    known = {_sample(weight): weight for other in others for weight in other.weights}

    def shared(weight: Array) -> Array:
        twin = known.get(_sample(weight))
        if twin is not None and np.array_equal(flat_bytes(twin), flat_bytes(weight)):
            return twin
        return weight

    return replace(artifact, weights=tuple(map(shared, artifact.weights)))


def _sample(weight: Array) -> tuple[int, bytes]:
    # An odd step meets every byte of an element, where an even one may see only zeros.
    return weight.nbytes, flat_bytes(weight)[:: weight.nbytes // _SAMPLES | 1].tobytes()
