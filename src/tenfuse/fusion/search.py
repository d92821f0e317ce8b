"""The default policy: least modelled time, and never more than greedy's."""

from __future__ import annotations

from tenfuse.fusion.check import Check
from tenfuse.fusion.greedy import fuse_greedily
from tenfuse.fusion.partition import Group, Partition
from tenfuse.fusion.runs import cheapest_runs, line_up


def search(check: Check) -> Partition:
    starts = Partition(check.flow), fuse_greedily(check)
    plans = [_recut(check, start.ordered()) for start in starts]
    return Partition(check.flow, min(plans, key=check.seconds))


def _recut(check: Check, groups: list[Group]) -> list[Group]:
    for sides_first in (True, False):
        groups = cheapest_runs(check, line_up(check.flow, groups, sides_first=sides_first))
    return groups
