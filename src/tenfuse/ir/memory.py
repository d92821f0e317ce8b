"""Memory plans: which blocks share bytes, in a form that holds for every shape.

A plan keeps which slot lies above which, and no offsets. One pass over the slots gives offsets
for any sizes: each starts where the highest of those below it ends.
"""

from __future__ import annotations

from tenfuse.base.records import record
from tenfuse.expr import Index


@record
class Block:
    """`size` is in bytes. Only blocks of one `space` may share."""

    name: str
    size: Index
    space: str = "main"


@record
class Slot:
    """One allocation, at whose start all `members` lie.

    `size` is in bytes, a multiple of `ALIGNMENT`. `below` are positions of earlier slots.
    """

    members: tuple[str, ...]
    size: Index
    below: tuple[int, ...]


Arrangement = tuple[Slot, ...]


@record
class MemoryPlan:
    """Each call uses the first of the lowest of these arrangements."""

    arrangements: tuple[Arrangement, ...]
