"""The reasons against a fusion that need no schedule. Each prints as a clause for the user."""

from __future__ import annotations

from tenfuse.base.records import record
from tenfuse.kernel.refusals import Refusal


@record
class NoCommonTensor(Refusal):
    def __str__(self) -> str:
        return "they touch no common tensor"


@record
class MakesCycle(Refusal):
    """`through` names the operators of a kernel that reads from the one and feeds the other."""

    through: tuple[str, ...]

    def __str__(self) -> str:
        shown = ", ".join(self.through[:3]) or "another kernel"
        more = f" and {len(self.through) - 3} more" if len(self.through) > 3 else ""
        return f"{shown}{more} must run between them"


@record
class TooManyOperators(Refusal):
    count: int
    limit: int

    def __str__(self) -> str:
        return f"together they hold {self.count} operators, over max_ops={self.limit}"
