"""Answers fusion's question: can these stages be one kernel, and what would it cost?

Groups of the same structure, such as the layers of a model, are planned once. A kernel's modelled
time is that at the typical sizes, plus that of a few calls with every free size at 1, since one
kernel serves both.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tenfuse.base.options import Options
from tenfuse.expr import Var
from tenfuse.ir.stages import Join, Stage, Stages, extent
from tenfuse.schedule.cost import Machine, cost
from tenfuse.schedule.match_axes import Matching
from tenfuse.schedule.outline import Outline
from tenfuse.schedule.pair_products import may_pair
from tenfuse.schedule.plan_region import Choice, Setting, lengths_at, plan_region, risk
from tenfuse.schedule.refusals import (
    Refusal,
    RunsAlone,
    ScratchTooLarge,
    TooFewTiles,
    TooManyStages,
    UnboundedRegion,
)
from tenfuse.schedule.region import build_region
from tenfuse.system.target import Target

_MOST_STAGES = 96
_LARGEST_SHARE = 4
# Below this many iterations of any stage, a kernel may as well run on one thread.
_PARALLEL_WORK = 1 << 16
# With this many at free sizes of 1, no merge can save what a call on one item would lose.
_HEAVY_ITEM = 1 << 24


@dataclass(frozen=True)
class Estimate:
    seconds: float
    scratch_bytes: int
    traffic_bytes: int
    tiles: int


@dataclass(frozen=True)
class Wiring:
    """A group as its structure, in `key`, and the program's buffers that it is bound to."""

    key: object
    outlines: tuple[Outline, ...]
    stored: tuple[bool, ...]
    buffers: tuple[str, ...]


class Scheduler:
    def __init__(self, program: Stages, target: Target, options: Options, threads: int) -> None:
        self.program, self.target, self.options, self.threads = program, target, options, threads
        limit = target.l2_bytes // 2 if options.scratch_limit is None else options.scratch_limit
        machine = Machine(threads, sum(array.nbytes for array in program.constants.values()))
        self.setting = Setting(target, machine, options.memory, limit)
        self._answers: dict[object, tuple[Choice, Estimate] | Refusal] = {}

    @cached_property
    def _outlines(self) -> list[tuple[Outline, int]]:
        kinds: dict[object, int] = {}
        outlines = [Outline(stage, self.program) for stage in self.program.stages]
        return [
            (x, kinds.setdefault((x.signature, x.stage in self._pairing), len(kinds)))
            for x in outlines
        ]

    @cached_property
    def _pairing(self) -> set[Stage]:
        stages = self.program.stages if self.target.spare_adders else ()
        return {stage for stage in stages if may_pair(stage, self.program)}

    def assess(self, group: frozenset[int]) -> Estimate | Refusal:
        stages = [self.program.stages[position] for position in group]
        if len(stages) > _MOST_STAGES:
            return TooManyStages(_MOST_STAGES)
        if len(stages) > 1 and not all(stage.fusible for stage in stages):
            return RunsAlone()
        if isinstance(stages[0].kind, Join):
            return Estimate(0, 0, 0, 0)
        return self._estimate(self.wire(group))

    def _estimate(self, wiring: Wiring) -> Estimate | Refusal:
        answer = self._answer(wiring)
        return answer if isinstance(answer, Refusal) else answer[1]

    def choice(self, wiring: Wiring) -> Choice:
        answer = self._answer(wiring)
        assert not isinstance(answer, Refusal), answer
        return answer[0]

    def wire(self, group: frozenset[int]) -> Wiring:
        program = self.program
        members = [self._outlines[position] for position in sorted(group)]
        local = {outline.stage.name: -1 - number for number, (outline, _) in enumerate(members)}
        buffers: dict[str, int] = {}
        key, stored = [], []
        for outline, kind in members:
            name = outline.stage.name
            reads = tuple(
                local.get(tensor) or buffers.setdefault(home.buffer, len(buffers))
                for tensor, home in outline.homes.items()
            )
            stored.append(name in program.homes or not group.issuperset(program.readers[name]))
            place = buffers.setdefault(outline.home.buffer, len(buffers)) if stored[-1] else None
            key.append((kind, reads, place))
        return Wiring(tuple(key), tuple(x for x, _ in members), tuple(stored), tuple(buffers))

    def _answer(self, wiring: Wiring) -> tuple[Choice, Estimate] | Refusal:
        if wiring.key not in self._answers:
            self._answers[wiring.key] = self._plan(wiring)
        return self._answers[wiring.key]

    def _plan(self, wiring: Wiring) -> tuple[Choice, Estimate] | Refusal:
        typical, alone = self.program.signature.typical, len(wiring.outlines) == 1
        matching = Matching(wiring.outlines, wiring.stored)
        if not alone and (refusal := self._too_serial(matching)):
            return refusal
        constants = frozenset(x for x in wiring.buffers if x in self.program.constants)
        region = build_region(matching, wiring.buffers, constants)
        dense = {f"w{n}" for n, x in enumerate(wiring.outlines) if x.stage in self._pairing}
        choice = plan_region(region, typical, self.setting, dense)
        if isinstance(choice, ScratchTooLarge) and alone:  # a stage must run, whatever it needs
            choice = plan_region(
                region, typical, replace(self.setting, scratch_limit=choice.needed)
            )
        if isinstance(choice, ScratchTooLarge):
            return choice if region.shared else UnboundedRegion()
        seconds = choice.cost.seconds * risk(choice)
        if share := min(math.sqrt(math.prod(typical.values())) // 2, _LARGEST_SHARE):
            lengths = lengths_at(choice.plan.region, dict.fromkeys(typical, 1))
            machine = self.setting.machine
            seconds += share * cost(choice.plan, lengths, choice.scratch_bytes, machine).seconds
        return choice, Estimate(
            seconds, choice.scratch_bytes, choice.cost.traffic_bytes, choice.cost.tiles
        )

    def _too_serial(self, matching: Matching) -> Refusal | None:
        """Whether the group has lost the parallelism of a stage that is large enough to need it."""
        typical = self.program.signature.typical
        refusal = self._starves(matching, typical, _PARALLEL_WORK)
        return refusal or self._starves(matching, dict.fromkeys(typical, 1), _HEAVY_ITEM)

    def _starves(self, matching: Matching, sizes: Mapping[Var, int], work: int) -> Refusal | None:
        shared = [axis for axis in matching.of[0].values() if matching.is_shared(axis)]
        tiles = math.prod(axis.extent.evaluate(sizes) for axis in shared)
        if shared and tiles >= self.threads:
            return None
        for outline in matching.outlines:
            stage = outline.stage
            large = self.program.iterations(stage, sizes) >= work
            if not shared and any(extent(axis).value is None for axis in stage.axes):
                return UnboundedRegion()
            own = math.prod(dim.evaluate(sizes) for dim in stage.shape)
            if large and tiles < min(own, self.threads):
                return TooFewTiles(tiles, self.threads) if shared else UnboundedRegion()
        return None
