"""`@tenfuse.jit`: NumPy code in, compiled code out.

    @tenfuse.jit
    def psum(x):
        return np.cumsum(np.cumsum(x, 1), 1)

A call finds its program by the types of its arguments, and among those by the guards that each
trace left. Sizes are free from the start. A number argument is built in until it changes, and so
is all that the function reaches in other ways.
"""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import threading
import types
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from tenfuse.api.model import Model
from tenfuse.api.settings import Settings
from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.captured import Watch
    from tenfuse.frontends.numpy.recording import Recording
    from tenfuse.report import Report

_MOST_PROGRAMS = 64
_MOST_FAMILIES = 256
_MOST_REMEMBERED_CALLS = 256
# Weights may be loaded once or twice, but what changes more often belongs among the arguments.
_MOST_QUIET_CHANGES = 2
_ARRAYS = (np.ndarray, np.number, np.bool_)


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Function: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Function]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function of NumPy arrays when it is first called.

    The options are those of `compile`, where `shapes` goes by the names of the parameters.
    """
    declared = options.pop("shapes", None) or {}
    if not isinstance(declared, Mapping):
        raise InputError("shapes must be a dict from a parameter's name to its dims")
    if not (function is None or callable(function)):
        raise InputError(f"jit takes a function and options by name, not {function!r}")
    decorate = functools.partial(Function, declared=declared, settings=Settings.of(options))
    return decorate if function is None else decorate(function)


@dataclass(frozen=True, eq=False)
class _Program:
    recording: Recording
    model: Model | None  # None if no array comes out
    captured: Watch


@dataclass(eq=False)
class _Family:
    """The programs for one choice of dtypes, ranks and arguments that are not numbers."""

    first: Mapping[str, Any]
    varying: set[str] = field(default_factory=set)
    programs: list[_Program] = field(default_factory=list)
    changes: int = 0


@dataclass(frozen=True, slots=True)
class _Plan:
    """All that depends only on a call's shapes and numbers."""

    program: _Program
    arrays: tuple[tuple[str, int], ...]
    values: Mapping[Any, Any]
    scalars: Mapping[str, Array]


class Function:
    """What `jit` makes of a function. Any number of threads may call it at once."""

    def __init__(
        self, function: Callable[..., Any], declared: Mapping[str, Any], settings: Settings
    ) -> None:
        from tenfuse.frontends.numpy import captured, recording, trees

        functools.update_wrapper(self, function, updated=())
        self._function, self._declared, self._settings = function, declared, settings
        self._captured, self._recording, self._trees = captured, recording, trees
        self._families: dict[Hashable, _Family] = {}
        self._plans: dict[Hashable, _Plan] = {}
        self._lock = threading.RLock()

    def __call__(self, *positional: Any, **named: Any) -> Any:
        leaves: list[Any] = []
        if (plan := self._plan(positional, named, leaves)) is None:
            return self._function(*positional, **named)
        recording, model = plan.program.recording, plan.program.model
        feeds = {name: leaves[position] for name, position in plan.arrays}
        for name in recording.written:
            _check_writable(name, feeds)
        outputs = model.run({**feeds, **plan.scalars}) if model else {}
        for name in recording.written:
            np.copyto(feeds[name], outputs[name])
        results = [result(outputs, feeds, plan.values) for result in recording.results]
        return self._trees.rebuild(recording.layout, iter(results))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """By name, as a function is, if it has one. Each process compiles for itself."""
        name = getattr(self, "__qualname__", "")
        found: Any = functools.reduce(
            lambda owner, part: getattr(owner, part, None),
            name.split("."),
            sys.modules.get(self.__module__),
        )
        parts = self._function, self._declared, self._settings
        return name if found is self else (Function, parts)

    def __repr__(self) -> str:
        return f"tenfuse.jit({self._function!r})"

    def explain(self, *positional: Any, **named: Any) -> Report:
        """The kernels and the memory of a call with these arguments. It prints as a table."""
        leaves: list[Any] = []
        plan = self._plan(positional, named, leaves)
        if plan is None or plan.program.model is None:
            raise InputError("this call computes no array, so there is nothing to explain")
        return plan.program.model.explain({name: leaves[n].shape for name, n in plan.arrays})

    def _plan(self, positional: Any, named: Any, leaves: list[Any]) -> _Plan | None:
        """None inside another trace, of which the function then becomes a part."""
        key = self._trees.flatten((positional, named) if named else positional, leaves, _describe)
        try:
            if (plan := self._plans[key]).program.captured.changed() is None:
                return plan
        except KeyError:
            pass
        except TypeError as error:
            raise InputError(
                f"a jit function takes arrays, values that can be hashed, and tuples, lists,"
                f" dicts and dataclasses of those: {error}"
            ) from None
        if self._recording.is_tracing():
            return None
        with self._lock:
            plan = self._new_plan(positional, named)
            if len(self._plans) >= _MOST_REMEMBERED_CALLS:
                self._plans.clear()
            self._plans[key] = plan
        return plan

    def _new_plan(self, positional: Sequence[Any], named: Mapping[str, Any]) -> _Plan:
        trees, leaves = self._trees, list[Any]()
        labels = [*self._parameter_names(len(positional)), *named]
        layouts = [trees.flatten(x, leaves, _kind) for x in (*positional, *named.values())]
        names = [path for pair in zip(layouts, labels, strict=True) for path in trees.paths(*pair)]
        arguments = dict(zip(names, leaves, strict=True))
        numbers = {name: repr(x) for name, x in arguments.items() if type(x) in (int, float)}
        family = self._family((*labels, *layouts), numbers)

        def call(stand_ins: Sequence[Any]) -> Any:
            remaining = iter(stand_ins)
            values = [trees.rebuild(layout, remaining) for layout in layouts]
            keywords = dict(zip(named, values[len(positional) :], strict=True))
            before = list(map(self._contents, values))
            result = self._function(*values[: len(positional)], **keywords)
            for label, value, (layout, items) in zip(labels, values, before, strict=True):
                layout_now, items_now = self._contents(value)
                if layout_now != layout or not all(map(operator.is_, items, items_now)):
                    raise UnsupportedError(
                        f"the function adds, removes or replaces items of {label!r}. Change a copy"
                        " and return that, or write into the arrays, as `a[...] = new` and `+=` do"
                    )
            return result

        for program in family.programs:
            if (found := program.recording.values_for(arguments)) is not None:
                break
        else:
            program = self._compile(call, arguments, family)
            family.programs[:] = [program, *family.programs[: _MOST_PROGRAMS - 1]]
            found = program.recording.values_for(arguments)
        assert found is not None
        arrays = tuple((n, at) for at, n in enumerate(names) if isinstance(leaves[at], _ARRAYS))
        return _Plan(program, arrays, found, program.recording.scalar_feeds(found))

    def _contents(self, value: Any) -> tuple[Hashable, list[Any]]:
        leaves: list[Any] = []
        return self._trees.flatten(value, leaves, type), leaves

    def _family(self, key: Hashable, numbers: Mapping[str, str]) -> _Family:
        """Without the programs that have something built in that has changed since."""
        family = self._families.setdefault(key, _Family(numbers))
        if len(self._families) > _MOST_FAMILIES:
            del self._families[next(iter(self._families))]
        family.varying.update(name for name in numbers if numbers[name] != family.first[name])
        changes = {program: program.captured.changed() for program in family.programs}
        family.programs[:] = [program for program, place in changes.items() if place is None]
        if place := next(filter(None, changes.values()), None):
            family.changes += 1
            if family.changes == _MOST_QUIET_CHANGES + 1:
                self._warn(f"is compiled again each time {place} changes. Pass that as an argument")
        return family

    def _compile(
        self, call: Callable[[Sequence[Any]], Any], arguments: Mapping[str, Any], family: _Family
    ) -> _Program:
        objects = {name: x for name, x in arguments.items() if not isinstance(x, _ARRAYS)}
        captured = self._captured.Watch(self._function, objects)
        recording = self._recording.record(call, arguments, self._declared, family.varying)
        for place in dict.fromkeys(captured.settle()):
            self._warn(
                f"changes or draws from {place}, which happens only while it is traced."
                " Do that outside, and pass the value as an argument"
            )
        # The recording's guards are checked first, so the model never needs another variant.
        graph = recording.graph
        model = self._settings.compile(lambda *_: graph) if graph.results else None
        return _Program(recording, model, captured)

    def _warn(self, message: str) -> None:
        name = getattr(self, "__qualname__", "a function")
        warnings.warn(f"under tenfuse.jit, {name} {message}", stacklevel=6)

    def _parameter_names(self, count: int) -> list[str]:
        try:
            parameters = list(inspect.signature(self._function).parameters.values())
        except ValueError:
            parameters = []
        names = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
        rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "args")
        return [*names[:count], *(f"{rest}[{n}]" for n in range(count - len(names)))]


def _describe(leaf: Any) -> Any:
    kind = type(leaf)
    if issubclass(kind, _ARRAYS):
        return kind, leaf.dtype, leaf.shape, leaf.flags.c_contiguous
    # A float's text tells -0.0 from 0.0. A stand-in is known by its type alone.
    return kind, leaf.hex() if kind is float else leaf.__class__ is kind and leaf


def _kind(leaf: Any) -> Any:
    if isinstance(leaf, _ARRAYS):
        return type(leaf), leaf.dtype, leaf.ndim
    return type(leaf) if type(leaf) in (int, float) else (type(leaf), leaf)


def _check_writable(name: str, feeds: Mapping[str, Array]) -> None:
    if not feeds[name].flags.writeable:
        raise InputError(f"the function writes to {name!r}, which is read-only; pass a copy")
    for other, array in feeds.items():
        if other != name and np.shares_memory(array, feeds[name]):
            raise InputError(
                f"the function writes to {name!r}, which shares memory with {other!r}; pass a copy"
            )
