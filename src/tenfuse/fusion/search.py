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
# A round that gains a smaller share than this is the last.
LEAST_GAIN = 1e-3
# The model cannot tell apart times that differ by this share.
TIE = 0.005
LONGEST_BUNDLE = 16
# A pair of kernels with so few stages is regrouped in every way, if their sizes sum to no more.
SMALL_REGION, SMALL_REGION_WORK = 12, 250


def search(check: Check) -> Partition:
    if not check.flow.size:
        return Partition(check.flow)
    line = line_up(check.flow, Partition(check.flow).ordered(), sides_first=True)
    greedy = fuse_greedily(check).ordered()
    plan = min(cheapest_runs(check, _bundle(check, line)), greedy, key=check.seconds)
    settled: set[tuple[Group, Group]] = set()
    for _ in range(ROUNDS):
        before = check.seconds(plan)
        plan = _move_borders(check, plan, settled)
        for sides_first in (False, True):
            plan = cheapest_runs(check, line_up(check.flow, plan, sides_first=sides_first))
        plan = recombine(check, plan)
        if check.seconds(plan) >= before * (1 - LEAST_GAIN):
            break
    plan = _merge_ties(check, plan, check.seconds(greedy))
    return Partition(check.flow, min(plan, greedy, key=check.seconds))


def _bundle(check: Check, line: list[Group]) -> list[Group]:
    """Join stages where a cut is unlikely to pay, for fewer runs to assess. Moves may undo this.

    A contraction decides the shape of a tile, so it starts a bundle and takes only its epilogue.
    """
    stages, flow = check.program.stages, check.flow
    if check.max_ops is not None:
        return line
    bundles = line[:1]
    for single in line[1:]:
        [stage], last = single, bundles[-1]
        if stages[min(last)].factors:
            follows = isinstance(stages[stage].kind, Map) and flow.consumers[max(last)] == [stage]
        else:
            follows = not stages[stage].factors and not last.isdisjoint(flow.producers[stage])
        short = len(last) < LONGEST_BUNDLE
        if follows and short and check.seconds([last | single]) < check.seconds([last, single]):
            bundles[-1] |= single
        else:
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
        if len(region) <= SMALL_REGION:
            for group in list_groups(check, region, SMALL_REGION_WORK) or ():
                check.verdict(group)  # for `recombine` to choose from
        best = min(moves(check, partition, *pair), key=check.seconds, default=pair)
        if check.seconds(best) < check.seconds(pair):
            partition.replace(pair, best)
        else:
            settled.add(pair)
    return partition.ordered()


def _merge_ties(check: Check, plan: list[Group], most_seconds: float) -> list[Group]:
    """In a tie one kernel beats two, since it needs no workspace between them."""
    partition = Partition(check.flow, plan)
    spare = most_seconds * (1 + 1e-12) - check.seconds(plan)  # so that rounding does not decide
    for earlier, later in neighbors(partition):
        pair = partition.owner[min(earlier)], partition.owner[min(later)]
        if pair[0] != pair[1] and check.refusal(partition, *pair) is None:
            loss = check.seconds([pair[0] | pair[1]]) - check.seconds(pair)
            if loss <= min(spare, TIE * check.seconds(pair)):
                partition.replace(pair, [pair[0] | pair[1]])
                spare -= loss
    return partition.ordered()
