"""Tell the user what a compile made: its kernels, why they are apart, and where the bytes lie.

    compiled --describe--> plain data for every shape --figures_at--> Report --> table, dict, page

Only the first step needs the compiler, so a saved model can carry its result.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from tenfuse.report.at_shapes import figures_at
from tenfuse.report.figures import Figures
from tenfuse.report.limits import Limits
from tenfuse.report.page import report_page
from tenfuse.report.tables import launch_table

if TYPE_CHECKING:
    from tenfuse.report.compiled import Compiled

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True, repr=False)
class Report(Figures):
    """What `Model.explain` gives. Each key of `to_dict` is an attribute too."""

    _code: Mapping[str, str] = field(default_factory=dict)  # the C text of each kernel
    _name: str = ""  # of the model
    _limits: Limits | None = None  # of the machine that timed it

    def to_dict(self) -> dict[str, Any]:
        data = asdict(self)
        return {item.name: data[item.name] for item in fields(Figures)}

    def to_html(self) -> str:
        return report_page(self, self._code, self._name, self._limits)

    def __repr__(self) -> str:
        return launch_table(self)


def report_at(description: Mapping[str, Any], shapes: Shapes, threads: int) -> Report:
    return Report(**vars(figures_at(description, shapes, threads)), _code=description["code"])


def timed(report: Report, seconds_per_launch: Sequence[float]) -> Report:
    pairs = zip(report.kernels, seconds_per_launch, strict=True)
    return replace(report, kernels=[replace(x, seconds=float(seconds)) for x, seconds in pairs])


def explain(compiled: Compiled, shapes: Shapes, threads: int) -> Report:
    return report_at(compiled.description, shapes, threads)
