"""Build the best plan out of every group that has been assessed so far, whatever proposed it.

    plan A BC DE F,  also assessed AB, CD, EF   ->   AB CD EF,  which no change to one pair reaches

The stages are lined up as the present plan runs them. A beam of partial plans moves along that
line, each covering its first uncovered stage with a group that begins there. The present plan
always stays in the beam, so the result is no slower. Sets of stages are bits, counted from the
first uncovered stage.
"""

from __future__ import annotations

import heapq
from typing import NamedTuple

from tenfuse.fusion.check import Check
from tenfuse.fusion.partition import Group, sort_groups

BEAM = 12
# The most places on the line that a group may span, unless it is in the present plan.
HORIZON = 128


class _Piece(NamedTuple):
    group: Group
    members: int
    reach: int  # the members, and all that depends on them
    excess: float  # seconds, less its stages' share of the present plan


class _Partial(NamedTuple):
    excess: float
    covered: int
    unfinished: tuple[tuple[int, int], ...]  # members and reach of the groups with stages ahead
    last: Group
    before: _Partial | None


def recombine(check: Check, plan: list[Group]) -> list[Group]:
    pieces = _pieces(check, plan)
    beams: dict[int, dict[int, _Partial]] = {0: {0: _Partial(0.0, 0, (), frozenset(), None)}}
    for place, starting in enumerate(pieces):
        partials = beams.pop(place, {})
        flush = [partials.pop(0)] if 0 in partials else []
        for partial in flush + heapq.nsmallest(BEAM, partials.values(), key=lambda p: p.excess):
            for piece in starting:
                if piece.members & partial.covered:
                    continue
                covered, excess = piece.members | partial.covered, partial.excess + piece.excess
                step = (covered ^ covered + 1).bit_length() - 1
                beam = beams.setdefault(place + step, {})
                covered >>= step
                if covered in beam and beam[covered].excess <= excess:
                    continue
                if (unfinished := _add(partial.unfinished, piece, step)) is not None:
                    beam[covered] = _Partial(excess, covered, unfinished, piece.group, partial)

    groups, partial = [], beams[len(pieces)][0]
    while partial.before is not None:
        groups.append(partial.last)
        partial = partial.before
    order = sort_groups(check.flow, groups, max)
    assert order is not None
    return order


def _add(
    unfinished: tuple[tuple[int, int], ...], piece: _Piece, step: int
) -> tuple[tuple[int, int], ...] | None:
    """The unfinished groups after `piece` has joined them, or None if that closes a cycle."""
    reach = piece.reach
    for members, further in unfinished:
        if members & piece.reach:
            if further & piece.members:
                return None
            reach |= further
    return tuple(
        (members >> step, (further | reach if further & piece.members else further) >> step)
        for members, further in (*unfinished, (piece.members, reach))
        if members >> step
    )


def _pieces(check: Check, plan: list[Group]) -> list[list[_Piece]]:
    """For each place on the line, the groups that begin there and beat their stages alone."""
    line = [stage for group in plan for stage in sorted(group)]
    place = {stage: number for number, stage in enumerate(line)}
    alone = {stage: check.seconds([frozenset({stage})]) for stage in line}
    share = {}
    for group in plan:
        ratio = check.seconds([group]) / (sum(alone[stage] for stage in group) or 1)
        share.update({stage: alone[stage] * ratio for stage in group})

    horizon = max(HORIZON, *map(len, plan))
    reach: dict[int, int] = {}
    for stage in reversed(line):
        found = 1
        for consumer in check.flow.consumers[stage]:
            if (distance := place[consumer] - place[stage]) < horizon:
                found |= reach[consumer] << distance
        reach[stage] = found & (1 << horizon) - 1

    present = set(plan)
    pieces: list[list[_Piece]] = [[] for _ in line]
    for group, seconds in check.passed():
        places = list(map(place.__getitem__, group))
        first = min(places)
        useful = len(group) == 1 or seconds < sum(map(alone.__getitem__, group))
        if group in present or (useful and max(places) - first < horizon):
            members = reached = 0
            for at in places:
                members |= 1 << at - first
                reached |= reach[line[at]] << at - first
            excess = seconds - sum(map(share.__getitem__, group))
            pieces[first].append(_Piece(group, members, reached, excess))
    return pieces
