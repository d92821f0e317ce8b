"""What one model holds on its device, and one call's way through the host program.

The workspace and the room for inputs and outputs are kept between calls, and all variants of the
model share them. So its calls take turns.
"""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tenfuse.runtime.executable import Call
from tenfuse.runtime.gpu.device import Arena, Device, Memory

_i64 = ctypes.c_int64
_Enqueue = ctypes.PYFUNCTYPE(ctypes.c_int, _i64, _i64, _i64, ctypes.POINTER(_i64), _i64)
_Read = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_uint8), _i64, _i64)
_Launched = ctypes.PYFUNCTYPE(ctypes.c_int)
_STOPPED = -1


class DeviceCall(ctypes.Structure):
    """The `tf_device_call` of `codegen/gpu/launch.h`."""

    _fields_ = (
        ("call", Call),
        ("enqueue", _Enqueue),
        ("read", _Read),
        ("launched", _Launched),
        ("status_address", _i64),
        ("failure", ctypes.c_int),
    )


class Session:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._kept: dict[Arena, Memory] = {}
        self._device: Device | None = None

    def memory(self, device: Device, arena: Arena, size: int) -> Memory:
        self._device = device
        if arena not in self._kept or self._kept[arena].size < size:
            self._kept.pop(arena, None)  # before the larger one is made
            self._kept[arena] = device.allocate(max(size, 1), arena)
        return self._kept[arena]

    def release(self) -> None:
        with self.lock:
            if self._device and self._kept:
                with self._device.active():
                    self._kept.clear()
                    self._device.give_back()


@dataclass
class Run:
    """Serves the host program's requests. `kernels` pairs each with its threads.

    `seconds`, if given, gets the time of each launch, and then the device is waited for each time.
    """

    device: Device
    kernels: Sequence[tuple[Any, int]]
    arenas: Sequence[Memory]
    seconds: list[float] | None
    _errors: list[BaseException] = field(default_factory=list)
    _since: float = 0

    def through(self, host: Callable[[Any], int], call: DeviceCall) -> int:
        """The host's status. What was raised while serving it is raised again here."""
        call.enqueue = _Enqueue(self._catching(self._enqueue))
        call.read = _Read(self._catching(self._read))
        if self.seconds is not None:
            timing = self._catching(partial(self._time, call.call.detail))
            call.launched, self._since = _Launched(timing), time.perf_counter()
        status = host(ctypes.byref(call))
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
        kernel, threads = self.kernels[number]
        self.device.launch(kernel, groups, threads, shared_bytes, words[:count], self.arenas)

    def _time(self, detail: Any) -> None:
        assert self.seconds is not None
        self.device.finish()
        start, self._since = self._since, time.perf_counter()
        number = (detail[0] or len(self.seconds) + 1) - 1  # as in pool.c
        self.seconds += [0.0] * (number + 1 - len(self.seconds))
        self.seconds[number] += self._since - start

    def _read(self, to: Any, address: int, size: int) -> None:
        holders = (x for x in self.arenas if 0 <= address - x.address < x.size)
        memory = next(holders, Memory(None, address, size))  # or an input that came through DLPack
        self.device.read(memory, address - memory.address, np.ctypeslib.as_array(to, (size,)))
