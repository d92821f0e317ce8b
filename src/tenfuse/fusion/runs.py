"""Line groups up in a topological order, and cut that line into the cheapest runs.

    scores | max | exp | sum | divide | matmul    ->    one run, though no two of them gain alone

Any cut of a topological order is free of cycles, and dynamic programming finds the best one even
where every merge on the way to it is slower or refused.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from tenfuse.fusion.check import Check
from tenfuse.fusion.partition import Dataflow, Group, edges_among
from tenfuse.ir.stages import Map
from tenfuse.ir.weights import weight_of

# A run is given up when it has grown by this much since it was last the best way to its end.
# Attention is good again after three reductions.
PATIENCE_REDUCTIONS = 4
PATIENCE_STAGES = 24
# In haste, a run with weights is given up once it lags by this share of its time: tiles that do
# not suit the weights never will. Nor does it take more than so many, as each makes it dearer.
MOST_LAG = 0.03
MOST_WEIGHTS = 8


def line_up(flow: Dataflow, groups: list[Group], *, sides_first: bool) -> list[Group]:
    """`groups`, given in a topological order, in another where each chain is contiguous.

    With `sides_first` the shallower operands of a group come before its deepest, so that a mask or
    a table does not interrupt the main chain. Otherwise they come just before their reader.
    """
    successors = edges_among(flow, groups)
    operands: list[list[int]] = [[] for _ in groups]
    depth = [0] * len(groups)
    for number, targets in enumerate(successors):
        depth[number] = len(groups[number]) + max((depth[n] for n in operands[number]), default=0)
        for target in targets:
            operands[target].append(number)

    placed: dict[int, None] = {}
    pending = [(n, False) for n in reversed(range(len(groups))) if not successors[n]]
    while pending:
        number, expanded = pending.pop()
        if expanded:
            placed[number] = None
        elif number not in placed:
            pending.append((number, True))
            by_depth = sorted(operands[number], key=lambda n: (depth[n], n), reverse=sides_first)
            pending.extend((operand, False) for operand in by_depth)
    return [groups[number] for number in placed]


@dataclass
class _Run:
    start: int
    # With the tensors that each touches.
    pieces: dict[Group, set[str]] = field(default_factory=dict)
    idle_stages: int = 0
    idle_reductions: int = 0
    stages: int = 0
    weights: int = 0
    lag: float = 0

    def goes_on(self, weights: int) -> bool:
        """To a group with so many products by weights."""
        if self.idle_stages >= PATIENCE_STAGES or self.idle_reductions >= PATIENCE_REDUCTIONS:
            return False
        total = self.weights + weights
        return not total or (total <= MOST_WEIGHTS and self.lag <= MOST_LAG)

    def extend(self, group: Group, touched: set[str]) -> Group:
        """Add a group, and return the piece that it has become part of."""
        joined = [piece for piece, theirs in self.pieces.items() if not touched.isdisjoint(theirs)]
        group = group.union(*joined)
        self.pieces[group] = touched.union(*map(self.pieces.pop, joined))
        return group


def cheapest_runs(
    check: Check, line: list[Group], *, hasty: bool = False, most_stages: float = math.inf
) -> list[Group]:
    """The best cut of `line`, in order. Parts of a run that share no tensor stay apart."""
    stages = check.program.stages
    best: list[tuple[float, int, list[Group]]] = [(0.0, 0, [])]
    runs: list[_Run] = []
    for number, group in enumerate(line):
        reductions = sum(not isinstance(stages[stage].kind, Map) for stage in group)
        touched = check.flow.touched(group)
        weights = sum(bool(weight_of(stages[x], check.program)) for x in group) if hasty else 0
        runs = [
            *(
                run
                for run in runs
                if run.goes_on(weights) and run.stages + len(group) <= most_stages
            ),
            _Run(number),
        ]
        options = []
        for run in runs:
            run.idle_stages += len(group)
            run.idle_reductions += reductions
            run.stages += len(group)
            run.weights += weights
            if check.plain_refusal(run.extend(group, touched)):
                run.idle_stages = PATIENCE_STAGES
            else:
                options.append((best[run.start][0] + check.seconds(run.pieces), run))
        seconds, winner = min(options, key=lambda option: option[0])
        best.append((seconds, winner.start, list(winner.pieces)))
        for total, run in options:
            own = total - best[run.start][0]
            run.lag = 1 if math.isinf(total) else (total - seconds) / (own or 1)
        for run in (winner, runs[-1]):
            run.idle_stages = run.idle_reductions = run.lag = 0

    groups: list[Group] = []
    end = len(line)
    while end:
        _, end, pieces = best[end]
        groups += pieces
    return groups[::-1]
