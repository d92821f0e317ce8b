"""Answers fusion's question: can these stages be one kernel, and what would it cost?

    assess({3, 4, 5})   ->   Estimate(seconds=2e-05, ...), or a refusal such as ScratchTooLarge

Groups of the same structure, such as the layers of a model, are planned once. A back end supplies
`plan` and `kernels`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

from tenfuse.base.options import Options
from tenfuse.base.records import record
from tenfuse.expr import Var
from tenfuse.ir.loops import Kernel
from tenfuse.ir.stages import Join, Stage, Stages, extent
from tenfuse.kernel.match_axes import Matching
from tenfuse.kernel.outline import Outline
from tenfuse.kernel.refusals import (
    Refusal,
    RunsAlone,
    TooFewTiles,
    TooManyStages,
    UnboundedRegion,
)
from tenfuse.kernel.region import Region, build_region
from tenfuse.kernel.weights import Packing
from tenfuse.system.target import Target

_MOST_STAGES = 96
# Below this many iterations of any stage, a kernel may as well run on one thread.
_PARALLEL_WORK = 1 << 16
# With this many at free sizes of 1, no merge can save what a call on one item would lose.
_HEAVY_ITEM = 1 << 24

Choice = Any  # a back end's own record of how a group runs
# The kernels that carry out a group, in order, each with the weights that it wants packed.
Kernels = list[tuple[Kernel, list[Packing]]]


@record
class Estimate:
    seconds: float
    scratch_bytes: int
    traffic_bytes: int
    tiles: int


@record
class Wiring:
    """A group as its structure, in `key`, and the program's buffers that it is bound to."""

    key: object
    outlines: tuple[Outline, ...]
    stored: tuple[bool, ...]
    buffers: tuple[str, ...]

    @property
    def alone(self) -> bool:
        return len(self.outlines) == 1


class Scheduler(ABC):
    recomputes, lanes = False, 1  # as in `Matching`

    def __init__(self, program: Stages, target: Target, options: Options, threads: int) -> None:
        self.program, self.target, self.options, self.threads = program, target, options, threads
        self._answers: dict[object, tuple[Choice, Estimate] | Refusal] = {}

    @abstractmethod
    def plan(self, region: Region, wiring: Wiring) -> tuple[Choice, Estimate] | Refusal:
        """The best way to run the region. A stage that is alone is never refused."""

    @abstractmethod
    def kernels(self, name: str, wiring: Wiring) -> Kernels:
        """The loops of the group's `choice`."""

    def microkernels(self, stage: Stage) -> tuple[Hashable, ...]:
        """The ways to multiply that the stage's operands allow, which its task then carries."""
        return ()

    @cached_property
    def _outlines(self) -> list[tuple[Outline, int]]:
        kinds: dict[object, int] = {}
        outlines = [Outline(x, self.program, self.microkernels(x)) for x in self.program.stages]
        return [(x, kinds.setdefault(x.signature, len(kinds))) for x in outlines]

    def assess(self, group: frozenset[int]) -> Estimate | Refusal:
        stages = [self.program.stages[position] for position in group]
        if len(stages) > _MOST_STAGES:
            return TooManyStages(_MOST_STAGES)
        if len(stages) > 1 and not all(stage.fusible for stage in stages):
            return RunsAlone()
        if isinstance(stages[0].kind, Join):
            return Estimate(0, 0, 0, 0)
        answer = self._answer(self.wire(group))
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
        recomputes = self.recomputes and self.options.fusion not in ("none", "greedy")
        matching = Matching(wiring.outlines, wiring.stored, recomputes, self.lanes)
        if not wiring.alone and (refusal := self._too_serial(matching)):
            return refusal
        constants = frozenset(x for x in wiring.buffers if x in self.program.constants)
        return self.plan(build_region(matching, wiring.buffers, constants), wiring)

    def _too_serial(self, matching: Matching) -> Refusal | None:
        """Whether the group has lost the parallelism of a stage that is large enough to need it."""
        typical, step = self.program.signature.typical, self.program.signature.one_step
        refusal = self._starves(matching, typical, _PARALLEL_WORK)
        if not refusal and step != typical:
            refusal = self._starves(matching, step, _PARALLEL_WORK)
        return refusal or self._starves(matching, dict.fromkeys(typical, 1), _HEAVY_ITEM)

    def _starves(self, matching: Matching, sizes: Mapping[Var, int], work: int) -> Refusal | None:
        shared = matching.shared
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
