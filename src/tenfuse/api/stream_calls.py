"""Find the shapes that a stream's state starts with, and the variant for each of its calls."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tenfuse.api.variants import Case, Variant, Variants
from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError, UnsupportedError
from tenfuse.base.state import Formula, Slot
from tenfuse.runtime import arguments
from tenfuse.runtime.arguments import Shape
from tenfuse.runtime.artifact import OPEN_RANK
from tenfuse.runtime.sizer import AssumptionFailed
from tenfuse.runtime.state import State
from tenfuse.runtime.stepper import Stepper
from tenfuse.runtime.stopping import Stop


class Caller:
    """`ports` are the state's inputs, and `feeds` the others. `last` took the last call."""

    last: Stepper

    def __init__(self, variants: Variants, continues: bool) -> None:
        self._variants, self._continues = variants, continues
        inputs = {port.name: port for port in variants.ports.inputs}
        self.ports = [inputs.pop(name) for name in variants.state]
        self.feeds = list(inputs.values())
        self._steppers: dict[Variant, Stepper] = {}
        first = variants.made.get(Case())
        # A model that is compiled for each shape or value has no first variant.
        self._first = self._guide = first and self._stepper(first)
        self._fixed: dict[Formula, tuple[int, str]] = {}

    def slots(self) -> tuple[Slot, ...]:
        if not self._guide:
            raise InputError("the model is compiled at its first call, so run the stream first")
        return self._guide.slots

    def start(self, initial: Mapping[str, Array], feeds: Mapping[str, Any]) -> State:
        """The state for a first call. An initial array leaves open the dims that are 0."""
        arrays = self._arrays(feeds)
        if not self._first:
            guessed = self._shapes(initial, arrays, None)
            self._guide = self._select(False, guessed, arrays)
        shapes = self._shapes(initial, arrays, self.slots())
        self._fixed = self._steady(arrays)
        return State.of(
            [
                x if (x := initial.get(port.name)) is not None and x.size else (shape, port.dtype)
                for port, shape in zip(self.ports, shapes, strict=True)
            ]
        )

    def run(
        self,
        state: State,
        feeds: Mapping[str, Any],
        out: Mapping[str, Array] | None,
        seconds: list[float] | None,
        key: int,
        stop: Stop | None = None,
    ) -> tuple[dict[str, Array], State]:
        if self._first:
            try:
                self.last = self._first
                return self._first.run(state, feeds, out, seconds, key, stop)
            except AssumptionFailed:
                pass
        arrays = self._arrays(feeds)
        self._check_fixed(arrays)

        def attempt(general: bool) -> tuple[dict[str, Array], State]:
            self.last = stepper = self._select(general, state.shapes, arrays)
            own = {port.name: arrays[port.name] for port in stepper.feeds}
            return stepper.run(state, own, out, seconds, key, stop)

        try:
            return attempt(general=self._first is not None)
        except AssumptionFailed:
            if self._first:
                raise
        return attempt(general=True)

    def _stepper(self, variant: Variant) -> Stepper:
        if variant not in self._steppers:
            kept = set(self._variants.made.values())
            self._steppers = {x: y for x, y in self._steppers.items() if x in kept}
            self._steppers[variant] = Stepper(variant.executable, self._continues)
        return self._steppers[variant]

    def _select(self, general: bool, shapes: list[Shape], arrays: Mapping[str, Array]) -> Stepper:
        named = dict(zip(self._variants.state, shapes, strict=True))
        try:
            variant = self._variants.select(
                general, named | {name: x.shape for name, x in arrays.items()}, arrays
            )
        except InputError:
            if needed := sorted(self._variants.needs[general].values & named.keys()):
                raise UnsupportedError(
                    f"the model is compiled anew for each value of {needed[0]!r}, so that cannot "
                    "be state"
                ) from None
            raise
        return self._stepper(variant)

    def _arrays(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        arrays = self._variants.arrays(feeds, self.feeds)
        for port in self.feeds:
            arguments.as_shape(arrays[port.name].shape, port)
        return arrays

    def _shapes(
        self,
        initial: Mapping[str, Array],
        arrays: Mapping[str, Array],
        slots: tuple[Slot, ...] | None,
    ) -> list[Shape]:
        """Without `slots`, a dim that no name tells is 0."""
        given = {x.name: initial[x.name].shape for x in self.ports if x.name in initial}
        named = {
            label: dim
            for port in self.ports
            for label, dim in zip(port.shape, given.get(port.name, ()), strict=False)
            if dim
        } | self._named(arrays)

        def first_dim(n: int, axis: int) -> int:
            port = self.ports[n]
            if port.name in given and (given[port.name][axis] or port.shape == OPEN_RANK):
                return int(given[port.name][axis])
            if isinstance(label := port.shape[axis], int):
                return label
            if slots and slots[n].growing == axis:
                return 0
            if label in named or not slots:
                return named.get(label, 0)
            if (formula := slots[n].first_dims[axis]) is not None:
                return self._value(formula, arrays)
            if port.name in given:
                return 0
            raise InputError(
                f"the feeds do not tell the size of axis {axis} of the state {port.name!r}. "
                "Give the state to start(), or fix that dim in shapes="
            )

        ranks = (len(given.get(port.name, port.shape)) for port in self.ports)
        return [tuple(first_dim(n, axis) for axis in range(rank)) for n, rank in enumerate(ranks)]

    def _named(self, arrays: Mapping[str, Array]) -> dict[int | str, int]:
        return {
            label: dim
            for port in reversed(self.feeds)
            for label, dim in zip(port.shape, arrays[port.name].shape, strict=False)
            if isinstance(label, str) and port.shape != OPEN_RANK
        }

    def _value(self, formula: Formula, arrays: Mapping[str, Array]) -> int:
        assert self._guide
        dims = [dim for port in self._guide.feeds for dim in arrays[port.name].shape]
        return max(0, sum(factor * math.prod(dims[n] for n in xs) for factor, *xs in formula))

    def _steady(self, arrays: Mapping[str, Array]) -> dict[Formula, tuple[int, str]]:
        """The dims that follow from the feeds and never change, each with its place in words."""
        return {
            formula: (self._value(formula, arrays), f"axis {axis} of the state {port.name!r}")
            for port, slot in reversed(list(zip(self.ports, self.slots(), strict=True)))
            for axis, formula in enumerate(slot.first_dims)
            if formula and any(term[1:] for term in formula) and not slot.once
        }

    def _check_fixed(self, arrays: Mapping[str, Array]) -> None:
        for formula, (first, place) in self._fixed.items():
            if (now := self._value(formula, arrays)) != first:
                raise InputError(
                    f"these feeds need a size of {now} for {place}, but the stream's first call "
                    f"has fixed it at {first}. Start another stream"
                )
