"""Notice a Python loop that puts its operators in the graph again for each of its steps.

The time to compile grows with the graph. A model's layers unroll too, so it takes both many
operators and many steps of one loop to get a warning.
"""

from __future__ import annotations

import dis
from collections import Counter
from collections.abc import Sequence
from types import FrameType

from tenfuse.base.errors import UnsupportedError

MOST_OPERATORS = 20_000
_MANY_OPERATORS = 1000
_MANY_STEPS = 200
_REMEDY = "Write it with tenfuse.fori_loop, while_loop or scan, which compile the body once"


class TooManyOperators(UnsupportedError):
    """No other way to trace the function would make fewer."""


class Unrolling:
    def __init__(self) -> None:
        self.warning: str | None = None
        self._operators = 0
        self._visits: Counter[tuple[object, ...]] = Counter()

    def count(self, frames: Sequence[FrameType]) -> None:
        """One operator, called from these frames of the user's, innermost first."""
        self._operators += 1
        if self._operators > MOST_OPERATORS:
            raise TooManyOperators(
                f"the function unrolls into more than {MOST_OPERATORS:,} operators, here in the"
                f" loop at {_loop_of(frames)}. {_REMEDY}"
            )
        place = tuple((frame.f_code, frame.f_lasti) for frame in frames)
        self._visits[place] += 1
        is_long = self._operators >= _MANY_OPERATORS and self._visits[place] >= _MANY_STEPS
        if is_long and not self.warning:
            self.warning = (
                f"unrolls the Python loop at {_loop_of(frames)} into over {_MANY_OPERATORS:,}"
                f" operators, which are slow to compile. {_REMEDY}"
            )


def _loop_of(frames: Sequence[FrameType]) -> str:
    """The first line of the outermost loop in the nearest function that is in one."""
    for frame in frames:
        instructions = list(dis.get_instructions(frame.f_code))
        spans = [
            (x.argval, x.offset)
            for x in instructions
            if x.opcode in dis.hasjrel and x.argval <= frame.f_lasti <= x.offset
        ]
        if spans:
            inside = (x for x in instructions if min(spans)[0] <= x.offset <= min(spans)[1])
            line = min(x.positions.lineno for x in inside if x.positions and x.positions.lineno)
            return f"{frame.f_code.co_filename}:{line}"
    return f"{frames[0].f_code.co_filename}:{frames[0].f_lineno}" if frames else "an unknown line"
