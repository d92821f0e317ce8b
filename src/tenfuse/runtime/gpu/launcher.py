"""Run a model's host program, and serve its requests through callbacks.

    tf_run_on_device(call)   ->   launch(k0, ...), launch(k1, ...), a read of the status

That is the way of OpenCL, and of CUDA files from before `launch_cuda.h`.
"""

from __future__ import annotations

import ctypes
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenfuse.base.errors import ResourceError
from tenfuse.runtime.executable import Call
from tenfuse.runtime.gpu.queue import Memory, Queue

_i64 = ctypes.c_int64
_Enqueue = ctypes.PYFUNCTYPE(ctypes.c_int, _i64, _i64, _i64, ctypes.POINTER(_i64), _i64)
_Read = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_uint8), _i64, _i64)
_Launched = ctypes.PYFUNCTYPE(ctypes.c_int)
_STOPPED = -1


class DeviceCall(ctypes.Structure):
    """The `tf_device_call` of `launch.h`."""

    _fields_ = (
        ("call", Call),
        ("enqueue", _Enqueue),
        ("read", _Read),
        ("launched", _Launched),
        ("status_address", _i64),
        ("failure", ctypes.c_int),
    )


class Launcher(ABC):
    """A model's kernels on a device. It takes one call at a time, which its user puts in `call`."""

    def __init__(self, library: ctypes.PyDLL, call: DeviceCall) -> None:
        self.library, self.call = library, call

    @abstractmethod
    def launch(
        self,
        queue: Any,
        number: int,
        groups: int,
        shared_bytes: int,
        words: Sequence[int],
        arenas: Sequence[Memory],
    ) -> None: ...

    def run(self, queue: Queue, arenas: Sequence[Memory], seconds: list[float] | None) -> int:
        """The host's status. With `seconds`, each launch is waited for and its time noted."""
        return Callbacks(self, queue, arenas, seconds).serve(self.library.tf_run_on_device)

    def close(self) -> None:  # noqa: B027
        """Unloads the kernels, none of which may be running."""


@dataclass
class Callbacks:
    launcher: Launcher
    queue: Queue
    arenas: Sequence[Memory]
    seconds: list[float] | None
    _errors: list[BaseException] = field(default_factory=list)
    _since: float = 0

    def serve(self, host: Callable[[Any], int]) -> int:
        """What was raised while serving the host is raised again here."""
        call, self._since = self.launcher.call, time.perf_counter()
        call.enqueue = _Enqueue(self._catching(self._enqueue))
        call.read = _Read(self._catching(self._read))
        if self.seconds is not None:
            call.launched = _Launched(self._catching(self._time))
        call.failure = 0
        try:
            status = host(ctypes.byref(call))
        finally:  # The callbacks would keep the arenas.
            call.enqueue, call.read, call.launched = _Enqueue(), _Read(), _Launched()
        if self._errors:
            raise self._errors.pop()
        return status

    def _catching(self, request: Callable[..., None]) -> Callable[..., int]:
        """No exception can pass through C, not even that of Ctrl-C."""

        def served(*arguments: Any) -> int:
            try:
                request(*arguments)
            except BaseException as error:
                self._errors.append(error)
                return _STOPPED
            return 0

        return served

    def _enqueue(self, number: int, groups: int, shared_bytes: int, words: Any, count: int) -> None:
        self.launcher.launch(self.queue, number, groups, shared_bytes, words[:count], self.arenas)

    def _time(self) -> None:
        assert self.seconds is not None
        self.queue.finish()
        start, self._since = self._since, time.perf_counter()
        number = (self.launcher.call.call.detail[0] or len(self.seconds) + 1) - 1  # as in pool.c
        self.seconds += [0.0] * (number + 1 - len(self.seconds))
        self.seconds[number] += self._since - start

    def _read(self, to: Any, address: int, size: int) -> None:
        holders = (x for x in self.arenas if 0 <= address - x.address < x.size)
        memory = next(holders, Memory(None, address, size))  # or an input that is on the device
        self.queue.read(memory, address - memory.address, np.ctypeslib.as_array(to, (size,)))


def compiled_for_more(what: str, device: str) -> ResourceError:
    return ResourceError(
        f"the model was compiled for {what} than {device} has. Compile it again on this machine"
    )
