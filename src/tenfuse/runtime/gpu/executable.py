"""Run an artifact whose kernels are for a GPU.

    run({"x": array})   ->   copy x in;  the host program launches kernels;  copy the results out

The host program makes every decision, as on a CPU, with the device's addresses for pointers. The
device is first needed by a call, and the weights then stay there. A call waits for the device
unless all its arrays are on the device and in the order of its queue.
"""

from __future__ import annotations

import ctypes
import math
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
from tenfuse.runtime import arguments
from tenfuse.runtime.archive import flat_bytes
from tenfuse.runtime.arguments import Shape
from tenfuse.runtime.artifact import Artifact, TensorInfo
from tenfuse.runtime.blocks import address
from tenfuse.runtime.executable import Executable, Resources
from tenfuse.runtime.gpu.arrays import DeviceArray, host_array
from tenfuse.runtime.gpu.device import Device, open_device
from tenfuse.runtime.gpu.launcher import Launcher, compiled_for_more
from tenfuse.runtime.gpu.queue import Arena, Memory, Queue
from tenfuse.runtime.gpu.session import Session
from tenfuse.runtime.ledger import Ledger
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
        self._input_names = {port.name for port in artifact.inputs}

    @property
    def device(self) -> Device:
        return open_device(self._code.kind, self._code.number)

    def run(
        self,
        feeds: Mapping[str, Any],
        out: Mapping[str, Any] | None = None,
        seconds: list[float] | None = None,
        key: int = 0,
        stop: Stop | None = None,
    ) -> dict[str, Any]:
        """If any input is on the device, so are the results that `out` does not name."""
        refuse_if_stopped(stop)
        artifact = self.artifact
        if type(feeds) is not dict or feeds.keys() != self._input_names:
            arguments.check_names(feeds, artifact.inputs, "input", all_needed=True)
        if out is not None:
            arguments.check_names(out, artifact.outputs, "output", all_needed=False)
        device, out = self.device, out or {}
        there = {id(x): x for x in (*feeds.values(), *out.values()) if device.holds(x)}
        with self._session.lock, device.queue_for([*there.values()]) as queue:
            inputs: list[Tensor] = [
                _borrowed_input(device.borrow(x, queue, f"the input {port.name!r}"), port)
                if id(x := feeds[port.name]) in there
                else arguments.as_input(x, port)
                for port in artifact.inputs
            ]
            targets: dict[str, Tensor] = {
                name: device.borrow(x, queue, f"out[{name!r}]") if id(x) in there else x
                for name, x in out.items()
            }
            shapes = tuple([x.shape for x in inputs])
            plan = self._plans.get(shapes) or self._admit(shapes)
            if artifact.draws:
                inputs.append(np.array(key, np.uint64))
            if self._open_ended:
                return self._call_open_ended(queue, plan, inputs, targets, seconds) | dict(out)
            stay = any(isinstance(x, DeviceArray) for x in inputs)
            outputs: dict[str, Tensor] = {}
            for port, (name, shape, dtype, *_) in zip(artifact.outputs, plan.outputs, strict=True):
                if name in targets:
                    _check_target(targets[name], port, shape, [*inputs, *outputs.values()])
                    outputs[name] = targets[name]
                elif stay:
                    memory = queue.allocate(max(math.prod(shape) * dtype.itemsize, 1))
                    outputs[name] = device.ARRAY(queue, memory, shape, dtype)
                else:
                    outputs[name] = host_array(shape, dtype)
            self.call(queue, plan.dims, plan.workspace_bytes, inputs, [*outputs.values()], seconds)
        return outputs | dict(out)

    def _call_open_ended(
        self,
        queue: Queue,
        plan: Any,
        inputs: Sequence[Tensor],
        targets: Mapping[str, Tensor],
        seconds: list[float] | None,
    ) -> dict[str, Any]:
        """The shapes of `targets` can be checked only after the call, so copies fill them."""
        ledger = Ledger(self.artifact, self._workspaces, plan.workspace_bytes)
        found = {
            name: DeviceArray.empty(queue, shape, dtype) for name, shape, dtype, *_ in plan.outputs
        }
        while True:
            size, times = ledger.workspace_bytes, None if seconds is None else list[float]()
            try:
                self.call(queue, plan.dims, size, inputs, [*found.values()], times, ledger)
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
        """Checks nothing, so an output may be an input. The session's lock must be held.

        A NumPy array passes through the ports. So does the whole memory of an array on the device,
        if kernels cannot reach it.
        """
        session, device, tensors = self._session, self.device, (*inputs, *outputs)
        session.begin(queue, device.queue)
        loaded = self._loaded or self._load(device)
        copied: dict[int, Any] = {id(x): x for x in tensors if isinstance(x, np.ndarray)}
        if not device.ANY_ADDRESS:
            copied |= {id(x.memory): x.memory for x in tensors if isinstance(x, DeviceArray)}
        sizes = (x.size if isinstance(x, Memory) else x.nbytes for x in copied.values())
        *starts, end = _offsets(sizes, _ALIGNMENT)
        offsets = dict(zip(copied, starts, strict=True))
        workspace = session.memory(Arena.WORKSPACE, workspace_bytes)
        ports = session.memory(Arena.PORTS, end)

        def place(x: Tensor) -> int:
            if isinstance(x, np.ndarray):
                return ports.address + offsets[id(x)]
            return x.ptr if device.ANY_ADDRESS else ports.address + offsets[id(x.memory)] + x.offset

        loaded.places[:] = [*map(place, tensors), ledger.address if ledger else 0]
        call = loaded.launcher.call
        call.call.dims, call.call.space = address(dims), workspace.address
        call.status_address = ports.address * self._code.checks
        waits = True
        try:
            for memory in (workspace, ports) * self._workspaces.poison:
                queue.fill(memory, 0, memory.size, 0xFF)
            if self._code.checks:
                queue.fill(ports, 0, _STATUS_BYTES, 0)
            for x in inputs:
                if isinstance(x, np.ndarray) and x.size:
                    queue.write(ports, offsets[id(x)], flat_bytes(x))
            for x in copied.values():
                if isinstance(x, Memory):
                    queue.copy(ports, offsets[id(x)], x, 0, x.size)
            if status := loaded.launcher.run(queue, (loaded.weights, workspace, ports), seconds):
                raise self._fault(status, call.call.detail)
            for x in outputs:
                if isinstance(x, np.ndarray):
                    DeviceArray(queue, ports, x.shape, x.dtype, offsets[id(x)]).read(x)
                elif not device.ANY_ADDRESS and x.size:
                    queue.copy(x.memory, x.offset, ports, place(x) - ports.address, x.nbytes)
            waits = any(isinstance(x, np.ndarray) or x.queue is not queue for x in tensors)
        finally:
            queue.finish() if waits else queue.mark()

    def _load(self, device: Device) -> _Loaded:
        artifact, home = self.artifact, device.queue
        if max((count for _, count in self._code.kernels), default=0) > device.limits.group_threads:
            raise compiled_for_more("larger work-groups", device.name)
        *offsets, end = _offsets(weight.nbytes for weight in artifact.weights)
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


def _borrowed_input(array: DeviceArray, port: TensorInfo) -> DeviceArray:
    if array.dtype != port.dtype:
        raise InputError(f"the input {port.name!r} must be {port.dtype}, not {array.dtype}")
    return array


def _check_target(target: Any, port: TensorInfo, shape: Shape, others: Iterable[Tensor]) -> None:
    if not isinstance(target, DeviceArray):
        return arguments.check_destination(target, port, shape)
    what = f"out[{port.name!r}]"
    readonly = getattr(target.memory.handle, "readonly", False)
    if readonly or target.dtype != port.dtype or target.shape != shape:
        raise InputError(f"{what} must be writable {port.dtype} of shape {list(shape)}")
    if any(isinstance(x, DeviceArray) and target.overlaps(x) for x in others):
        raise InputError(f"{what} overlaps an input or another output. Give it its own memory")


def _offsets(sizes: Iterable[int], start: int = 0) -> list[int]:
    """Of each, laid side by side, and then of the end."""
    return list(accumulate((size + -size % _ALIGNMENT for size in sizes), initial=start))
