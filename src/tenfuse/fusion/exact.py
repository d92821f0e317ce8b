"""The policy `exact`: the least modelled time, proved by HiGHS.

Every group that passes the check is a 0-1 variable, and each stage is covered once. A solution
whose groups wait for each other gets a constraint against that cycle, and the solver runs again.

Where a graph has too many groups to list, the same is done for one region after another of the
plan that `search` found. Each region is then optimal, but the whole is not proved to be.
"""

from __future__ import annotations

import graphlib
import logging
import time
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from tenfuse.base.errors import ResourceError
from tenfuse.fusion.check import Check
from tenfuse.fusion.partition import Dataflow, Group, Partition, edges_among, sort_groups
from tenfuse.fusion.runs import line_up
from tenfuse.fusion.search import search
from tenfuse.fusion.subgroups import list_groups

TIME_LIMIT = 60.0
# Assessing a group takes time in proportion to its stages, so these limit the sum of the sizes.
WHOLE_STAGES = 300_000
REGION_STAGES = 10_000

_log = logging.getLogger("tenfuse")


def solve_exactly(check: Check, time_limit: float = TIME_LIMIT) -> tuple[Partition, bool]:
    """The best plan found, and whether it is proved to be the best that there is."""
    _new_solver()  # A missing solver is reported before any time is spent.
    deadline = time.monotonic() + time_limit
    plan = line_up(check.flow, search(check, thorough=True).ordered(), sides_first=True)
    candidates = list_groups(check, frozenset(range(check.flow.size)), WHOLE_STAGES)
    if candidates is not None:
        plan, proven = _solve(check, plan, candidates, deadline)
    else:
        plan, proven = _solve_regions(check, plan, deadline), False
    if not proven:
        late = time.monotonic() >= deadline
        cause = f"its {time_limit:g} s ran out" if late else "it was solved region by region"
        _log.warning("the exact fusion is unproven, because %s", cause)
    return Partition(check.flow, plan), proven


def _solve_regions(check: Check, plan: list[Group], deadline: float) -> list[Group]:
    """Solve runs of `plan` that overlap by half. No path leaves such a run and comes back."""
    start = 0
    while start < len(plan) and time.monotonic() < deadline:
        end, candidates = start, []
        while end < len(plan):
            more = list_groups(check, frozenset().union(*plan[start : end + 1]), REGION_STAGES)
            if more is None:
                break
            end, candidates = end + 1, more
        solved, _ = _solve(check, plan[start:end], candidates, deadline)
        finished = end == len(plan)
        plan[start:end] = solved
        start = len(plan) if finished else start + max(1, len(solved) // 2)
    return plan


def _solve(
    check: Check, plan: list[Group], candidates: list[Group], deadline: float
) -> tuple[list[Group], bool]:
    """The best cover of the stages of `plan`, in order, and whether the solver proved it."""
    alone = {stage: check.seconds([frozenset({stage})]) for group in plan for stage in group}
    useful = []
    for group in candidates:
        if time.monotonic() >= deadline:
            return plan, False
        if len(group) == 1 or check.seconds([group]) < sum(alone[stage] for stage in group):
            useful.append(group)
    if not check.seconds(plan):
        return plan, True

    solver = _new_solver()
    row = {stage: number for number, stage in enumerate(sorted(alone))}
    for _ in row:
        _add_row(solver, 1, 1, {})
    scale = 1e6 / check.seconds(plan)  # The solver's tolerances are absolute.
    for column, group in enumerate(useful):
        rows = np.array(sorted(row[stage] for stage in group), np.int32)
        solver.addCol(check.seconds([group]) * scale, 0, 1, len(rows), rows, np.ones(len(rows)))
        solver.setInteger(column)

    while (left := deadline - time.monotonic()) > 0:
        solver.setOptionValue("time_limit", left)
        solver.run()
        optimal = solver.getModelStatus().name == "kOptimal"
        values = solver.getSolution().col_value
        chosen = [group for group, value in zip(useful, values, strict=False) if value > 0.5]
        if sorted(stage for group in chosen for stage in group) != list(row):
            break
        if check.seconds(chosen) >= check.seconds(plan):
            return plan, optimal
        if (order := sort_groups(check.flow, chosen, max)) is not None:
            return order, optimal
        _forbid_cycle(solver, check.flow, chosen, useful)
    return plan, False


def _forbid_cycle(solver: Any, flow: Dataflow, chosen: list[Group], columns: list[Group]) -> None:
    """Forbid every choice of groups that closes a cycle through the same edges as `chosen`."""
    try:
        graphlib.TopologicalSorter(dict(enumerate(edges_among(flow, chosen)))).prepare()
    except graphlib.CycleError as error:
        cycle = [chosen[number] for number in reversed(error.args[1])]
    edges = [
        min((stage, reader) for stage in group for reader in flow.consumers[stage] if reader in to)
        for group, to in pairwise(cycle)
    ]
    links = Counter(
        column
        for (_, entered), (left, following) in pairwise([edges[-1], *edges])
        for column, group in enumerate(columns)
        if entered in group and left in group and following not in group
    )
    _add_row(solver, 0, len(edges) - 1, links)


def _add_row(solver: Any, lower: int, upper: int, weights: Mapping[int, int]) -> None:
    columns, values = np.array(list(weights), np.int32), np.array(list(weights.values()), float)
    solver.addRow(lower, upper, len(columns), columns, values)


def _new_solver() -> Any:
    try:
        import highspy
    except ImportError as error:
        raise ResourceError("fusion='exact' needs the HiGHS solver: pip install highspy") from error
    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("mip_rel_gap", 0.0)
    # The relaxation is nearly integral, so presolve costs more than it saves.
    solver.setOptionValue("presolve", "off")
    return solver
