"""Runs an artifact whose kernels are for a GPU.

The generated host program makes every decision, as on a CPU. This gives it addresses on the device
and carries out its launches. The device is first needed by a call, and the weights then stay there.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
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
from tenfuse.runtime.executable import Call, Executable, Resources
from tenfuse.runtime.gpu.device import Arena, Device, Memory, open_device
from tenfuse.runtime.gpu.session import DeviceCall, Run, Session
from tenfuse.runtime.ledger import Ledger
from tenfuse.runtime.stopping import Stop, refuse_if_stopped

# A warp's loads are coalesced best from such a boundary on.
_ALIGNMENT = 256
_STATUS = np.zeros(4, np.int64)


@dataclass(frozen=True)
class _Loaded:
    kernels: list[tuple[Any, int]]
    weights: Memory
    addresses: Array


class GpuExecutable(Executable):
    def __init__(self, artifact: Artifact, resources: Resources, pool: bytes | None = None) -> None:
        super().__init__(artifact, resources, pool)
        assert artifact.device
        self._code = artifact.device
        self._session: Session = resources.sessions.setdefault(self._code.kind, Session())
        self._loaded: _Loaded | None = None

    def run(
        self,
        feeds: Mapping[str, Any],
        out: Mapping[str, Array] | None = None,
        seconds: list[float] | None = None,
        key: int = 0,
        stop: Stop | None = None,
    ) -> dict[str, Any]:
        """If any input is on the device, so are the results that `out` does not name."""
        refuse_if_stopped(stop)
        artifact, out = self.artifact, {} if out is None else out
        arguments.check_names(feeds, artifact.inputs, "input", all_needed=True)
        arguments.check_names(out, artifact.outputs, "output", all_needed=False)
        device: Any = open_device(self._code.kind, self._code.number)
        with self._session.lock, device.active():
            inputs = [self._input(device, feeds[port.name], port) for port in artifact.inputs]
            shapes = tuple(tuple(x.shape) for x in inputs)
            plan = self._plans.get(shapes) or self._admit(shapes)
            inputs += [np.array(key, np.uint64)] * artifact.draws
            if self._open_ended:
                return self._fill(out, self._call_open_ended(device, plan, inputs, seconds))
            stay = not all(isinstance(x, np.ndarray) for x in inputs)
            outputs: list[Any] = []
            for port, (name, shape, dtype, *_) in zip(artifact.outputs, plan.outputs, strict=True):
                if name in out:
                    outputs.append(
                        self._destination(device, out[name], port, shape, inputs + outputs)
                    )
                else:
                    outputs.append(device.result(shape, dtype) if stay else _empty(shape, dtype))
            self._call(device, plan.dims, plan.workspace_bytes, inputs, outputs, seconds)
        return {x.name: out.get(x.name, y) for x, y in zip(artifact.outputs, outputs, strict=True)}

    def _call_open_ended(
        self, device: Device, plan: Any, inputs: Sequence[Any], seconds: list[float] | None
    ) -> dict[str, Array]:
        """The results are NumPy arrays, wherever the inputs are."""
        ledger = Ledger(self.artifact, self._workspaces, plan.workspace_bytes)
        outputs = {name: _empty(shape, dtype) for name, shape, dtype, *_ in plan.outputs}
        while True:
            size, times = ledger.workspace_bytes, None if seconds is None else list[float]()
            try:
                self._call(device, plan.dims, size, inputs, [*outputs.values()], times, ledger)
                break
            except InputError:
                if not ledger.grow():
                    raise
        workspace = self._session.memory(device, Arena.WORKSPACE, size)
        for port, offset, shape in ledger.outputs():
            outputs[port.name] = array = _empty(shape, port.dtype)
            if array.size:
                device.read(workspace, offset, array.reshape(-1).view(np.uint8))
        if seconds is not None and times:
            seconds += times
        return outputs

    def _call(
        self,
        device: Device,
        dims: Array,
        workspace_bytes: int,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        seconds: list[float] | None,
        ledger: Ledger | None = None,
    ) -> None:
        """An input or output is a NumPy array, which is copied, or a view of device memory."""
        loaded = self._loaded = self._loaded or self._load(device)
        tensors = (_STATUS, *inputs, *outputs)
        *offsets, end = _offsets(x.nbytes if isinstance(x, np.ndarray) else 0 for x in tensors)
        workspace = self._session.memory(device, Arena.WORKSPACE, workspace_bytes)
        ports = self._session.memory(device, Arena.PORTS, end)
        if self._workspaces.poison:
            for memory in (workspace, ports):
                device.write(memory, 0, np.full(memory.size, 0xFF, np.uint8))
        copied = [(n, x) for n, x in enumerate(tensors) if isinstance(x, np.ndarray) and x.size]
        for number, array in copied[0 if self._code.checks else 1 :]:
            if number <= len(inputs):
                device.write(ports, offsets[number], flat_bytes(array))
        places = np.array(
            [
                ports.address + offset if isinstance(x, np.ndarray) else x.ptr
                for x, offset in zip(tensors, offsets, strict=True)
            ]
            + [ledger.address if ledger else 0],
            np.uintp,
        )
        starts = address(places[1:]), address(places) + places.itemsize * (1 + len(inputs))
        call = DeviceCall(
            Call(address(dims), *starts, address(loaded.addresses), workspace.address, 1),
            status_address=ports.address * self._code.checks,
        )
        run = Run(device, loaded.kernels, (loaded.weights, workspace, ports), seconds)
        try:
            status = run.through(self._library.tf_run_on_device, call)
        finally:
            device.finish()
        if status:
            raise self._fault(status, call.call.detail)
        for number, array in copied:
            if number > len(inputs):
                dense = array if array.flags.c_contiguous else _empty(array.shape, array.dtype)
                device.read(ports, offsets[number], dense.reshape(-1).view(np.uint8))
                if dense is not array:
                    np.copyto(array, dense)

    def _load(self, device: Device) -> _Loaded:
        code, limits = self._code, device.limits
        threads = [count for _, count in code.kernels]
        if (
            code.shared_bytes > limits.shared_bytes
            or max(threads, default=0) > limits.group_threads
        ):
            raise ResourceError(
                f"the model was compiled for more shared memory or larger work-groups than "
                f"{device.name} has. Compile it again on this machine"
            )
        kernels = list(zip(device.load(code), threads, strict=True))
        *offsets, end = _offsets(weight.nbytes for weight in self.artifact.weights)
        memory = device.allocate(max(end, 1), Arena.WEIGHTS)
        for weight, offset in zip(self.artifact.weights, offsets, strict=True):
            if weight.size:
                device.write(memory, offset, flat_bytes(weight))
        return _Loaded(kernels, memory, np.array([memory.address + x for x in offsets], np.uintp))

    def _input(self, device: Any, value: Any, port: TensorInfo) -> Any:
        if self._code.kind != "cuda" or not arguments.is_on_cuda(value):
            return arguments.as_input(value, port)
        view = device.borrow(value, f"the input {port.name!r}")
        if view.dtype != port.dtype:
            raise InputError(f"the input {port.name!r} must be {port.dtype}, not {view.dtype}")
        return view

    def _destination(
        self, device: Any, value: Any, port: TensorInfo, shape: Shape, others: Sequence[Any]
    ) -> Any:
        if self._code.kind != "cuda" or not arguments.is_on_cuda(value):
            arguments.check_destination(value, port, shape)
            return value
        view = device.borrow(value, what := f"out[{port.name!r}]")
        if view.readonly or view.dtype != port.dtype or tuple(view.shape) != shape:
            raise InputError(f"{what} must be writable {port.dtype} of shape {list(shape)}")
        for other in (x for x in others if not isinstance(x, np.ndarray)):
            if max(view.ptr, other.ptr) < min(_end(view), _end(other)):
                raise InputError(
                    f"{what} overlaps an input or another output. Give it its own memory"
                )
        return view


def _offsets(sizes: Iterable[int]) -> list[int]:
    """Of each, laid side by side, and then of the end."""
    return list(accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0))


def _end(view: Any) -> int:
    return int(view.ptr + view.size * view.dtype.itemsize)


def _empty(shape: Shape, dtype: np.dtype[Any]) -> Array:
    try:
        return np.empty(shape, dtype)
    except MemoryError as error:
        raise ResourceError(
            f"cannot allocate a result of shape {list(shape)}. Use smaller inputs"
        ) from error
