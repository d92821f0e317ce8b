"""Why each kernel is apart from those that read its results."""

from __future__ import annotations

from tenfuse.base.options import Options
from tenfuse.base.records import record
from tenfuse.fusion.check import Check
from tenfuse.fusion.fuse_stages import Fusion
from tenfuse.fusion.partition import Group, Partition
from tenfuse.ir.stages import Stages
from tenfuse.kernel.refusals import Refusal
from tenfuse.kernel.scheduler import Scheduler


@record
class Slower:
    """Modelled seconds as one kernel and as two."""

    together: float
    apart: float

    def __str__(self) -> str:
        return f"one kernel would not be faster: {_compare(self.together, self.apart)}"


@record
class NotChosen:
    """The cost model favors the fusion, and the policy does not go by it."""

    policy: str
    together: float
    apart: float

    def __str__(self) -> str:
        return f"fusion={self.policy!r} left them apart: {_compare(self.together, self.apart)}"


Reason = Refusal | Slower | NotChosen


@record
class Boundary:
    """`producer` and `consumer` are positions in `Fusion.groups`."""

    producer: int
    consumer: int
    reason: Reason


def boundaries(
    program: Stages, scheduler: Scheduler, options: Options, fusion: Fusion
) -> tuple[Boundary, ...]:
    check = Check(program, scheduler, options.max_ops)
    partition = Partition(check.flow, fusion.groups)
    position = {group: number for number, group in enumerate(fusion.groups)}

    def reason(producer: Group, consumer: Group) -> Reason:
        if refusal := check.refusal(partition, producer, consumer):
            return refusal
        together, apart = check.seconds([producer | consumer]), check.seconds([producer, consumer])
        if together >= apart:
            return Slower(together, apart)
        return NotChosen(options.fusion, together, apart)

    return tuple(
        Boundary(position[producer], position[consumer], reason(producer, consumer))
        for producer in fusion.groups
        for consumer in sorted(partition.successors(producer), key=position.__getitem__)
    )


def _compare(together: float, apart: float) -> str:
    return f"the cost model gives {together * 1e3:,.4f} ms fused and {apart * 1e3:,.4f} ms apart"
