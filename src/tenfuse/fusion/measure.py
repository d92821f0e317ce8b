"""The policy `measure`: start from `search`, and let the device decide the close calls.

An alternative is greedy's plan, or one change to a kernel or two whose modelled time is near the
present one. A change that recurs in every layer is made in all of them at once, so that it shows
in the time of the whole program. The choice is cached, and a later compile times nothing.
"""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tenfuse.fusion.check import Check
from tenfuse.fusion.greedy import fuse_greedily
from tenfuse.fusion.moves import moves, neighbors
from tenfuse.fusion.partition import Group, Partition
from tenfuse.fusion.search import search
from tenfuse.system.toolchain import cache_folder

Plan = Sequence[Group]
Change = tuple[Plan, Plan]
# The time of the second plan over that of the first, or None if the first cannot be run.
Timer = Callable[[Plan, Plan], float | None]

BUDGET = 30.0
# The model is trusted where it finds a change slower than this.
CLOSE = 1.5
# Timing cannot tell apart plans that differ by less than this share of the whole.
NOISE = 0.02


def measure(check: Check, timer: Timer, budget: float = BUDGET) -> Partition:
    plan = search(check, thorough=True).ordered()
    entry = _cache_entry(check, plan)
    if (cached := _recall(check, entry)) is not None:
        return Partition(check.flow, cached)

    deadline = time.monotonic() + budget
    for changes in alternatives(check, plan):
        if time.monotonic() >= deadline:
            break
        other = changed(check, plan, changes)
        if set(other) == set(plan):
            continue
        if (ratio := timer(plan, other)) is None:
            return Partition(check.flow, plan)
        if ratio < 1 - NOISE:
            plan = other
    _remember(entry, plan)
    return Partition(check.flow, plan)


def alternatives(check: Check, plan: Plan, close: float = CLOSE) -> list[list[Change]]:
    """Sets of like changes to `plan`, those with the most to gain first."""
    alike: dict[tuple[tuple[float, ...], ...], list[Change]] = {}
    for change in _changes(check, plan):
        # Equal modelled times stand for equal structure. A coincidence only joins two trials.
        key = tuple(tuple(sorted(check.seconds([g]) for g in groups)) for groups in change)
        alike.setdefault(key, []).append(change)

    def promise(changes: list[Change]) -> float:
        """The gain if the model overrates the new kernels by the factor `close`."""
        return sum(check.seconds(old) - check.seconds(new) / close for old, new in changes)

    # A place's second change waits until every other place has had its first.
    turns: dict[tuple[float, ...], int] = {}
    ranked = []
    for (old, _), changes in sorted(alike.items(), key=lambda item: -promise(item[1])):
        if promise(changes) > NOISE * check.seconds(plan):
            turns[old] = turns.get(old, 0) + 1
            ranked.append((turns[old], changes))
    return [changes for _, changes in sorted(ranked, key=lambda item: item[0])]


def changed(check: Check, plan: Plan, changes: list[Change]) -> list[Group]:
    """`plan` with those of the changes that still apply."""
    partition = Partition(check.flow, plan)
    for old, new in changes:
        if all(group in partition for group in old):
            partition.replace(old, new)
    return partition.ordered()


def _changes(check: Check, plan: Plan) -> Iterator[Change]:
    yield plan, fuse_greedily(check).ordered()
    partition = Partition(check.flow, plan)
    for pair in neighbors(partition):
        for new in moves(check, partition, *pair):
            yield pair, new
    for group in plan:
        stages = sorted(group)
        for cut in range(1, len(stages)):
            halves = frozenset(stages[:cut]), frozenset(stages[cut:])
            yield [group], [piece for half in halves for piece in check.flow.pieces(half)]


def _cache_entry(check: Check, plan: Plan) -> Path:
    program, scheduler = check.program, check.scheduler
    facts = (
        program,
        program.signature.inputs,
        program.signature.symbols,
        scheduler.target,
        scheduler.options,
        scheduler.threads,
        # These change with the scheduler and the model, whose kernels were timed.
        [(sorted(group), check.seconds([group])) for group in plan],
    )
    key = hashlib.sha256("\n".join(map(str, facts)).encode(errors="replace")).hexdigest()[:32]
    return cache_folder() / "fusions" / f"{key}.json"


def _recall(check: Check, entry: Path) -> list[Group] | None:
    """The cached plan. A damaged one counts as none."""
    try:
        plan = [frozenset(map(int, group)) for group in json.loads(entry.read_bytes())]
    except (OSError, ValueError, TypeError, OverflowError):
        return None
    return None if check.fault(plan) else plan


def _remember(entry: Path, plan: Plan) -> None:
    # A full disk costs the next compile its measurements, and this one nothing.
    with suppress(OSError):
        entry.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry.parent) as folder:
            draft = Path(folder, entry.name)
            draft.write_text(json.dumps([sorted(group) for group in plan]), encoding="utf-8")
            os.replace(draft, entry)
