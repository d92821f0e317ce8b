"""The condition check: may these stages share a kernel, and how long would that kernel take?

The scheduler judges regions, scratch and tiles. This adds what needs no schedule: a common tensor,
no cycle, and `max_ops`. Every answer is kept, since policies ask the same question many times.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tenfuse.fusion.partition import Dataflow, Group, Partition
from tenfuse.fusion.refusals import MakesCycle, NoCommonTensor, TooManyOperators
from tenfuse.ir.stages import Stages
from tenfuse.kernel.refusals import Refusal, RunsAlone
from tenfuse.kernel.scheduler import Scheduler


class Check:
    def __init__(self, program: Stages, scheduler: Scheduler, max_ops: int | None) -> None:
        self.program = program
        self.scheduler = scheduler
        self.max_ops = max_ops
        self.flow = Dataflow(program)
        self._sources = [stage.source for stage in program.stages]
        self._alone = {n for n, stage in enumerate(program.stages) if not stage.fusible}
        self._verdicts: dict[Group, float | Refusal] = {}

    def verdict(self, group: Group) -> float | Refusal:
        """The modelled seconds of one kernel. The caller vouches for tensors and cycles."""
        if (known := self._verdicts.get(group)) is None:
            found = self.plain_refusal(group) or self.scheduler.assess(group)
            known = self._verdicts[group] = found if isinstance(found, Refusal) else found.seconds
        return known

    def plain_refusal(self, group: Group) -> Refusal | None:
        """A reason that costs nothing to find, and that holds for every larger group too."""
        if len(group) > 1 and not self._alone.isdisjoint(group):
            return RunsAlone()
        if self.max_ops is not None:
            count = len({self._sources[stage] for stage in group} - {None})
            if count > self.max_ops:
                return TooManyOperators(count, self.max_ops)
        return None

    def seconds(self, groups: Iterable[Group]) -> float:
        """The modelled time of these kernels, or infinity if one is refused."""
        total = 0.0
        for group in groups:
            verdict = self.verdict(group)
            if isinstance(verdict, Refusal):
                return math.inf
            total += verdict
        return total

    def has_priced(self, group: Group) -> bool:
        return group in self._verdicts

    def passed(self) -> list[tuple[Group, float]]:
        """Every group that has passed so far, with its seconds."""
        return [(g, v) for g, v in self._verdicts.items() if not isinstance(v, Refusal)]

    def refusal(self, partition: Partition, first: Group, second: Group) -> Refusal | None:
        """The whole check, for two groups of `partition`."""
        if self.flow.touched(first).isdisjoint(self.flow.touched(second)):
            return NoCommonTensor()
        if between := partition.between((first, second)):
            return MakesCycle(self.names(between[0]))
        verdict = self.verdict(first | second)
        return verdict if isinstance(verdict, Refusal) else None

    def fault(self, plan: Sequence[Group]) -> str | None:
        """What is wrong with a whole plan, given in its order of execution."""
        if sorted(stage for group in plan for stage in group) != list(range(self.flow.size)):
            return "a stage is in no group, or in two"
        done: set[int] = set()
        for group in plan:
            done |= group
            if any(p not in done for stage in group for p in self.flow.producers[stage]):
                return f"group {sorted(group)} runs before what it reads"
            if len(self.flow.pieces(group)) != 1:
                return f"group {sorted(group)} is not held together by common tensors"
            if isinstance(verdict := self.verdict(group), Refusal):
                return f"group {sorted(group)} is refused: {verdict}"
        return None

    def names(self, group: Group) -> tuple[str, ...]:
        """The user's names for the operators in `group`."""
        sources = dict.fromkeys(self._sources[stage] for stage in sorted(group))
        return tuple(self.program.signature.sources[s].name for s in sources if s is not None)
