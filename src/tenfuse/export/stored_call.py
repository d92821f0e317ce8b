"""The call that `make check` repeats, in the format that `templates/check.c` describes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError
from tenfuse.runtime.archive import flat_bytes
from tenfuse.runtime.arguments import as_input, seeded_array
from tenfuse.runtime.artifact import Artifact, TensorInfo

Run = Callable[[Mapping[str, Array]], Mapping[str, Array]]
# For the random draws of the stored call.
KEY = 1


def stored_call(
    artifact: Artifact, run: Run, feeds: Mapping[str, Array] | None
) -> list[bytes | Array]:
    """Without `feeds`, the first made-up input that the model takes, or else one it refuses."""
    ports = (*artifact.feeds, *artifact.states)

    def call(feeds: Mapping[str, Array]) -> list[bytes | Array]:
        outputs, inputs = run(feeds), [as_input(feeds[port.name], port) for port in ports]
        results = [outputs[port.name] for port in artifact.results if port.name in outputs]
        states = zip(inputs[len(artifact.feeds) :], artifact.outputs[len(results) :], strict=False)
        results += [outputs[x.name] if outputs[x.name].size else old for old, x in states]
        return encode(inputs, results)

    if feeds is not None:
        return call(feeds)
    for made_up in _made_up(ports, artifact.typical_shapes):
        with suppress(InputError):
            return call(made_up)
    return encode([*made_up.values()], None)


def encode(inputs: Sequence[Array], outputs: Sequence[Array] | None) -> list[bytes | Array]:
    pieces: list[bytes | Array] = [np.int64(outputs is None).tobytes()]
    for array in (*inputs, *(outputs or ())):
        pieces += [np.array(array.shape, np.int64).tobytes(), flat_bytes(array)]
    return pieces


def _made_up(
    ports: Sequence[TensorInfo], shapes: Mapping[str, tuple[int, ...]]
) -> Iterator[dict[str, Array]]:
    random = np.random.default_rng(0)
    seeded = {x.name: np.asarray(seeded_array(random, shapes[x.name], x.dtype)) for x in ports}
    yield seeded
    for value in (1, 0):
        yield {
            name: np.full_like(array, value) if array.dtype.kind in "biu" else array
            for name, array in seeded.items()
        }
