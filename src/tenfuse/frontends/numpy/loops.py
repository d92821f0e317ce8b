"""`fori_loop`, `while_loop` and `scan` in a trace: the step runs on stand-ins, and becomes a body.

It runs once, or again if a Python number in the state has turned out to need another type. So all
that it does must reach the next step through the state, and anything else is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any

from tenfuse import expr
from tenfuse.base.errors import Error, UnsupportedError
from tenfuse.expr import Index
from tenfuse.frontends import control, known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.numpy import trees
from tenfuse.frontends.numpy.array import TracedArray, lift
from tenfuse.frontends.numpy.computed import ComputedNumber
from tenfuse.frontends.numpy.plain_loops import (
    Function,
    Loops,
    Tree,
    changed_shape,
    kind_of,
    next_kind,
)
from tenfuse.frontends.numpy.trace import Number, Trace, Traced, to_size, users_frame
from tenfuse.ir.control import LARGEST_SIZE

# (iteration, state, rows taken) -> (next state, rows given)
Step = Callable[[Index, Any, Sequence[Tensor]], tuple[Any, Sequence[Tensor]]]


class _Retyped(Exception):
    """A Python number in the state has got another type, so the body must be built again."""


class TracedLoops(Loops):
    def __init__(self, name: str, trace: Trace, functions: Sequence[Function]) -> None:
        super().__init__(name)
        self._trace, self._functions = trace, functions

    def count(self, lower: Any, upper: Any, body: Function, init: Any) -> Any:
        trace = self._trace

        def step(i: Index, state: Any, _: Sequence[Tensor]) -> tuple[Any, Sequence[Tensor]]:
            return body(trace.size(i) + lower, state), []

        with self._building(lower, upper):
            self._check_bounds(lower, upper)
            lower, upper = (
                ComputedNumber(trace, lift(trace, x, int).tensor)
                if isinstance(x, TracedArray) and not isinstance(x, int)
                else x
                if isinstance(x, Number | Traced)
                else int(x)
                for x in (lower, upper)
            )
            trips = upper - lower
            if type(trips) is int or trips.index is not None:
                count = expr.maximum(to_size(trips), 0)
            else:
                count = known.count(lift(trace, trips, int).tensor, "the count")
            return self._run(count, step, init)[0]

    def repeat(self, condition: Function, body: Function, init: Any) -> Any:
        def holds(state: Any) -> Tensor:
            return lift(self._trace, self._checked_condition(condition(state)), bool).tensor

        with self._building():
            count = expr.constant(LARGEST_SIZE)
            return self._run(count, lambda _, state, __: (body(state), []), init, holds=holds)[0]

    def scan(self, step: Function, init: Any, xs: Any) -> tuple[Any, Any]:
        trace, given = self._trace, list[Tree]()

        def each(_: Index, state: Any, taken: Sequence[Tensor]) -> tuple[Any, Sequence[Tensor]]:
            state, y = self._pair(step(state, rows.holding(map(self._array, taken))))
            given.append(Tree(y, "y"))
            trace.steps.append(given[-1].leaves)
            return state, [lift(trace, leaf).tensor for leaf in given[-1].leaves]

        with self._building(xs):
            rows = self._rows(xs)
            taken = [lift(trace, x).tensor for x in rows.leaves]
            state, stacked = self._run(taken[0].shape[0], each, init, taken)
            trace.steps.append(ys := list(map(self._array, stacked)))
            return state, given[-1].holding(ys)

    @contextmanager
    def _building(self, *operands: Any) -> Iterator[None]:
        """A step may never run, or fail only late, so the code must not go on after an error."""
        trace, name = self._trace, self.name
        trace.steps.append((name, operands))
        try:
            with trace.builder.operator(f"{name}@{users_frame().f_lineno}", name):
                yield
        except Exception as error:
            trace.refusal = trace.refusal or (
                error if isinstance(error, Error) else trace.mistakes.get(error, error)
            )
            raise

    def _run(
        self,
        count: Index,
        step: Step,
        init: Any,
        taken: Sequence[Tensor] = (),
        holds: Callable[[Any], Tensor] | None = None,
    ) -> tuple[Any, list[Tensor]]:
        trace, tree, first = self._trace, Tree(init, "state"), int(holds is not None)
        kinds = list(map(kind_of, tree.leaves))
        trace.steps.append(tree.leaves)

        def state_of(tensors: Sequence[Tensor]) -> Any:
            leaves = [
                ComputedNumber(trace, x) if isinstance(kind, type) else self._array(x)
                for x, kind in zip(tensors, kinds, strict=True)
            ]
            trace.steps.append(leaves)
            return tree.holding(leaves)

        def with_condition(tensors: Sequence[Tensor]) -> list[Tensor]:
            return [holds(state_of(tensors)), *tensors] if holds else list(tensors)

        def body(
            i: Index, carried: Sequence[Tensor], rows: Sequence[Tensor]
        ) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
            with trace.loop_body(i, count), _unchanged(self._functions):
                state, given = step(i, state_of(carried[first:]), rows)
                trace.steps.append(leaves := tree.leaves_of(state))
                found = list(map(next_kind, tree.paths, kinds, map(kind_of, leaves)))
                if list(map(repr, found)) != list(map(repr, kinds)):  # A dtype equals its class.
                    kinds[:] = found
                    raise _Retyped
                following = map(self._following, tree.paths, carried[first:], leaves)
                return with_condition(list(following)), given

        while True:
            start = [
                lift(trace, x, kind).tensor for x, kind in zip(tree.leaves, kinds, strict=True)
            ]
            with suppress(_Retyped):
                last, stacked = control.loop(
                    trace.builder,
                    count,
                    body,
                    with_condition(start),
                    taken,
                    conditional=bool(holds),
                )
                return state_of(last[first:]), stacked

    def _array(self, tensor: Tensor) -> TracedArray:
        array = TracedArray(self._trace, tensor)
        array.row_major = True
        return array

    def _following(self, path: str, old: Tensor, leaf: Any) -> Tensor:
        new = lift(self._trace, leaf, old.dtype.numpy).tensor
        differs = (expr.equal(a, b).value == 0 for a, b in zip(old.shape, new.shape, strict=False))
        if new.rank != old.rank or any(differs):
            raise changed_shape(path, old.shape, new.shape)
        # The path is the user's text, so it stays out of a message that is formatted later.
        message = "a loop's step changes a size in its state from {} to {}"
        for axis in range(old.rank):
            new = views.conform(new, axis, old.shape[axis], message)
        return new


@contextmanager
def _unchanged(functions: Sequence[Function]) -> Iterator[None]:
    """Refuses a step that changes a variable of the function around it, or the items of one."""
    before = _enclosed(functions)
    yield
    for (name, _), old in before.items():
        now = _contents(old[0])
        if len(now) != len(old) or any(a is not b for a, b in zip(old, now, strict=False)):
            raise UnsupportedError(
                f"a loop's step changes {name!r}, but its Python code runs only while it is traced;"
                " keep that in the loop's state, or return it from the step of scan"
            )


def _enclosed(functions: Sequence[Any]) -> dict[tuple[str, int], list[Any]]:
    found: dict[tuple[str, int], list[Any]] = {}
    waiting = list(functions)
    for function in waiting:
        if type(function) is FunctionType:
            for name, cell in zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            ):
                if (name, id(cell)) not in found:
                    found[name, id(cell)] = _contents(cell)
                    waiting += found[name, id(cell)]
    return found


def _contents(cell: Any) -> list[Any]:
    """The cell, and then the leaves of its value."""
    leaves = [cell]
    with suppress(ValueError, RecursionError):  # It is empty, or holds itself.
        trees.flatten(cell.cell_contents, leaves, type)
    return leaves
