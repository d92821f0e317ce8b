"""Divide the stages into kernels, by the policy in `options.fusion`."""

from __future__ import annotations

from tenfuse.base.options import Options
from tenfuse.base.records import record
from tenfuse.fusion.check import Check
from tenfuse.fusion.exact import solve_exactly
from tenfuse.fusion.greedy import fuse_greedily, fuse_operators
from tenfuse.fusion.measure import Timer, measure
from tenfuse.fusion.partition import Group
from tenfuse.fusion.search import search
from tenfuse.ir.signature import expect
from tenfuse.ir.stages import Stages
from tenfuse.kernel.scheduler import Scheduler
from tenfuse.system.target import Gpu


@record(eq=False)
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
        fault = self.check.fault(self.groups)
        expect(fault is None, str(fault))


def fuse_stages(
    program: Stages, scheduler: Scheduler, options: Options, timer: Timer | None = None
) -> Fusion:
    """Only `measure` needs `timer`."""
    check = Check(program, scheduler, options.max_ops)
    proven = None
    match options.fusion:
        case "none":
            partition = fuse_operators(check)
        case "greedy":
            partition = fuse_greedily(check)
        case "search":
            # On a GPU each launch that is left over costs microseconds.
            partition = search(check, thorough=isinstance(scheduler.target, Gpu))
        case "exact":
            partition, proven = solve_exactly(check)
        case _:
            assert timer is not None
            partition = measure(check, timer)
    return Fusion(tuple(partition.ordered()), proven, check)
