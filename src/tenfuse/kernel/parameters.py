"""Which buffers a kernel takes, and which results it may write over an operand.

p1[i] = exp(p0[i])   ->   p0 is read and p1 written, and p1 may take the bytes of p0
"""

from __future__ import annotations

from typing import Protocol

from tenfuse.expr.value import Load
from tenfuse.ir.loops import Parameter
from tenfuse.ir.stages import Sort
from tenfuse.kernel.nests import Nest


class Nests(Protocol):
    """A plan for any target."""

    @property
    def nests(self) -> tuple[Nest, ...]: ...

    def is_parameter(self, load: Load) -> bool: ...


def _accesses(plan: Nests) -> list[tuple[Load, int, bool]]:
    """Each access to a parameter, with the position of its nest and whether it writes."""
    found = []
    for number, nest in enumerate(plan.nests):
        found += [(load, number, False) for load in nest.loads if plan.is_parameter(load)]
        found += [
            (task.place, number, True)
            for task in nest.tasks
            if task.place and plan.is_parameter(task.place)
        ]
    return found


def parameters(plan: Nests) -> list[Parameter]:
    accesses = _accesses(plan)
    written = {place.buffer for place, _, writes in accesses if writes}
    types = {place.buffer: place.dtype for place, _, _ in accesses}
    return [
        Parameter(name, types[name], name in written)
        for name in sorted(types, key=lambda x: int(x[1:]))
    ]


def overwritten(plan: Nests) -> frozenset[tuple[str, str]]:
    """A result may replace an operand that is read only where and before it is written."""
    first = plan.nests[0].anchor if plan.nests else None
    if first and isinstance(first.kind, Sort):  # It may come back to any of its keys.
        return frozenset()
    by_buffer: dict[str, list[tuple[Load, int, bool]]] = {}
    for access in _accesses(plan):
        by_buffer.setdefault(access[0].buffer, []).append(access)
    return frozenset(
        (new, old)
        for new, ((place, written_in, writes), *others) in by_buffer.items()
        if writes and not others
        for old, reads in by_buffer.items()
        if all(
            not also_writes
            and nest <= written_in
            and (x.index, x.dtype.bytes) == (place.index, place.dtype.bytes)
            for x, nest, also_writes in reads
        )
    )
