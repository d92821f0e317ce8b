"""`@tenfuse.jit`: NumPy code in, compiled code out.

    @tenfuse.jit
    def psum(x):
        return np.cumsum(np.cumsum(x, 1), 1)

A call finds its program by the types of its arguments, and among those by the guards that each
trace left. Sizes are free from the start. A number argument is built in until it changes, and so
is all that the function reaches in other ways, which each call checks.
"""

from __future__ import annotations

import functools
import inspect
import operator
import sys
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
from tenfuse.base.options import checked_freeze
from tenfuse.system.locks import ProcessLock

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.captured.capture import Call, Capture
    from tenfuse.report import Report

_MOST_PROGRAMS = 64
_MOST_FAMILIES = 256
_MOST_REMEMBERED_CALLS = 256
# Weights may be loaded once or twice, but what changes more often belongs among the arguments.
_MOST_QUIET_CHANGES = 2
_ARRAYS = (np.ndarray, np.number, np.bool_)
_TRULY_EQUAL = (str, bytes, bool, types.NoneType, types.MethodType, types.BuiltinFunctionType)

# From a call's arguments its result, or `_AGAIN` if the call must take the usual way.
Shortcut = Callable[[Sequence[Any]], Any]
_AGAIN = object()


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Function: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Function]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function of NumPy arrays when it is first called.

    The options are those of `compile`, where `shapes` goes by the names of the parameters.
    freeze: how arrays that are no arguments are kept up to date. With None every change is seen.
        With True a large one is compared by a sample. With False they are inputs.
    """
    freeze = checked_freeze(options.pop("freeze", None))
    declared = options.pop("shapes", None) or {}
    if not isinstance(declared, Mapping):
        raise InputError("shapes must be a dict from a parameter's name to its dims")
    if not (function is None or callable(function)):
        raise InputError(f"jit takes a function and options by name, not {function!r}")
    settings = Settings.of(options)
    decorate = functools.partial(Function, declared=declared, settings=settings, freeze=freeze)
    return decorate if function is None else decorate(function)


@dataclass(frozen=True, eq=False)
class _Program:
    capture: Capture
    model: Model | None  # None if no array comes out
    # The arguments that are neither arrays nor numbers, of those kinds that define equality.
    objects: Mapping[str, Any]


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
    objects: tuple[tuple[Any, int], ...]
    values: dict[Any, Any]
    scalars: Mapping[str, Array]


class Function:
    """What `jit` makes of a function. Any number of threads may call it at once."""

    def __init__(
        self,
        function: Callable[..., Any],
        declared: Mapping[str, Any],
        settings: Settings,
        freeze: bool | None = None,
    ) -> None:
        from tenfuse.frontends.numpy import borrowed, trace, trees
        from tenfuse.frontends.numpy.captured import capture, watch

        functools.update_wrapper(self, function, updated=())
        self._function, self._declared, self._settings = function, declared, settings
        self._freeze, self._capture, self._trees = freeze, capture, trees
        self._current_trace, self._interchangeable = trace.current_trace, watch.interchangeable
        self._real = borrowed.real
        self._families: dict[Hashable, _Family] = {}
        self._plans: dict[Hashable, _Plan] = {}
        self._shortcuts: dict[Hashable, Shortcut | None] = {}
        self._warned: set[str] = set()
        self._lock = ProcessLock()

    def __call__(self, *positional: Any, **named: Any) -> Any:
        if self._current_trace():  # The function becomes a part of that trace.
            return self._function(*positional, **named)
        key = None if named else _flat_key(positional)
        if (shortcut := self._shortcuts.get(key)) and (
            result := shortcut(positional)
        ) is not _AGAIN:
            return result
        plan, feeds = self._plan(positional, named)
        recording, model = plan.program.capture.recording, plan.program.model
        for name in recording.written:
            _check_writable(name, feeds)
        outputs = model.run({**feeds, **plan.scalars}) if model else {}
        for name in recording.written:
            np.copyto(feeds[name], outputs[name])
        if key is not None and key not in self._shortcuts:
            if len(self._shortcuts) >= _MOST_REMEMBERED_CALLS:
                self._shortcuts.clear()
            self._shortcuts[key] = self._shortcut(plan, {**feeds, **plan.scalars})
        results = [result(outputs, feeds, plan.values) for result in recording.results]
        return self._trees.rebuild(recording.layout, iter(results))

    def _shortcut(self, plan: _Plan, feeds: Mapping[str, Array]) -> Shortcut | None:
        """For small calls with the `_flat_key` of this one. It skips all that the key settles."""
        capture, model = plan.program.capture, plan.program.model
        recording, changed, rebuild = capture.recording, capture.watch.changed, self._trees.rebuild
        if not (model and model._first and capture.final) or capture.loans or recording.written:
            return None
        executable = model._first.executable
        inputs = [feeds[port.name] for port in executable.feeds]
        fits = all(x.flags.c_contiguous and x.flags.aligned and x.dtype.isnative for x in inputs)
        if not (fits and (call := executable.small_call([x.shape for x in inputs]))):
            return None
        # The arguments' ports come first, and in their order.
        arrays, scalars = plan.arrays, inputs[len(plan.arrays) :]
        results, layout, values = recording.results, recording.layout, plan.values
        is_one = not isinstance(layout, self._trees.Branch)

        def shortcut(positional: Sequence[Any]) -> Any:
            given = {}
            for name, position in arrays:
                given[name] = positional[position]
            if changed() or (outputs := call.run([*given.values(), *scalars])) is None:
                return _AGAIN
            if is_one:
                return results[0](outputs, given, values)
            return rebuild(layout, iter([result(outputs, given, values) for result in results]))

        return shortcut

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
        parts = self._function, self._declared, self._settings, self._freeze
        return name if found is self else (Function, parts)

    def __repr__(self) -> str:
        return f"tenfuse.jit({self._function!r})"

    def explain(self, *positional: Any, **named: Any) -> Report:
        """The kernels and the memory of a call with these arguments. It prints as a table."""
        plan, feeds = self._plan(positional, named)
        if (model := plan.program.model) is None:
            raise InputError("this call computes no array, so there is nothing to explain")
        model._name = getattr(self, "__qualname__", "")
        return model.explain({name: array.shape for name, array in feeds.items()})

    def _plan(self, positional: Any, named: Any) -> tuple[_Plan, dict[str, Array]]:
        """Also the arrays that are inputs."""
        leaves: list[Any] = []
        feeds: dict[str, Array] = {}
        key = self._trees.flatten((positional, named) if named else positional, leaves, _describe)
        try:
            plan = self._plans.get(key)
        except TypeError as error:
            if any(self._real(leaf) is not leaf for leaf in leaves):  # Another thread is tracing.
                return self._plan(*self._trees.mapped(self._real, (positional, named)))
            raise InputError(
                f"a jit function takes arrays, values that can be hashed, and tuples, lists,"
                f" dicts and dataclasses of those: {error}"
            ) from None
        for traced, position in plan.objects if plan else ():
            plan = plan if self._interchangeable(traced, leaves[position]) else None
        if plan is None or plan.program.capture.changed(feeds):
            plan, feeds = None, {}
            with self._lock():
                plan = self._new_plan(positional, named, feeds)
                if len(self._plans) >= _MOST_REMEMBERED_CALLS:
                    self._plans.clear()
                if plan.program.capture.final:
                    self._plans[key] = plan
        for name, position in plan.arrays:
            feeds[name] = leaves[position]
        return plan, feeds

    def _new_plan(
        self, positional: Sequence[Any], named: Mapping[str, Any], feeds: dict[str, Array]
    ) -> _Plan:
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

        holders = tuple(part for layout in layouts for part in trees.parts(layout))
        whole = self._capture.Call(
            self._function, call, arguments, self._declared, family.varying, holders
        )
        program = self._program(family, whole, feeds)
        recording = program.capture.recording
        found = recording.values_for(arguments)
        assert found is not None
        arrays = tuple((n, at) for at, n in enumerate(names) if isinstance(leaves[at], _ARRAYS))
        objects = tuple((x, names.index(name)) for name, x in program.objects.items())
        return _Plan(program, arrays, objects, found, recording.scalar_feeds(found))

    def _contents(self, value: Any) -> tuple[Hashable, list[Any]]:
        leaves: list[Any] = []
        return self._trees.flatten(value, leaves, type), leaves

    def _family(self, key: Hashable, numbers: Mapping[str, str]) -> _Family:
        family = self._families.setdefault(key, _Family(numbers))
        if len(self._families) > _MOST_FAMILIES:
            del self._families[next(iter(self._families))]
        family.varying.update(name for name in numbers if numbers[name] != family.first[name])
        return family

    def _suits(self, program: _Program, arguments: Mapping[str, Any]) -> bool:
        same = (self._interchangeable(x, arguments[name]) for name, x in program.objects.items())
        return all(same) and program.capture.recording.values_for(arguments) is not None

    def _program(self, family: _Family, call: Call, feeds: dict[str, Array]) -> _Program:
        """The one that suits the call and is up to date, traced and compiled if there is none."""
        known = next((x for x in family.programs if self._suits(x, call.arguments)), None)
        outdated, is_repeat = [known] if known else [], bool(known and not known.capture.final)
        if known and not is_repeat:
            if (place := known.capture.changed(feeds)) is None:
                return known
            outdated += [x for x in family.programs if x is not known and x.capture.changed({})]
            family.changes += 1
            if family.changes == _MOST_QUIET_CHANGES + 1:
                self._warn(f"is traced again each time {place} changes. Pass that as an argument")
        family.programs[:] = [x for x in family.programs if x not in outdated]
        self._plans = {key: x for key, x in self._plans.items() if x.program not in outdated}
        self._shortcuts.clear()
        feeds.clear()
        threads = self._settings.options.threads
        capture = self._capture.capture(call, feeds, self._freeze, threads, is_repeat)
        for message in (*capture.warnings, *capture.recording.warnings):
            self._warn(message)
        recording, graph = capture.recording, capture.recording.graph
        alike = (
            x.model
            for x in (*outdated, *family.programs)
            if x.capture.recording.computes_as(recording)
        )
        model = next(alike, None)
        del known, outdated, alike  # Before their successor takes as much memory again.
        if model is None and graph.results:
            # The recording's guards are checked first, so the model never needs another variant.
            model = self._settings.compile(lambda *_: graph)
        for other in family.programs:
            other.capture.watch.accept(capture.filled)
        objects = {name: x for name, x in call.objects.items() if _defines_equality(x)}
        program = _Program(capture, model, objects)
        family.programs[:] = [program, *family.programs[: _MOST_PROGRAMS - 1]]
        return program

    def _warn(self, message: str) -> None:
        """Once, and at the user's line."""
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals is globals():
            frame, level = frame.f_back, level + 1
        if message not in self._warned:
            name = getattr(self, "__qualname__", "a function")
            warnings.warn(f"under tenfuse.jit, {name} {message}", stacklevel=level)
            self._warned.add(message)

    def _parameter_names(self, count: int) -> list[str]:
        try:
            parameters = list(inspect.signature(self._function).parameters.values())
        except (ValueError, TypeError):
            parameters = []
        names = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
        rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "args")
        return [*names[:count], *(f"{rest}[{n}]" for n in range(count - len(names)))]


def _flat_key(arguments: Sequence[Any]) -> Hashable:
    """None unless each is a plain array or a number."""
    key: list[Hashable] = []
    for x in arguments:
        if (kind := type(x)) is np.ndarray:
            key.append((x.dtype, x.shape, x.flags.num))
        elif kind is int or kind is float:
            key.append(x if kind is int else x.hex())
        else:
            return None
    return tuple(key)


def _describe(leaf: Any) -> Any:
    kind = type(leaf)
    if issubclass(kind, _ARRAYS):
        return kind, leaf.dtype, leaf.shape, leaf.flags.c_contiguous
    # A float's text tells -0.0 from 0.0.
    return kind, leaf.hex() if kind is float else leaf


def _defines_equality(value: Any) -> bool:
    """Whether it may be equal to another object that the function can tell from it."""
    kind: Any = type(value)
    return kind not in _TRULY_EQUAL and kind.__eq__ is not object.__eq__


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
