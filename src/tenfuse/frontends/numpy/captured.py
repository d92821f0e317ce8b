"""Notice changes to what a function reaches without its array arguments, which a trace builds in.

    return scaled(x @ self.weights)   ->   watch self.weights, and all that `scaled` reads

The code's own names lead the way: through globals, closures, attributes, containers and the
functions met there, but not into libraries. An array is compared by its contents, and a large one
by a sample of them.
"""

from __future__ import annotations

import inspect
import pickle
import site
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tenfuse.base.errors import UnsupportedError
from tenfuse.frontends.numpy.trace import Traced

_COMPARED_WHOLE_BYTES = 4096
_SAMPLES = 32
_MOST_ITEMS = 256
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())
_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator)
_PLAIN = (int, float, str, bytes, np.generic)
# What Python follows by itself to make a call.
_IMPLICIT = frozenset(("__call__", "__wrapped__"))
_ABSENT = object()


@dataclass(frozen=True, slots=True)
class _Reading:
    place: str
    read: Callable[[], Any]
    value: Any

    def holds(self) -> bool:
        now, then = self.read(), self.value
        if now is then:
            return True
        if type(now) is not type(then) or not isinstance(then, _PLAIN):
            return False
        # Text tells -0.0 from 0.0, and makes NaN equal to itself.
        return bool(now == then if type(then) is bytes else repr(now) == repr(then))


class Watch:
    """Make one before a trace, and `settle` it afterwards. `objects` are arguments, by name."""

    def __init__(self, function: Any, objects: Mapping[str, Any]) -> None:
        self._walk = partial(_Walk, function, objects)
        walk = self._walk()
        self._readings = [*walk.readings, *walk.draws]

    def settle(self) -> list[str]:
        """The numbers, arrays and random generators that the trace itself changed.

        What it changed is watched no longer, or each trace would undo the one before. What it
        only filled in, as a cache is, still is.
        """
        filled = (x for x in self._readings if x.value is not None and x.value is not _ABSENT)
        changed = [reading for reading in filled if not reading.holds()]
        places = {reading.place for reading in changed}
        self._readings = self._walk().readings
        for reading in self._readings:
            if isinstance(reading.value, Traced):
                raise UnsupportedError(
                    f"a jit function stores an array in {reading.place}, which its compiled code"
                    " cannot do. Return the array, or write into an argument with `a[...] = new`"
                )
        self._readings = [x for x in self._readings if x.place not in places]
        return [x.place for x in changed if isinstance(x.value, (*_PLAIN, np.ndarray))]

    def changed(self) -> str | None:
        for reading in self._readings:
            if not reading.holds():
                return reading.place
        return None


class _Walk:
    def __init__(self, function: Any, objects: Mapping[str, Any]) -> None:
        self._home = _package(getattr(function, "__module__", None))
        self.readings: list[_Reading] = []
        self.draws: list[_Reading] = []
        self._names = set(_IMPLICIT)
        self._seen: dict[int, Any] = {}
        # Objects with attributes, each with the names that it has been asked for.
        self._owners: list[tuple[str, Any, set[str]]] = []
        self._pending = [*objects.items(), ("self", function)]
        while self._pending:
            while self._pending:
                self._visit(*self._pending.pop())
            for place, owner, asked in self._owners:
                for name in sorted(self._names - asked):
                    self._attribute(f"{place}.{name}", owner, name)
                asked |= self._names
        if "random" in self._names:
            self._visit("np.random", np.random.get_bit_generator())  # type: ignore[attr-defined]

    def _watch(self, place: str, read: Callable[[], Any]) -> None:
        self.readings.append(_Reading(place, read, value := read()))
        self._pending.append((place, value))

    def _visit(self, place: str, value: Any) -> None:
        if id(value) in self._seen or isinstance(value, _PLAIN):
            return
        self._seen[id(value)] = value
        if issubclass(type(value), np.ndarray):
            self.readings.append(_Reading(place, read := partial(_contents, value), read()))
        elif isinstance(value, _GENERATORS):
            self.draws.append(_Reading(place, read := partial(pickle.dumps, value), read()))
        elif isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, dict | list | tuple):
            self._container(place, value)
        elif isinstance(value, types.MethodType | staticmethod | classmethod):
            self._pending += [(place, value.__func__), ("self", getattr(value, "__self__", None))]
        elif isinstance(value, property):
            self._pending.append((place, value.fget))
        elif isinstance(value, partial):
            self._pending += [(place, part) for part in (value.func, value.args, value.keywords)]
        elif not (isinstance(value, types.ModuleType) and self._is_library(vars(value))):
            self._owners.append((place, value, set()))

    def _function(self, function: types.FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        self._pending.append((function.__name__, getattr(function, "__wrapped__", None)))
        if self._is_library(namespace):
            return
        self._names.update(names := sorted(set(_names(code))))
        for name in filter(namespace.__contains__, names):
            if isinstance(value := namespace[name], types.ModuleType):
                self._pending.append((name, value))
            else:
                self._watch(name, partial(namespace.get, name))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._watch(name, partial(_cell_contents, cell))
        for defaults in (function.__defaults__, function.__kwdefaults__):
            self._pending.append((f"the defaults of {function.__name__}", defaults))

    def _container(self, place: str, container: Any) -> None:
        if len(container) > _MOST_ITEMS:
            return
        items = list(container.items() if isinstance(container, dict) else enumerate(container))
        if isinstance(container, tuple):
            self._pending += [(f"{place}[{key}]", item) for key, item in items]
            return
        self.readings.append(_Reading(place, partial(_if_long, container, len(items)), container))
        for key, _ in items:
            self._watch(f"{place}[{key!r}]", partial(_item, container, key))

    def _attribute(self, place: str, owner: Any, name: str) -> None:
        """Without running any code of the user's, as a property would."""
        found = inspect.getattr_static(owner, name, _ABSENT)
        if isinstance(found, types.MemberDescriptorType) and not isinstance(owner, type):
            self._watch(place, partial(getattr, owner, name, _ABSENT))
        elif hasattr(type(found), "__get__") and not _is_own(owner, name):
            self._pending.append((place, found))
        elif found is not _ABSENT:
            self._watch(place, partial(getattr, owner, name, _ABSENT))

    def _is_library(self, namespace: Mapping[str, Any]) -> bool:
        """Whether the module with these globals is installed, and not the function's own."""
        package = _package(namespace.get("__name__"))
        return package != self._home and (
            package in (*sys.stdlib_module_names, "tenfuse")
            or str(namespace.get("__file__")).startswith(_INSTALLED)
        )


def _is_own(owner: Any, name: str) -> bool:
    return not isinstance(owner, type) and name in getattr(owner, "__dict__", ())


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _contents(array: Any) -> bytes:
    if array.nbytes <= _COMPARED_WHOLE_BYTES:
        return bytes(array.tobytes())
    # An odd step does not stay in one column of a matrix whose width is even.
    return bytes(array.flat[:: array.size // _SAMPLES | 1].tobytes())


def _cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The enclosing function has not given it a value yet.
        return _ABSENT


def _if_long(container: Any, length: int) -> Any:
    """The container, while it has this length."""
    return container if len(container) == length else _ABSENT


def _item(container: Any, key: Any) -> Any:
    if isinstance(container, dict):
        return container.get(key, _ABSENT)
    return container[key] if key < len(container) else _ABSENT
