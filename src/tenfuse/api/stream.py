"""A model's state from call to call."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from tenfuse.api.stream_calls import Caller
from tenfuse.api.variants import Variants
from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError
from tenfuse.runtime import arguments
from tenfuse.runtime.artifact import OPEN_RANK, TensorInfo
from tenfuse.runtime.keys import Keys
from tenfuse.runtime.state import State
from tenfuse.runtime.stopping import Stop

Results = dict[str, Array]


class Stream:
    """Made by `Model.start`. Calls from several threads take turns."""

    def __init__(self, variants: Variants, keys: Keys, initial: Mapping[str, Any] | None) -> None:
        self._caller = Caller(variants, continues=True)
        self._keys, self._lock = keys, threading.RLock()
        initial = {} if initial is None else initial
        ports = self._caller.ports
        arguments.check_names(initial, ports, "state", all_needed=False)
        self._initial = {
            x.name: _checked(initial[x.name], x).copy() for x in ports if x.name in initial
        }
        for port in ports:
            if port.shape == OPEN_RANK and port.name not in initial:
                raise InputError(
                    f"the model leaves the rank of {port.name!r} open, so give it to start()"
                )
        self._state: State | None = None  # until the first call

    def run(self, feeds: Mapping[str, Any], out: Mapping[str, Array] | None = None) -> Results:
        """As `Model.run`, without the state's inputs and outputs. A failure changes nothing."""
        old = new = None
        try:
            with self._lock:
                if old := self._state:
                    self._initial.clear()
                state = old or self._caller.start(self._initial, feeds)
                results, new = self._caller.run(state, feeds, out, None, self._keys.take())
                self._state = new
        except BaseException:
            if new and self._state is new:  # interrupted at the very end
                self._state = old
            raise
        return results

    def state(self) -> Results:
        """Copies, by input name, which `Model.start` takes."""
        with self._lock:
            arrays = (self._state or self._unstarted()).arrays()
        return {port.name: x for port, x in zip(self._caller.ports, arrays, strict=True)}

    def truncate(self, length: int) -> None:
        """Keep the first `length` rows of each state that grows."""
        if isinstance(length, bool) or not isinstance(length, Integral) or int(length) < 0:
            raise InputError(f"the length must be a whole number, at least 0, not {length!r}")
        with self._lock:
            state, axes = self._state or self._unstarted(), []
            for port, slot, shape in zip(
                self._caller.ports, self._caller.slots(), state.shapes, strict=True
            ):
                grows = slot.growing is not None and isinstance(port.shape[slot.growing], str)
                axes.append(axis := slot.growing if grows else None)
                if axis is None and not slot.once:
                    raise InputError(
                        f"the state {port.name!r} changes in each call without growing, so it "
                        "cannot be truncated. Keep stream.state() and start from that"
                    )
                if axis is not None and shape[axis] < length:
                    raise InputError(
                        f"cannot keep {length} rows: the state {port.name!r} has {shape[axis]}"
                    )
            state = state.truncated(axes, int(length))
            if self._state:
                self._state = state
            else:
                arrays = zip(self._caller.ports, state.arrays(), strict=True)
                self._initial = {x.name: y for x, y in arrays if x.name in self._initial}

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a stream cannot be pickled or copied. Use model.start(stream.state())")

    def _unstarted(self) -> State:
        """With 0 for each dim that is still open."""
        ports = self._caller.ports
        zeros = {
            x.name: (tuple(0 if isinstance(d, str) else d for d in x.shape), x.dtype) for x in ports
        }
        return State.of([self._initial.get(x.name, zeros[x.name]) for x in ports])


def run_with_state(
    variants: Variants,
    feeds: Mapping[str, Any],
    out: Mapping[str, Array] | None,
    seconds: list[float] | None,
    key: int,
    stop: Stop | None,
) -> Results:
    """`Model.run`: one call of a stream that starts from the state among the feeds."""
    caller, ports = Caller(variants, continues=False), variants.ports
    out = {} if out is None else out
    arguments.check_names(feeds, ports.inputs, "input", all_needed=True)
    arguments.check_names(out, ports.outputs, "output", all_needed=False)
    state = State.of([_checked(feeds[x.name], x) for x in caller.ports])
    feeds = {port.name: feeds[port.name] for port in caller.feeds}
    # `out` is filled last, since it may overlap the state and must not change if the call fails.
    results, state = caller.run(state, feeds, None, seconds, key, stop)
    results |= caller.last.outputs(state)
    for port in ports.outputs:
        if port.name in out:
            arguments.check_destination(out[port.name], port, results[port.name].shape)
    for name, array in out.items():
        np.copyto(array, results[name])
    return {port.name: out.get(port.name, results[port.name]) for port in ports.outputs}


def _checked(value: Any, port: TensorInfo) -> Array:
    array = arguments.as_input(value, port)
    arguments.as_shape(array.shape, port)
    return array
