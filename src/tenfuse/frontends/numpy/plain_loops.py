"""What `fori_loop`, `while_loop` and `scan` mean, as Python loops over real arrays.

A state is a value: no two of its arrays share memory, with each other or with anything outside.
Each is row-major, and one of rank 0 is a scalar.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tenfuse.base.errors import InputError
from tenfuse.frontends.numpy import trees

Function = Callable[..., Any]


class Tree:
    """The arrays and numbers of a nested value, which go by their paths."""

    def __init__(self, value: Any, name: str) -> None:
        found: list[Any] = []
        self.name, self._layout = name, trees.flatten(value, found, type)
        self._all = dict(zip(trees.paths(self._layout, name), found, strict=True))
        self.paths = [path for path, leaf in self._all.items() if leaf is not None]
        self.leaves = [self._all[path] for path in self.paths]
        for path, leaf in zip(self.paths, self.leaves, strict=True):
            if not isinstance(leaf, np.ndarray | np.number | np.bool_ | int | float):
                raise InputError(f"{path} is a {type(leaf).__name__}, not an array or a number")

    def holding(self, leaves: Iterable[Any]) -> Any:
        given = dict(zip(self.paths, leaves, strict=True))
        return trees.rebuild(self._layout, map(given.get, self._all))

    def leaves_of(self, value: Any) -> list[Any]:
        other = Tree(value, self.name)
        if set(other.paths) != set(self.paths):
            raise InputError(
                f"a loop's step must give {', '.join(self.paths) or None},"
                f" but gives {', '.join(other.paths) or None}"
            )
        return [other._all[path] for path in self.paths]


def kind_of(leaf: Any) -> Any:
    """A dtype, or for a Python number its class."""
    return leaf.__class__ if leaf.__class__ in (bool, int, float) else leaf.dtype


def next_kind(path: str, old: Any, new: Any) -> Any:
    """The state's type after a step has given it `new`. Only a Python number gives way."""
    if isinstance(old, type) and isinstance(new, type):
        return (old() + new()).__class__ if old is not new else old
    if isinstance(old, type) or isinstance(new, type):
        number, dtype = (old, new) if isinstance(old, type) else (new, old)
        if np.result_type(number(), dtype) == dtype:
            return dtype
    elif old == new:
        return old
    before, after = (getattr(kind, "__name__", kind) for kind in (old, new))
    raise InputError(
        f"a loop's step changes the type of {path} from {before} to {after};"
        " start it with that type, or convert it back with .astype"
    )


def changed_shape(path: str, old: Any, new: Any) -> InputError:
    return InputError(
        f"a loop's step changes the shape of {path} from {old} to {new};"
        " start it with its last shape, and write into it"
    )


class Loops:
    def __init__(self, name: str) -> None:
        self.name = name

    def count(self, lower: Any, upper: Any, body: Function, init: Any) -> Any:
        self._check_bounds(lower, upper)
        state = _State(init)
        for i in range(lower, upper):
            state.advance(body(i, state.value))
        return state.value

    def repeat(self, condition: Function, body: Function, init: Any) -> Any:
        state = _State(init)
        while self._checked_condition(condition(state.value)):
            state.advance(body(state.value))
        return state.value

    def scan(self, step: Function, init: Any, xs: Any) -> tuple[Any, Any]:
        state, rows = _State(init), self._rows(xs)
        if len(lengths := {len(x) for x in rows.leaves}) > 1:
            raise InputError(f"scan goes over arrays of one length, not of {sorted(lengths)}")
        if not (length := lengths.pop()):  # Only a step can tell the shapes of the results.
            zeros = (np.zeros(x.shape[1:], x.dtype)[()] for x in rows.leaves)
            given = Tree(self._pair(step(_State(init).value, rows.holding(zeros)))[1], "y")
            return state.value, given.holding(np.array([y])[:0] for y in given.leaves)
        results: list[list[Any]] = []
        for i in range(length):
            following, y = self._pair(
                step(state.value, rows.holding(x[i].copy() for x in rows.leaves))
            )
            given = given if i else Tree(y, "y")
            results.append([np.array(leaf) for leaf in given.leaves_of(y)])
            state.advance(following)
        return state.value, given.holding(map(np.stack, zip(*results, strict=True)))

    def _check_bounds(self, *bounds: Any) -> None:
        for bound in bounds:
            is_array = isinstance(bound, np.ndarray | np.generic)
            if not (
                bound.dtype.kind in "iu" and not bound.ndim if is_array else isinstance(bound, int)
            ):
                raise InputError(f"the bounds of fori_loop are whole numbers, and not {bound!r}")

    def _checked_condition(self, holds: Any) -> Any:
        if not isinstance(holds, np.ndarray | np.generic | int | float) or np.ndim(holds):
            raise InputError(
                f"the condition of while_loop must give one truth value, and not {holds!r};"
                " reduce an array with .any() or .all()"
            )
        return holds

    def _rows(self, xs: Any) -> Tree:
        rows = Tree(xs, "xs")
        if not rows.leaves or not all(isinstance(x, np.ndarray) and x.ndim for x in rows.leaves):
            raise InputError("scan goes over the rows of arrays; for a count, use fori_loop")
        return rows

    def _pair(self, result: Any) -> Sequence[Any]:
        if type(result) not in (tuple, list) or len(result) != 2:
            raise InputError("the step of scan must return a pair: the state, and a result or None")
        return result  # type: ignore[no-any-return]


class _State:
    def __init__(self, init: Any) -> None:
        self._tree = Tree(init, "state")
        self._leaves = [_as_kind(leaf, kind_of(leaf)) for leaf in self._tree.leaves]

    @property
    def value(self) -> Any:
        return self._tree.holding(self._leaves)

    def advance(self, value: Any) -> None:
        leaves = self._tree.leaves_of(value)
        for n, (path, old, new) in enumerate(
            zip(self._tree.paths, self._leaves, leaves, strict=True)
        ):
            if np.shape(old) != np.shape(new):
                raise changed_shape(path, np.shape(old), np.shape(new))
            if new is not old:
                self._leaves[n] = _as_kind(new, next_kind(path, kind_of(old), kind_of(new)))


def _as_kind(leaf: Any, kind: Any) -> Any:
    if isinstance(kind, type):
        return kind(leaf)
    array = np.array(leaf, kind, order="C")
    return array if array.ndim else array[()]
