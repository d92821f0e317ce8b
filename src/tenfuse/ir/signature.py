"""What every IR says of a program as a whole: its inputs, outputs, free sizes and checks."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from tenfuse.base.dtypes import DType
from tenfuse.base.records import record
from tenfuse.base.state import StateLayout
from tenfuse.expr import Index, Shape, Var


class BrokenIR(AssertionError):
    """A verifier's finding: a fault of tenfuse, never of the user."""


def expect(condition: bool, finding: str) -> None:
    if not condition:
        raise BrokenIR(finding)


@record
class Source:
    """One of the user's operators. Elsewhere it goes by its position in `Signature.sources`."""

    name: str
    kind: str


@record
class Symbol:
    """A free size. `label` is the user's text; the variable's name is ours.

    A `computed` one is known only as the program runs, and may have a declared maximum, `most`.
    One that `steps` counts the rows that a call adds to a state, so in most calls it is 1.
    """

    var: Var
    label: str
    typical: int
    computed: bool = False
    most: int | None = None
    steps: bool = False


@record
class Port:
    """An input or output. Each dim of an input is a number or a symbol."""

    name: str
    dtype: DType
    shape: Shape


@record
class Check:
    """A call goes ahead only if `test` is 1. Checks run in order, before any kernel.

    `message` shows `details` where it has "\\x00" and "\\x01". An assumption is no fault of the
    caller: when it fails, the general variant of the program takes the call.
    """

    test: Index
    message: str
    details: tuple[Index, ...]
    assumption: bool


@record
class Signature:
    """If it `draws` random numbers, its last input is the call's key, as `interface.h` has it.

    With `state`, `tf_sizes` also gives the `state_sizes`, as `base.state` has it.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    symbols: tuple[Symbol, ...]
    checks: tuple[Check, ...]
    sources: tuple[Source, ...]
    draws: bool = False
    state: StateLayout | None = None
    state_sizes: tuple[Index, ...] = ()
    in_place: tuple[tuple[int, int], ...] = ()  # an input and an output that are the same memory

    @property
    def fed(self) -> tuple[Port, ...]:
        """The inputs that a user gives."""
        return self.inputs[: len(self.inputs) - self.draws]

    @cached_property
    def typical(self) -> dict[Var, int]:
        return {symbol.var: symbol.typical for symbol in self.symbols}

    @cached_property
    def one_step(self) -> dict[Var, int]:
        """The sizes of a call that adds one row to the state."""
        return self.typical | {symbol.var: 1 for symbol in self.symbols if symbol.steps}

    def bind(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[Var, int]:
        """The symbols' values for inputs of these shapes."""
        return self.typical | {
            dim.variable: extent
            for port in self.fed
            for dim, extent in zip(port.shape, shapes[port.name], strict=True)
            if dim.variable is not None
        }
