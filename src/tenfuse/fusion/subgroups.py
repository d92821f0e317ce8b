"""List the groups that could form inside a region of the program.

a -> b -> c and a -> c:   a, b, c, ab, bc and abc, but not ac, which b would have to interrupt
"""

from __future__ import annotations

from collections.abc import Iterator

from tenfuse.fusion.check import Check
from tenfuse.fusion.partition import Group


def list_groups(check: Check, region: Group, limit: int) -> list[Group] | None:
    """Every connected group in `region` that no path leaves and enters again, within `max_ops`.

    None if their sizes add up to more than `limit`. A group that the scheduler refuses is still
    grown, since a larger one may pass.
    """
    flow, stages = check.flow, sorted(region)
    bit = {stage: 1 << number for number, stage in enumerate(stages)}
    above, below = dict(bit), dict(bit)
    users: dict[str, int] = {}
    for stage in stages:
        for producer in flow.producers[stage]:
            above[stage] |= above.get(producer, 0)
        for name in flow.tensors[stage]:
            users[name] = users.get(name, 0) | bit[stage]
    for stage in reversed(stages):
        for consumer in flow.consumers[stage]:
            below[stage] |= below.get(consumer, 0)

    def members(mask: int) -> Iterator[int]:
        while mask:
            yield stages[(mask & -mask).bit_length() - 1]
            mask &= mask - 1

    groups = []
    seen = set(bit.values())
    pending = [(above[stage], below[stage]) for stage in stages]
    while pending:
        ancestors, descendants = pending.pop()
        group = frozenset(members(ancestors & descendants))
        if check.plain_refusal(group):
            continue
        groups.append(group)
        if (limit := limit - len(group)) < 0:
            return None
        neighbors = 0
        for name in flow.touched(group):
            neighbors |= users[name]
        for stage in members(neighbors & ~(ancestors & descendants)):
            grown = ancestors | above[stage], descendants | below[stage]
            if (hull := grown[0] & grown[1]) not in seen:
                seen.add(hull)
                pending.append(grown)
    return groups
