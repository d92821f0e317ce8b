"""Divide the stages into kernels, by the policy in `options.fusion`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tenfuse.fusion.check import Check
from tenfuse.fusion.greedy import fuse_greedily, fuse_operators
from tenfuse.fusion.partition import Group
from tenfuse.fusion.search import search
from tenfuse.ir.signature import expect
from tenfuse.ir.stages import Stages
from tenfuse.options import Options

if TYPE_CHECKING:
    from tenfuse.schedule.scheduler import Scheduler


@dataclass(frozen=True, eq=False)
class Fusion:
    """`groups` hold stage positions, in an order of execution.

    `proven` says whether no plan has less modelled time. It is None where no proof was sought.
    """

    groups: tuple[Group, ...]
    proven: bool | None
    check: Check

    @property
    def seconds(self) -> float:
        return self.check.seconds(self.groups)

    def __str__(self) -> str:
        stages = self.check.program.stages
        return "\n".join(
            f"{self.check.seconds([group]) * 1e6:9.1f} us  "
            f"{' '.join(stages[n].name for n in sorted(group))}  "
            f"({', '.join(self.check.names(group))})"
            for group in self.groups
        )

    def verify(self) -> None:
        flow = self.check.flow
        members = sorted(stage for group in self.groups for stage in group)
        expect(members == list(range(flow.size)), "a stage is in no group, or in two")
        done: set[int] = set()
        for group in self.groups:
            done |= group
            ready = all(producer in done for stage in group for producer in flow.producers[stage])
            expect(ready, f"group {sorted(group)} runs before what it reads")
            expect(len(flow.pieces(group)) == 1, f"group {sorted(group)} has no common tensor")
            verdict = self.check.verdict(group)
            expect(isinstance(verdict, float | int), f"group {sorted(group)} is refused: {verdict}")


def fuse_stages(program: Stages, scheduler: Scheduler, options: Options) -> Fusion:
    check = Check(program, scheduler, options.max_ops)
    policy = {"none": fuse_operators, "greedy": fuse_greedily}.get(options.fusion, search)
    return Fusion(tuple(policy(check).ordered()), None, check)
