"""Run an artifact whose kernels are for a GPU.

    run({"x": array})   ->   copy x in;  the host program launches kernels;  copy the results out

The host program makes every decision, as on a CPU, with the device's addresses for pointers. The
device is first needed by a call, and the weights then stay there. A call waits for the device
unless all its arrays are on the device and in the order of its queue.
"""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError, ResourceError
from tenfuse.base.state import MEASURED
from tenfuse.runtime import arguments
from tenfuse.runtime.arguments import Shape
from tenfuse.runtime.artifact import Artifact, TensorInfo
from tenfuse.runtime.blocks import address
from tenfuse.runtime.buffers import Buffer
from tenfuse.runtime.executable import Executable, Planner, Resources
from tenfuse.runtime.gpu.arrays import DeviceArray, host_array
from tenfuse.runtime.gpu.buffers import DeviceBuffer
from tenfuse.runtime.gpu.device import Device, open_device
from tenfuse.runtime.gpu.launcher import Launcher, compiled_for_more
from tenfuse.runtime.gpu.queue import Arena, Memory, Queue
from tenfuse.runtime.gpu.session import Session
from tenfuse.runtime.ledger import Ledger
from tenfuse.runtime.sizer import Plan
from tenfuse.runtime.stopping import Stop, refuse_if_stopped

# A warp's loads are coalesced best from such a boundary on.
_ALIGNMENT = 256
_STATUS_BYTES = 32  # at the start of the ports

Tensor = Array | DeviceArray


@dataclass(frozen=True)
class _Loaded:
    """`addresses` are those of the weights, and `places` has room for those of a call's tensors."""

    launcher: Launcher
    weights: Memory
    addresses: Array
    places: Any


class GpuExecutable(Executable):
    def __init__(self, artifact: Artifact, resources: Resources, pool: bytes | None = None) -> None:
        super().__init__(artifact, resources, pool)
        assert artifact.device
        self._code = artifact.device
        self._session: Session = resources.sessions.setdefault(self._code.kind, Session())
        self._loaded: _Loaded | None = None
        self._input_names = {port.name for port in self.feeds}

    @property
    def device(self) -> Device:
        return open_device(self._code.kind, self._code.number)

    def empty_buffer(
        self, shape: Shape, dtype: np.dtype[Any], axis: int | None, old: Buffer | None
    ) -> Buffer:
        return DeviceBuffer.on(self.device.queue, shape, dtype, axis, old)

    def step(
        self,
        feeds: Mapping[str, Any],
        out: Mapping[str, Any] | None,
        seconds: list[float] | None,
        key: int,
        stop: Stop | None,
        planner: Planner | None,
    ) -> dict[str, Any]:
        """If any input is on the device, so are the results that `out` does not name."""
        refuse_if_stopped(stop)
        if type(feeds) is not dict or feeds.keys() != self._input_names:
            arguments.check_names(feeds, self.feeds, "input", all_needed=True)
            feeds = dict(feeds)  # whose values are the same objects each time
        if out is not None:
            arguments.check_names(out, self.results, "output", all_needed=False)
        device, out = self.device, dict(out or {})
        there = {f"the input {name!r}": x for name, x in feeds.items() if device.holds(x)}
        stay = bool(there)
        there |= {f"out[{name!r}]": x for name, x in out.items() if device.holds(x)}
        queue, borrowed = device.borrow(there)
        with self._session.lock, queue:
            inputs = [_input(borrowed.get(id(x := feeds[p.name]), x), p) for p in self.feeds]
            targets = {name: borrowed.get(id(x), x) for name, x in out.items()}
            shapes = tuple([x.shape for x in inputs])
            plan = self._plans.get(shapes) or self._admit(shapes, planner)
            following: list[Tensor] = []
            if kept := plan.kept:
                inputs += [x.array for x in (*kept.states, *kept.more_inputs)]
                following = [x.array for x in (*kept.following, *kept.more_outputs)]
            if self.artifact.draws:
                inputs.append(np.array(key, np.uint64))
            if self._open_ended:
                return self._call_open_ended(queue, plan, inputs, following, targets, seconds) | out
            outputs: dict[str, Tensor] = {}
            for port, (name, shape, dtype, size, _) in zip(self.results, plan.outputs, strict=True):
                if name in targets:
                    _check_target(targets[name], port, shape, [*inputs, *outputs.values()])
                    outputs[name] = targets[name]
                elif stay:
                    memory = queue.allocate(max(size, 1))
                    outputs[name] = device.ARRAY(queue, memory, shape, dtype)
                else:
                    outputs[name] = host_array(shape, dtype)
            written = [*outputs.values(), *following]
            self.call(queue, plan.dims, plan.workspace_bytes, inputs, written, seconds)
        return outputs | out

    def _call_open_ended(
        self,
        queue: Queue,
        plan: Plan,
        inputs: Sequence[Tensor],
        following: Sequence[Tensor],
        targets: Mapping[str, Tensor],
        seconds: list[float] | None,
    ) -> dict[str, Any]:
        """The shapes of `targets` can be checked only after the call, so copies fill them."""
        ledger = Ledger(self.artifact, self._workspaces, plan.workspace_bytes)
        found = {
            name: DeviceArray.empty(queue, shape, dtype) for name, shape, dtype, *_ in plan.outputs
        }
        written = [*found.values(), *following]
        while True:
            size, times = ledger.workspace_bytes, None if seconds is None else list[float]()
            try:
                self.call(queue, plan.dims, size, inputs, written, times, ledger)
                break
            except InputError:
                if not ledger.grow():
                    raise
        workspace = self._session.memory(Arena.WORKSPACE, size)
        for port, offset, shape in ledger.outputs():
            found[port.name] = DeviceArray(queue, workspace, shape, port.dtype, offset)
        for port in (x for x in self.artifact.outputs if x.name in targets):
            _check_target(targets[port.name], port, found[port.name].shape, ())
        if seconds is not None and times:
            seconds += times
        results: dict[str, Any] = {}
        for name, x in found.items():
            if isinstance(target := targets.get(name), DeviceArray):
                results[name] = DeviceArray(queue, target.memory, x.shape, x.dtype, target.offset)
                results[name].write(x)
            else:
                results[name] = x.read(target)
        return results

    def call(
        self,
        queue: Queue,
        dims: Array,
        workspace_bytes: int,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        seconds: list[float] | None = None,
        ledger: Ledger | None = None,
    ) -> None:
        """Checks nothing, so an output may be an input. The session's lock must be held."""
        session, device = self._session, self.device
        session.begin(queue, device.queue)
        loaded = self._loaded or self._load(device)
        # A NumPy array passes through the ports. So does all the memory of an array on the device
        # if kernels cannot reach that, which keeps arrays that share it together.
        offsets, end, waits = dict[int | Memory, int](), _ALIGNMENT, False
        for number, x in enumerate(tensors := (*inputs, *outputs)):
            if isinstance(x, np.ndarray):
                offsets[number], end, waits = end, _aligned(end + x.nbytes), True
            elif not device.ANY_ADDRESS:
                if x.memory not in offsets:
                    offsets[x.memory], end = end, _aligned(end + x.memory.size)
            elif x.queue is not queue:
                waits = True
        workspace = session.memory(Arena.WORKSPACE, workspace_bytes)
        ports = session.memory(Arena.PORTS, end)
        call = loaded.launcher.call
        call.call.dims, call.call.space = address(dims), workspace.address
        call.status_address = ports.address * self._code.checks
        loaded.places[-1] = ledger.address if ledger else 0
        try:
            for memory in (workspace, ports) * self._workspaces.poison:
                queue.fill(memory, 0, memory.size, 0xFF)
            if self._code.checks:
                queue.fill(ports, 0, _STATUS_BYTES, 0)
            for place, offset in offsets.items():
                if isinstance(place, Memory):
                    queue.copy(ports, offset, place, 0, place.size)
            for number, x in enumerate(tensors):
                if isinstance(x, np.ndarray):
                    loaded.places[number] = ports.address + offsets[number]
                    if number < len(inputs) and x.size:
                        queue.write(ports, offsets[number], x)
                elif device.ANY_ADDRESS:
                    loaded.places[number] = x.ptr
                else:
                    loaded.places[number] = ports.address + offsets[x.memory] + x.offset
            if status := loaded.launcher.run(queue, (loaded.weights, workspace, ports), seconds):
                fault = self._fault(status, call.call.detail)
                if fault.args == (MEASURED,) and isinstance(x := outputs[-1], np.ndarray):
                    DeviceArray(queue, ports, x.shape, x.dtype, offsets[len(tensors) - 1]).read(x)
                raise fault
            for number, x in enumerate(outputs if offsets else (), len(inputs)):
                if isinstance(x, np.ndarray):
                    DeviceArray(queue, ports, x.shape, x.dtype, offsets[number]).read(x)
                elif not device.ANY_ADDRESS and x.size:
                    start = offsets[x.memory] + x.offset
                    queue.copy(x.memory, x.offset, ports, start, x.nbytes)
        except BaseException:
            waits = True
            raise
        finally:
            queue.finish() if waits else queue.mark()

    def _load(self, device: Device) -> _Loaded:
        artifact, home = self.artifact, device.queue
        if max((count for _, count in self._code.kernels), default=0) > device.limits.group_threads:
            raise compiled_for_more("larger work-groups", device.name)
        *offsets, end = accumulate((_aligned(x.nbytes) for x in artifact.weights), initial=0)
        memory = home.allocate(max(end, 1), Arena.WEIGHTS)
        for weight, offset in zip(artifact.weights, offsets, strict=True):
            DeviceArray(home, memory, weight.shape, weight.dtype, offset).write(weight)
        home.finish()
        addresses = np.array([memory.address + x for x in offsets], np.uintp)
        places = (ctypes.c_uint64 * (self._input_count + len(artifact.outputs) + 1))()
        launcher = device.load(self._code, self._library)
        call, start = launcher.call.call, ctypes.addressof(places)
        call.inputs, call.outputs = start, start + 8 * self._input_count
        call.weights, call.threads = address(addresses), 1
        self._loaded = _Loaded(launcher, memory, addresses, places)
        # It runs before the library is unloaded, whose finalizer is older.
        weakref.finalize(self, _unload, self._loaded, self._session, os.getpid()).atexit = False
        return self._loaded


def _unload(loaded: _Loaded, session: Session, process: int) -> None:
    """The last call may still be reading the weights."""
    if process == os.getpid():
        with suppress(ResourceError):
            session.settle()
            loaded.launcher.close()


def _input(value: Any, port: TensorInfo) -> Tensor:
    if not isinstance(value, DeviceArray):
        return arguments.as_input(value, port)
    if value.dtype != port.dtype:
        raise InputError(f"the input {port.name!r} must be {port.dtype}, not {value.dtype}")
    return value


def _check_target(target: Any, port: TensorInfo, shape: Shape, others: Iterable[Tensor]) -> None:
    if not isinstance(target, DeviceArray):
        return arguments.check_destination(target, port, shape)
    what = f"out[{port.name!r}]"
    readonly = getattr(target.memory.handle, "readonly", False)
    if readonly or target.dtype != port.dtype or target.shape != shape:
        raise InputError(f"{what} must be writable {port.dtype} of shape {list(shape)}")
    if any(isinstance(x, DeviceArray) and target.overlaps(x) for x in others):
        raise InputError(f"{what} overlaps an input or another output. Give it its own memory")


def _aligned(offset: int) -> int:
    return offset + -offset % _ALIGNMENT
