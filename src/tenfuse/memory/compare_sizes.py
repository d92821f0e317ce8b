"""Compare symbolic sizes cheaply.

    largest(64 * n, 128 * n, n * n)   ->   max(128 * n, n * n)

A proof that fails is far slower than one that succeeds, so a few numbers go first: most pairs of
sizes that are in no order show it at once.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from operator import le
from zlib import crc32

from tenfuse.expr import ZERO, Index, at_most
from tenfuse.expr.index import Extreme
from tenfuse.expr.node import remembered

_PROBES = 12
_PROBE_VALUES = (0, 1, 2, 7, 37, 1000, 100_003)


def covers(large: Index, small: Index) -> bool:
    """Whether `small` is provably at most `large`."""
    if large.value is not None and small.value is not None:
        return small.value <= large.value
    return all(map(le, _probed(small), _probed(large))) and at_most(small, large)


def maxima(sizes: Iterable[Index]) -> list[Index]:
    """Those that no other covers, or 0 if there are none."""
    kept: list[Index] = []
    for size in dict.fromkeys(sizes):
        if not any(covers(other, size) for other in kept):
            kept = [*(other for other in kept if not covers(size, other)), size]
    return kept or [ZERO]


def largest(sizes: Iterable[Index]) -> Index:
    """The maxima are in no provable order, so `expr.maximum` would only search in vain."""
    return reduce(lambda a, b: Extreme(True, *sorted((a, b), key=str)).index, maxima(sizes))


@remembered
def _probed(size: Index) -> tuple[int, ...]:
    def value(name: str, probe: int) -> int:
        return _PROBE_VALUES[crc32(f"{probe}{name}".encode()) % len(_PROBE_VALUES)]

    return tuple(
        size.evaluate({var: value(var.name, probe) for var in size.variables})
        for probe in range(_PROBES)
    )
