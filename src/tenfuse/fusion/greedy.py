"""The score-and-greedy policy of CANN AutoFuse, and the policy `none`.

Each round lists the pairs of groups that pass the check, sorts them, and fuses in that order. A
member that has joined a group in this round stands for that group, and is checked again.

    A-B-C-D with max_ops=3:   order AB, BC, CD gives ABC | D;   order CD, AB, BC gives AB | CD
"""

from __future__ import annotations

import random

from tenfuse.fusion.check import Check
from tenfuse.fusion.partition import Group, Partition
from tenfuse.ir.stages import Stages
from tenfuse.kernel.refusals import Refusal

ROUNDS = 10

Sizes = dict[str, tuple[int, int]]


def fuse_greedily(check: Check, partition: Partition | None = None) -> Partition:
    partition = partition or Partition(check.flow)
    sizes = comparable_sizes(check.program)
    for _ in range(ROUNDS):
        changed = False
        for first, second in ranked_pairs(partition, sizes):
            now = partition.owner[min(first)], partition.owner[min(second)]
            # Whether the pair belonged on the list is asked only now, when it matters.
            if now[0] == now[1] or isinstance(check.verdict(first | second), Refusal):
                continue
            if check.refusal(partition, *now) is None:
                changed |= partition.replace(now, [now[0] | now[1]])
        if not changed:
            break
    return partition


def ranked_pairs(partition: Partition, sizes: Sizes) -> list[tuple[Group, Group]]:
    """By memory saved, larger first; then by proximity, smaller first; then by position."""
    facts = {g: (partition.flow.touched(g), min(g), max(g)) for g in partition.ordered()}

    def score(pair: tuple[Group, Group]) -> tuple[int, ...]:
        (tensors, low, high), (other_tensors, other_low, other_high) = map(facts.__getitem__, pair)
        saved = [sizes[name] for name in tensors & other_tensors]
        return (
            -sum(typical for typical, _ in saved),
            -sum(generic for _, generic in saved),
            max(abs(low - other_high), abs(other_low - high)),
            *sorted((low, other_low)),
        )

    return sorted(partition.pairs(), key=score)


def comparable_sizes(program: Stages) -> Sizes:
    """Each tensor's bytes at the typical sizes and at a large point with no coincidences.

    Symbolic sizes are only partly ordered. These pairs are totally ordered, and agree with every
    order that can be proved.
    """
    typical = program.signature.typical
    draws = random.Random(0)
    generic = {symbol: draws.randrange(1 << 40, 1 << 41) for symbol in typical}
    values = {s: (s.evaluate(typical), s.evaluate(generic)) for s in set(program.bytes.values())}
    return {name: values[size] for name, size in program.bytes.items()}


def fuse_operators(check: Check) -> Partition:
    """One kernel for each of the user's operators, or as few as the check allows."""
    partition = Partition(check.flow)
    operators: dict[int, list[int]] = {}
    for number, stage in enumerate(check.program.stages):
        if stage.source is not None and stage.fusible:
            operators.setdefault(stage.source, []).append(number)
    for stages in operators.values():
        for piece in check.flow.pieces(frozenset(stages)):
            members = {partition.owner[stage] for stage in piece}
            if not partition.between(members) and not isinstance(check.verdict(piece), Refusal):
                partition.replace(members, [piece])
    return fuse_greedily(Check(check.program, check.scheduler, max_ops=1), partition)
