"""Collects what cannot be compiled, so that a user learns all of it at once."""

from __future__ import annotations

from tenfuse.base.errors import UnsupportedError
from tenfuse.base.records import record
from tenfuse.frontends.known import NeedsShapes, NeedsValues


@record
class Problem:
    """`nodes` names the operators that have it, and is empty for a problem of an input.

    With `per_call` the model does run, but is compiled anew for each value or shape of an input.
    """

    message: str
    nodes: tuple[str, ...]
    per_call: bool

    def __str__(self) -> str:
        if not self.nodes:
            return self.message
        more = f" and {len(self.nodes) - 1} more" if len(self.nodes) > 1 else ""
        return f"{self.message} (at {self.nodes[0]!r}{more})"


class Problems:
    def __init__(self) -> None:
        self._nodes: dict[str, list[str]] = {}
        self._errors: list[UnsupportedError] = []

    def add(self, error: UnsupportedError, name: str | None = None, kind: str = "") -> None:
        message = str(error)
        if name is not None:
            message = f"{kind}: {message.replace(f'{kind} {name!r}: ', '', 1)}"
        if message not in self._nodes:
            self._errors.append(error.with_traceback(None))
        self._nodes.setdefault(message, []).extend(() if name is None else [name])

    def listed(self) -> list[Problem]:
        return [
            Problem(message, tuple(nodes), isinstance(error, NeedsValues | NeedsShapes))
            for (message, nodes), error in zip(self._nodes.items(), self._errors, strict=True)
        ]

    def error(self) -> UnsupportedError:
        """If fixing inputs would mend everything, the error is one that names those inputs."""
        needs = [error for error in self._errors if isinstance(error, NeedsValues | NeedsShapes)]
        lines = [str(problem) for problem in self.listed() if not problem.per_call]
        if lines:
            listing = f" {lines[0]}" if len(lines) == 1 else "".join(f"\n  {x}" for x in lines)
            return UnsupportedError(
                f"cannot compile the model:{listing}\nExport it without that, or keep only the"
                " part before it with outputs=."
            )
        kind = type(needs[0])
        error = kind(list(dict.fromkeys(n for x in needs if type(x) is kind for n in x.names)))
        error.args = ("\n".join(map(str, self.listed())),)
        return error
