"""Run a program with state, whose contract `base.state` has.

Most calls want the very buffers that the last one left. Python then compares two byte strings and
looks at no single state. Any other call goes through `_prepare`.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError
from tenfuse.base.state import MEASURED, Slot
from tenfuse.runtime import arguments
from tenfuse.runtime.arguments import Shape, packed
from tenfuse.runtime.buffers import Buffer, Kept, words_of
from tenfuse.runtime.executable import Executable
from tenfuse.runtime.sizer import Plan
from tenfuse.runtime.state import NO_BUFFER, State, unpacked, with_dim, words
from tenfuse.runtime.stopping import Stop

_LARGEST_SIZE = 1 << 48  # as for any size that a program reads
_LEAST_SPARE_ROWS = 128


class Stepper:
    """Takes one call at a time. Unless it `continues`, no call follows the first."""

    def __init__(self, executable: Executable, continues: bool) -> None:
        artifact, layout = executable.artifact, executable.artifact.state
        assert layout
        self._executable, self._continues = executable, continues
        self._empty = executable.empty_buffer
        self.slots, self.feeds, self._sizer = layout.slots, executable.feeds, executable.sizer()
        count, feeds, results = len(layout.slots), len(executable.feeds), len(executable.results)
        self._ports = artifact.inputs[feeds : feeds + count]
        self._outputs = artifact.outputs[results : results + count]
        self._open = [n - results for n in artifact.open_outputs or () if n >= results]
        self._taking_turns = [n for n, slot in enumerate(self.slots) if slot.axis is None]
        self._unsaved = [NO_BUFFER for slot in self.slots if slot.reads_saved]
        self._feed_ranks = [len(port.shape) for port in executable.feeds]
        self._ranks = [len(port.shape) for port in self._ports]
        self._measured = [Buffer(np.zeros(layout.measured, np.int64))] * bool(layout.measured)
        self._measuring, self._sizes = False, [0] * layout.measured
        self._pack_feeds = struct.Struct(f"{sum(self._feed_ranks)}q").pack
        self._pack_sizes = struct.Struct(f"{3 + layout.measured}q").pack
        dims, first = sum(self._ranks), sum(len(x.shape) for x in executable.results)
        lengths = dims, len(self._measured), count + 1 + dims, count + 1 + dims, count, dims
        ends = (8 * x for x in accumulate(lengths, initial=first))
        self._given, _, self._wanted, self._left, self._stops, self._following = (
            slice(*pair) for pair in pairwise(ends)
        )
        # During a call: its state, and then the one that follows.
        self._states: list[State] = []
        self._emptied: dict[int, Shape] = {}

    def run(
        self,
        state: State,
        feeds: Mapping[str, Any],
        out: Mapping[str, Array] | None,
        seconds: list[float] | None,
        key: int,
        stop: Stop | None,
    ) -> tuple[dict[str, Array], State]:
        """The results, and the state that follows."""
        self._states = states = [state]
        try:
            if state.saved:
                state.restore()
            if self._measured:
                self._measure(feeds, key, stop)
            results = self._executable.step(feeds, out, seconds, key, stop, self._plan)
            if self._open:
                self._take_open_outputs(results, *states)
            return results, states[1]
        finally:
            self._states = []

    def outputs(self, state: State) -> dict[str, Array]:
        """The state's outputs in the call that gave it, which must be the last to use it."""
        given, outputs = unpacked(self._sizer.found[self._given], self._ranks), {}
        for n, (port, shape) in enumerate(zip(self._outputs, state.shapes, strict=True)):
            buffer = state.buffers[n]
            if 0 in (own := self._emptied.get(n, shape) if n in self._open else given[n]):
                outputs[port.name] = np.empty(own, port.dtype)
            elif buffer.axis is None or (
                buffer.array.shape == shape and words(state.filled)[n] == shape[buffer.axis]
            ):
                outputs[port.name] = buffer.read()
            else:
                outputs[port.name] = state.contents(n, shape)
        return outputs

    def _measure(self, feeds: Mapping[str, Any], key: int, stop: Stop | None) -> None:
        try:
            self._measuring, self._sizes = True, [0] * len(self._sizes)
            self._executable.step(feeds, None, None, key, stop, self._plan)
        except InputError as error:
            if error.args != (MEASURED,):
                raise
        finally:
            self._measuring = False
        self._sizes = [min(max(x, 0), _LARGEST_SIZE) for x in self._measured[0].read().tolist()]

    def _plan(self, shapes: Sequence[Shape]) -> Plan:
        state, sizer = self._states[0], self._sizer
        dims = [dim for shape in shapes for dim in shape]
        if 0 in dims or list(map(len, shapes)) != self._feed_ranks:
            list(map(arguments.as_shape, shapes, self.feeds))
        given, capacity = self._pack_feeds(*dims) + state.dims, state.capacity
        sizer.run(given + self._pack_sizes(0, capacity, self._measuring, *self._sizes))
        found = sizer.found
        if self._measuring:
            return sizer.plan(self._for_measuring(state))
        if state.left == (self, found[self._wanted]):
            dims_after, left = found[self._following], found[self._left]
            ends = left[: len(state.filled)]
            following = State(dims_after, ends, state.spares, state.buffers, capacity)
            following.left, following.addresses = (self, left), state.addresses[::-1]
            self._states.append(following)
            return sizer.plan(self._kept(state, []))
        kept = self._prepare(state)
        if state.capacity != capacity:
            sizer.run(given + self._pack_sizes(0, state.capacity, 0, *self._sizes))
        return sizer.plan(kept)

    def _kept(self, state: State, saved: list[Buffer]) -> Kept:
        return Kept(
            state.buffers, [*saved, NO_BUFFER], state.spares, self._measured, state.addresses
        )

    def _for_measuring(self, state: State) -> Kept:
        """That touches only states that take turns."""
        if self._taking_turns or not state.left:
            state.left, shapes = None, state.shapes
            following = unpacked(self._sizer.found[self._following], self._ranks)
            for n in self._taking_turns:
                self._take_turns(state, n, shapes[n], following[n])
            _note_addresses(state)
        return self._kept(state, self._unsaved)

    def _prepare(self, state: State) -> Kept:
        """Lays out the buffers as this call wants them, and saves the rows that it overwrites."""
        found, count, shapes = self._sizer.found, len(self.slots), state.shapes
        following = unpacked(found[self._following], self._ranks)
        starts, stops = words(found[self._wanted]), words(found[self._stops])
        ends = found[self._left][: 8 * count]
        written = [n for n, x in enumerate(following) if 0 not in x and n not in self._open]
        for n in written:
            self._check_fits(n, following[n])
        state.left = None
        self._grow(state, shapes, following)
        saved, repeats = dict[int, Buffer](), not self._open and not self._unsaved
        for n, (slot, shape) in enumerate(zip(self.slots, shapes, strict=True)):
            if slot.axis is None:
                self._take_turns(state, n, shape, following[n])
                continue
            extent = state.capacity if slot.spare else following[n][slot.axis]
            whole = with_dim(following[n], slot.axis, extent)
            if whole == (with_dim(shape, slot.axis, extent) if slot.spare else shape):
                state.make_room(n, shape, slot.axis, extent, self._empty)
                state.spares[n] = state.buffers[n]
                saved[n] = _save(state, n, slot, starts[n], stops[n], words(ends)[n])
            else:  # which only a call can ask that does not read the state
                state.spares[n] = self._empty(whole, self._ports[n].dtype, slot.axis, None)
                repeats = False
        _note_addresses(state)
        buffers, spares = list(state.spares), list(state.buffers)
        for n in set(range(count)).difference(written):
            buffers[n], spares[n], following[n] = spares[n], buffers[n], shapes[n]
            words(ends)[n] = words(state.filled)[n]
        after = State(packed(following), ends, buffers, spares, state.capacity)
        if repeats and len(written) == count:
            after.left, after.addresses = (self, found[self._left]), state.addresses[::-1]
        self._states.append(after)
        copies = [saved.get(n, NO_BUFFER) for n, x in enumerate(self.slots) if x.reads_saved]
        return self._kept(state, copies)

    def _grow(self, state: State, *shapes: Sequence[Shape]) -> None:
        axes = [(n, x.axis) for n, x in enumerate(self.slots) if x.spare and x.axis is not None]
        rows = max((each[n][axis] for each in shapes for n, axis in axes), default=0)
        if rows > state.capacity:
            # An odd multiple of 16, so that rows a capacity apart do not evict each other.
            roomy = (rows + rows // 2 + _LEAST_SPARE_ROWS) // 32 * 32 + 16
            state.capacity = roomy if self._continues else rows

    def _check_fits(self, n: int, shape: Shape) -> None:
        try:
            if self._continues:
                arguments.as_shape(shape, self._ports[n])
        except InputError as error:
            name = self._outputs[n].name
            raise InputError(f"the output {name!r} cannot replace its input: {error}") from None

    def _take_open_outputs(self, results: dict[str, Array], old: State, new: State) -> None:
        """Their shapes depend on values, so they come as results do."""
        shapes, self._emptied = new.shapes, {}
        for n in self._open:
            if (array := results.pop(self._outputs[n].name)).size:
                self._check_fits(n, array.shape)
                new.buffers[n], shapes[n] = Buffer(array), array.shape
            else:
                new.buffers[n], shapes[n] = old.buffers[n], old.shapes[n]
                self._emptied[n] = array.shape
            new.spares[n] = NO_BUFFER
        new.dims = packed(shapes)

    def _take_turns(self, state: State, n: int, shape: Shape, following: Shape) -> None:
        state.make_whole(n, shape)
        old = state.buffers[n]
        state.spares[n] = self._empty(following, old.array.dtype, None, state.spares[n])
        if type(old) is not type(state.spares[n]):  # it has yet to move to the device
            moved = self._empty(shape, old.array.dtype, None, None)
            moved.write(0, 0, old.read())
            state.buffers[n] = moved


def _save(state: State, n: int, slot: Slot, start: int, stop: int, end: int) -> Buffer:
    """Fills the rows that the call reads or keeps, and gives a copy of those that it overwrites."""
    state.fill(n, end if end > stop or slot.reads_saved else start)
    buffer, stop = state.buffers[n], min(stop, words(state.filled)[n])
    if stop <= start:
        return NO_BUFFER
    state.saved.append((buffer, start, stop, rows := buffer.read(start, stop).copy()))
    return Buffer(rows)


def _note_addresses(state: State) -> None:
    state.addresses = words_of(state.buffers), words_of(state.spares)
