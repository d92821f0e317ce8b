"""The default policy: least modelled time, and for a small program never more than greedy's.

The start is the better of greedy's plan and the best cut of the whole program, lined up. Each round
then tries changes to neighboring kernels, cuts the kernels' own line anew, and recombines all the
groups met so far. Every step looks at a bounded neighborhood, so the work is about linear.

A large program gets only the first cut, and one more among its small kernels. The rest would take
most of the time to compile, and gains little on real networks.
"""

from __future__ import annotations

import math
from itertools import pairwise

from tenfuse.expr import ONE
from tenfuse.fusion.check import Check
from tenfuse.fusion.greedy import fuse_greedily
from tenfuse.fusion.moves import moves, neighbors
from tenfuse.fusion.partition import Group, Partition
from tenfuse.fusion.recombine import recombine
from tenfuse.fusion.runs import cheapest_runs, line_up
from tenfuse.fusion.subgroups import list_groups
from tenfuse.ir.stages import Map, indices
from tenfuse.ir.weights import weight_of

ROUNDS = 6
# A round that gains a smaller share than this is the last.
LEAST_GAIN = 1e-3
# The model cannot tell apart times that differ by this share.
TIE = 0.005
LONGEST_BUNDLE = 16
# In stages.
SMALL_PROGRAM, LONGEST_RECUT = 48, 24
# A pair of kernels with so few stages is regrouped in every way, if their sizes sum to no more.
SMALL_REGION, SMALL_REGION_WORK = 12, 250


def search(check: Check, *, thorough: bool = False) -> Partition:
    """With `thorough` or a `max_ops`, which keeps groups cheap to price, no program is large."""
    if not check.flow.size:
        return Partition(check.flow)
    line = line_up(check.flow, Partition(check.flow).ordered(), sides_first=True)
    if check.flow.size > SMALL_PROGRAM and check.max_ops is None and not thorough:
        plan = cheapest_runs(check, _bundle(check, _chain(check, line)), hasty=True)
        line = line_up(check.flow, plan, sides_first=False)
        plan = cheapest_runs(check, line, hasty=True, most_stages=LONGEST_RECUT)
        return Partition(check.flow, _merge_ties(check, plan, math.inf, hasty=True))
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


def _chain(check: Check, line: list[Group]) -> list[Group]:
    """Join, without pricing each step, the maps that take what precedes them element by element.

    A chain ends after each value that is also read outside it.
    """
    program, flow = check.program, check.flow
    chains: list[list[int]] = [[]]
    for [number] in line:
        stage, names = program.stages[number], {program.stages[n].name for n in chains[-1]}
        reads = {(load.index, load.guard) for load in stage.loads if load.buffer in names}
        is_plain = isinstance(stage.kind, Map) and stage.name not in program.homes
        if is_plain and reads == {(indices(stage.axes), ONE)} and len(names) < LONGEST_BUNDLE:
            chains[-1].append(number)
        else:
            chains.append([number])
    joined = []
    for chain in chains[1:]:
        ends = (n for n, x in enumerate(chain[:-1], 1) if not set(chain) >= set(flow.consumers[x]))
        for start, end in pairwise([0, *ends, len(chain)]):
            for piece in flow.pieces(frozenset(chain[start:end])):
                passes = check.seconds([piece]) < math.inf
                joined += [piece] if passes else [frozenset({n}) for n in sorted(piece)]
    return joined


def _bundle(check: Check, line: list[Group]) -> list[Group]:
    """Join stages where a cut is unlikely to pay, for fewer runs to assess. Moves may undo this.

    A contraction decides the shape of a tile, so it starts a bundle and takes only its epilogue.
    A stage that reads windows or pads may do better with what follows it.
    """
    stages, flow = check.program.stages, check.flow
    if check.max_ops is not None:
        return line
    bundles = line[:1]
    for group in line[1:]:
        stage, last = min(group), bundles[-1]
        if stages[min(last)].factors:
            follows = isinstance(stages[stage].kind, Map) and flow.consumers[max(last)] == [stage]
        else:
            follows = not stages[stage].factors and not last.isdisjoint(flow.producers[stage])
        names = {stages[n].name for n in last}
        reads = (load for load in stages[stage].loads if load.buffer in names)
        follows &= all(x.guard is ONE and all(i.variable for i in x.index) for x in reads)
        follows &= len(last) < LONGEST_BUNDLE
        if follows and check.seconds([last | group]) < check.seconds([last, group]):
            bundles[-1] |= group
        else:
            bundles.append(group)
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


def _is_light(check: Check, group: Group) -> bool:
    stages = (check.program.stages[n] for n in group)
    return len(group) <= LONGEST_RECUT and not any(weight_of(x, check.program) for x in stages)


def _merge_ties(
    check: Check, plan: list[Group], most_seconds: float, *, hasty: bool = False
) -> list[Group]:
    """In a tie one kernel beats two, since it needs no workspace between them.

    With `hasty` it prices only small new groups without weights. A cut misses those whose parts
    the line keeps apart, as the write of a cache does the two products of attention.
    """
    partition = Partition(check.flow, plan)
    spare = most_seconds * (1 + 1e-12) - check.seconds(plan)  # so that rounding does not decide
    for earlier, later in neighbors(partition):
        pair = partition.owner[min(earlier)], partition.owner[min(later)]
        if hasty and not (check.has_priced(both := pair[0] | pair[1]) or _is_light(check, both)):
            continue
        if pair[0] != pair[1] and check.refusal(partition, *pair) is None:
            loss = check.seconds([pair[0] | pair[1]]) - check.seconds(pair)
            if loss <= min(spare, TIE * check.seconds(pair)):
                partition.replace(pair, [pair[0] | pair[1]])
                spare -= loss
    return partition.ordered()
