"""`@tenfuse.jit`: NumPy code in, compiled code out.

    @tenfuse.jit
    def psum(x):
        return np.cumsum(np.cumsum(x, 1), 1)

A call finds its program by the types of its arguments, and among those by the guards that each
trace left. Sizes are free from the start. A number argument is built in until it changes.
"""

from __future__ import annotations

import functools
import inspect
import threading
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from tenfuse.dtypes import Array
from tenfuse.errors import InputError
from tenfuse.model import Model
from tenfuse.model.settings import Settings

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.recording import Recording

_MOST_PROGRAMS = 64
_MOST_REMEMBERED_CALLS = 256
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


@dataclass(eq=False)
class _Family:
    """The programs for one choice of dtypes, ranks and arguments that are not numbers."""

    first: Mapping[str, Any]
    varying: set[str] = field(default_factory=set)
    programs: list[_Program] = field(default_factory=list)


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
        from tenfuse.frontends.numpy import recording, trees

        functools.update_wrapper(self, function, updated=())
        self._function, self._declared, self._settings = function, declared, settings
        self._recording, self._trees = recording, trees
        self._families: dict[Hashable, _Family] = {}
        self._plans: dict[Hashable, _Plan] = {}
        self._captured: list[tuple[Callable[[], Any], Any]] = []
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

    def explain(self, *positional: Any, **named: Any) -> Any:
        """The kernels and the memory of a call with these arguments. It prints as a table."""
        leaves: list[Any] = []
        plan = self._plan(positional, named, leaves)
        if plan is None or plan.program.model is None:
            raise InputError("this call computes no array, so there is nothing to explain")
        return plan.program.model.explain({name: leaves[n].shape for name, n in plan.arrays})

    def _plan(self, positional: Any, named: Any, leaves: list[Any]) -> _Plan | None:
        """None inside another trace, of which the function then becomes a part."""
        key = self._trees.flatten((positional, named) if named else positional, leaves, _describe)
        for read, value in self._captured:
            if read() is not value:
                self._families, self._plans, self._captured = {}, {}, []
        try:
            return self._plans[key]
        except KeyError:
            pass
        except TypeError as error:
            raise InputError(
                f"a jit function takes arrays, values that can be hashed, and tuples, lists and"
                f" dicts of those: {error}"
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
        family = self._families.setdefault((*labels, *layouts), _Family(numbers))
        family.varying.update(name for name in numbers if numbers[name] != family.first[name])

        def call(stand_ins: Sequence[Any]) -> Any:
            remaining = iter(stand_ins)
            values = [trees.rebuild(layout, remaining) for layout in layouts]
            keywords = dict(zip(named, values[len(positional) :], strict=True))
            return self._function(*values[: len(positional)], **keywords)

        for program in family.programs:
            if (found := program.recording.values_for(arguments)) is not None:
                break
        else:
            recording = self._recording.record(call, arguments, self._declared, family.varying)
            program, found = self._compile(recording), recording.values_for(arguments)
            family.programs[:] = [program, *family.programs[: _MOST_PROGRAMS - 1]]
            self._captured = list(_captured_by(self._function))
        assert found is not None
        arrays = tuple((n, at) for at, n in enumerate(names) if isinstance(leaves[at], _ARRAYS))
        return _Plan(program, arrays, found, program.recording.scalar_feeds(found))

    def _compile(self, recording: Recording) -> _Program:
        """The recording's guards are checked first, so the model never needs another variant."""
        graph = recording.graph
        model = self._settings.compile(lambda *_: graph) if graph.results else None
        return _Program(recording, model)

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


def _captured_by(function: Any) -> Iterator[tuple[Callable[[], Any], Any]]:
    """The arrays and numbers that the function names, each with a way to look it up again."""
    if not hasattr(function, "__code__"):
        return
    readers = [
        functools.partial(function.__globals__.get, name) for name in _names(function.__code__)
    ]
    for cell in function.__closure__ or ():
        readers.append(functools.partial(getattr, cell, "cell_contents", None))
    for read in readers:
        try:
            value = read()
        except ValueError:  # A variable of the enclosing function that has no value yet.
            continue
        if isinstance(value, (*_ARRAYS, int, float, str, tuple)):
            yield read, value


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)


def _check_writable(name: str, feeds: Mapping[str, Array]) -> None:
    if not feeds[name].flags.writeable:
        raise InputError(f"the function writes to {name!r}, which is read-only; pass a copy")
    for other, array in feeds.items():
        if other != name and np.shares_memory(array, feeds[name]):
            raise InputError(
                f"the function writes to {name!r}, which shares memory with {other!r}; pass a copy"
            )
