"""Why a group of stages cannot be one kernel. Each reason prints as a clause for the user."""

from __future__ import annotations

from tenfuse.base.records import record


class Refusal:
    pass


@record
class RunsAlone(Refusal):
    def __str__(self) -> str:
        return "a scatter, a sort and a concatenation in place each run alone"


@record
class UnboundedRegion(Refusal):
    def __str__(self) -> str:
        return "they share no axis, so a tile of one would need the whole of the other"


@record
class ScratchTooLarge(Refusal):
    needed: int
    limit: int

    def __str__(self) -> str:
        return f"the smallest tile needs {self.needed:,} bytes of scratch, over {self.limit:,}"


@record
class TooFewTiles(Refusal):
    tiles: int
    threads: int

    def __str__(self) -> str:
        return f"only {self.tiles} tile(s) would remain for {self.threads} threads"


@record
class TooManyStages(Refusal):
    limit: int

    def __str__(self) -> str:
        return f"a kernel holds at most {self.limit} stages"


@record
class NoWayToMultiply(Refusal):
    def __str__(self) -> str:
        return "the loops that they share do not suit the layout of a quantized matrix"
