"""Trace a function, and learn what else than its arguments the trace depends on.

Whatever it read is watched, or is an input. What it changed itself would change in each call of
the plain function, so that gets a warning, as does what cannot be watched. Only adding to an
object, as to a cache, may happen just once: the next call is traced again to find out.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.frontends.builder import DimSpec
from tenfuse.frontends.in_place import LEAST_BYTES, cheaper_in_place
from tenfuse.frontends.numpy.array import TracedArray
from tenfuse.frontends.numpy.captured.loans import Loan, lent, loans_in
from tenfuse.frontends.numpy.captured.observe import Observer
from tenfuse.frontends.numpy.captured.readings import Reading, Slot, State, look
from tenfuse.frontends.numpy.captured.walk import Key, Walk
from tenfuse.frontends.numpy.captured.watch import Watch
from tenfuse.frontends.numpy.recording import Recording, is_array, is_number, record
from tenfuse.ir import graph as g
from tenfuse.runtime.contents import Contents

_ONLY_TRACED = (
    "which happens only while it is traced. Do that outside, and pass the value as an argument"
)


@dataclass(frozen=True)
class Call:
    """`run` calls `function` with the values of `arguments`. The rest is as for `record`.

    `holders` has the classes and keys of the containers that the arguments come in.
    """

    function: Any
    run: Callable[[Sequence[Any]], Any]
    arguments: Mapping[str, Any]
    declared: Mapping[str, Sequence[DimSpec]]
    varying: Collection[str]
    holders: tuple[Any, ...]

    @property
    def objects(self) -> dict[str, Any]:
        return {n: x for n, x in self.arguments.items() if not (is_array(x) or is_number(x))}


@dataclass(frozen=True, eq=False)
class Capture:
    """One that is not `final` is right only for this call. `filled` is what the trace added to."""

    recording: Recording
    watch: Watch
    loans: Sequence[Loan]
    filled: Collection[Key]
    final: bool
    warnings: Sequence[str]

    def changed(self, feeds: dict[str, Any]) -> str | None:
        """The place of one change. If there is none, `feeds` has gained the captured inputs."""
        for loan in self.loans:
            if not loan.feed(feeds):
                return loan.slot.place
        return self.watch.changed()


@dataclass
class _Traced:
    """One trace, with the places of the objects that it added to or changed."""

    recording: Recording | UnsupportedError
    loans: Mapping[Key, Loan]
    walk: Walk
    watch: Watch
    drawn: set[int] = field(default_factory=set)
    filled: dict[Key, str] = field(default_factory=dict)
    changed: dict[Key | int, str] = field(default_factory=dict)  # An array goes by its id.


def capture(
    call: Call, feeds: dict[str, Array], freeze: bool | None, threads: int | None, is_repeat: bool
) -> Capture:
    """`is_repeat` says that the last capture was not final. `feeds` gains the captured inputs."""
    tracer = _Tracer(call, bool(freeze), threads)
    first = traced = tracer.trace({})
    filled = {key: place for key, place in first.filled.items() if key in first.walk.readings}
    changed = first.changed | (filled if is_repeat else {})
    warnings = [f"changes or draws from {place}, {_ONLY_TRACED}" for place in changed.values()]
    warnings += [f"calls {x} at {at}, {_ONLY_TRACED}" for x, at in tracer.observer.outside.items()]
    if freeze is False and not (changed or filled):
        traced = tracer.with_inputs() or first
        if traced is first and loans_in(first.walk, _is_float):
            warnings.append("needs the values of the arrays that it captures, so they are built in")
    elif freeze is None and not (warnings or first.filled):
        traced = tracer.with_cheaper_inputs(first) or first
    if isinstance(traced.recording, UnsupportedError):
        raise traced.recording
    for loan in traced.loans.values():
        feeds |= loan.let_go()
    warnings += [
        f"reaches {place}, whose changes cannot be seen. Pass what it gives as an argument"
        for place in traced.walk.unwatchable
    ]
    traced.watch.ignore(changed)
    # A change may be the work of another thread, which a second trace would hardly meet again.
    in_doubt = filled or (changed.keys() - first.drawn and threading.active_count() > 1)
    final = is_repeat or not in_doubt
    return Capture(
        traced.recording, traced.watch, [*traced.loans.values()], filled, final, warnings
    )


def _is_float(array: Array) -> bool:
    return DType.of(array.dtype).is_float


def _is_large(array: Array) -> bool:
    return array.nbytes >= LEAST_BYTES and array.flags.c_contiguous


class _Tracer:
    def __init__(self, call: Call, cheap: bool, threads: int | None) -> None:
        self._call, self._cheap, self._threads = call, cheap, threads
        roots = {"the arguments' classes": call.holders, "self": call.function, **call.objects}
        self.observer = Observer(roots, cheap)

    def trace(self, loans: Mapping[Key, Loan]) -> _Traced:
        call, lendings = self._call, list(loans.values())
        arrays = {name: array for loan in lendings for name, array in loan.arrays.items()}
        before, contents = self.observer.walk(writes=True), list[Contents]()
        generators = [*_generators_of_torch()]

        def note_arrays() -> None:
            for _, array in before.arrays[len(contents) :]:
                contents.append(Contents([array], self._threads, self._cheap))

        def run(values: Sequence[Any]) -> Any:
            own, borrowed = values[: len(call.arguments)], values[len(call.arguments) :]
            stand_ins = dict(zip(arrays, borrowed, strict=True))
            with lent(lendings, stand_ins), self.observer.observing(before, note_arrays):
                return call.run(own)

        note_arrays()
        shapes = {**call.declared, **{name: array.shape for name, array in arrays.items()}}
        recording: Recording | UnsupportedError
        try:
            recording = record(run, {**call.arguments, **arrays}, shapes, call.varying)
        except UnsupportedError as error:
            recording = error
        # Before the comparison below, so that no change of another thread's falls between the two.
        after = self.observer.walk(writes=False, skipped=loans)
        traced = _Traced(recording, loans, after, Watch(after, self._threads, self._cheap))
        _find_effects(traced, before, contents, generators)
        if (traced.filled or traced.changed) and isinstance(recording, Recording):
            for place in self.observer.walk(writes=True).stand_ins[:1]:
                traced.recording = UnsupportedError(
                    f"a jit function stores an array in {place}, which its compiled code cannot"
                    " do. Return the array, or write into an argument with `a[...] = new`"
                )
        if loans and not _succeeded(traced):
            _restore_slots(before)
        return traced

    def _attempt(self, loans: Mapping[Key, Loan]) -> _Traced | None:
        with suppress(Exception):  # The code needs real arrays, for whatever reason.
            return traced if _succeeded(traced := self.trace(loans)) else None
        return None

    def with_inputs(self) -> _Traced | None:
        """All arrays, or else the floats, since the others often decide sizes."""
        for wanted in (is_array, _is_float):
            count = 0  # An attempt that fails may have got further, and so have found more.
            while len(loans := loans_in(self.observer.walk(writes=False), wanted)) > count:
                if traced := self._attempt(loans):
                    return traced
                count = len(loans)
        return None

    def with_cheaper_inputs(self, plain: _Traced) -> _Traced | None:
        """Those large arrays that would gain less from being built in than their check costs."""
        loans = loans_in(plain.walk, _is_large)
        if not (loans and isinstance(plain.recording, Recording)):
            return None
        graph = plain.recording.graph
        constants = {
            x: x.primitive.array.nbytes for x in graph.nodes if isinstance(x.primitive, g.Constant)
        }
        packed = constants.keys() - cheaper_in_place(graph, constants)
        large = {id(x): x.nbytes for loan in loans.values() for x in loan.arrays.values()}
        if sum(large.values()) - sum(constants[node] for node in packed) < LEAST_BYTES:
            return None
        while loans and (traced := self._attempt(loans)):
            assert isinstance(traced.recording, Recording)
            if not (worse := _better_built_in(traced.recording.graph, loans.values())):
                return traced
            loans = {key: loan for key, loan in loans.items() if loan not in worse}
        return None


def _succeeded(traced: _Traced) -> bool:
    return isinstance(traced.recording, Recording) and not traced.changed


def _find_effects(
    traced: _Traced, before: Walk, contents: Sequence[Contents], generators: Sequence[Reading]
) -> None:
    for key, reading in before.readings.items():
        if reading.holds(now := look(reading.read)):
            continue
        if reading.was_filled(now):
            traced.filled[key] = reading.place
        elif not _is_made_again(reading, now):
            traced.changed[key] = reading.place
    for (place, array), content in zip(before.arrays, contents, strict=True):
        if (id(array), None) in traced.changed or content.changed():
            traced.changed[id(array)] = place
    for reading in (*before.generators, *generators):
        if not reading.holds(reading.read()):
            traced.changed[id(reading)] = reading.place
            traced.drawn.add(id(reading))


def _restore_slots(before: Walk) -> None:
    """What the code computed from a borrowed array and stored is a stand-in, and of no use."""
    for slot in before.readings.values():
        if isinstance(slot, Slot) and slot.write and type(look(slot.read)) is TracedArray:
            slot.write(slot.value)


def _better_built_in(graph: g.Graph, loans: Collection[Loan]) -> set[Loan]:
    owners = {name: loan for loan in loans for name, x in loan.arrays.items() if _is_large(x)}
    weights = {
        node: owners[name]
        for node in graph.nodes
        if isinstance(node.primitive, g.Input)
        and (name := graph.signature.inputs[node.primitive.position].name) in owners
    }
    return {weights[node] for node in weights.keys() - cheaper_in_place(graph, weights)}


def _is_made_again(reading: Reading, now: Any) -> bool:
    """As by `self.mask = np.tri(8)` in each call."""
    old = reading.value
    if not (isinstance(reading, Slot) and type(old) is type(now) is np.ndarray):
        return False
    return (old.dtype, old.shape, old.tobytes()) == (now.dtype, now.shape, now.tobytes())


def _generators_of_torch() -> Iterator[Reading]:
    """Its functions draw from one that no Python object leads to."""
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        read: Callable[[], bytes] = lambda: generator.get_state().numpy().tobytes()  # noqa: E731
        yield State("torch's random numbers", read, read())
