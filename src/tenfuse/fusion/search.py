"""The default policy: least modelled time, and never more than greedy's.

The start is the better of greedy's plan and the best cut of the whole program, lined up. Each round
then tries changes to neighboring kernels, cuts the kernels' own line anew, and recombines all the
groups met so far. Every step looks at a bounded neighborhood, so the work is about linear.
"""

from __future__ import annotations

from tenfuse.fusion.check import Check
from tenfuse.fusion.greedy import fuse_greedily
from tenfuse.fusion.moves import moves, neighbors
from tenfuse.fusion.partition import Group, Partition
from tenfuse.fusion.recombine import recombine
from tenfuse.fusion.runs import cheapest_runs, line_up
from tenfuse.fusion.subgroups import list_groups
from tenfuse.ir.stages import Map

ROUNDS = 6
# A smaller gain is rounding.
GAIN = 1 - 1e-9
LONGEST_BUNDLE = 8
SMALL = 10
LIMIT = 200


def search(check: Check) -> Partition:
    if not check.flow.size:
        return Partition(check.flow)
    line = line_up(check.flow, Partition(check.flow).ordered(), sides_first=True)
    starts = cheapest_runs(check, _bundle(check, line)), fuse_greedily(check).ordered()
    plan = min(starts, key=check.seconds)
    settled: set[tuple[Group, Group]] = set()
    for _ in range(ROUNDS):
        before = check.seconds(plan)
        plan = _move_borders(check, plan, settled)
        for sides_first in (False, True):
            plan = cheapest_runs(check, line_up(check.flow, plan, sides_first=sides_first))
        plan = recombine(check, plan)
        if check.seconds(plan) >= before * GAIN:
            break
    return Partition(check.flow, plan)


def _bundle(check: Check, line: list[Group]) -> list[Group]:
    """Join each map to the stage before it, if it is its only reader, for fewer cuts to try."""
    bundles: list[Group] = []
    for single in line:
        [stage] = single
        if bundles and check.max_ops is None and isinstance(check.program.stages[stage].kind, Map):
            last = bundles[-1]
            private = check.flow.consumers[max(last)] == [stage] and len(last) < LONGEST_BUNDLE
            if private and check.seconds([last | single]) < check.seconds([last, single]):
                bundles[-1] |= single
                continue
        bundles.append(single)
    return bundles


def _move_borders(
    check: Check, plan: list[Group], settled: set[tuple[Group, Group]]
) -> list[Group]:
    partition = Partition(check.flow, plan)
    for pair in neighbors(partition):
        if pair in settled or pair[0] not in partition or pair[1] not in partition:
            continue
        region = frozenset().union(*pair, *partition.between(pair))
        if len(region) <= SMALL:
            for g in list_groups(check, region, LIMIT) or ():
                check.verdict(g)
        best = min(moves(check, partition, *pair), key=check.seconds, default=pair)
        if check.seconds(best) < check.seconds(pair) * GAIN:
            partition.replace(pair, best)
        else:
            settled.add(pair)
    return partition.ordered()
