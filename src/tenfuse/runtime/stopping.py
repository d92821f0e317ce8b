"""Let another thread stop a call, by the polls that the pool makes for Ctrl-C."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterator
from typing import Any

from tenfuse.base.errors import Error
from tenfuse.runtime.libraries import function_address
from tenfuse.runtime.pool import HOST

Stop = Callable[[], object]
PoolRun = Callable[[bytes, Any], int]

_Poll = ctypes.PYFUNCTYPE(ctypes.c_int)
# The offsets of `host` and `interruptible` in a `tf_request`.
_HOST, _INTERRUPTIBLE = 8, 56
_STOPPED = "the call was stopped: its terminate flag is set"


def refuse_if_stopped(stop: Stop | None) -> None:
    if stop and stop():
        raise Error(_STOPPED)


def stoppable(pool_run: PoolRun, stop: Stop) -> PoolRun:
    """It raises once `stop()` is true: before it starts, or between two launches."""

    def run(request: bytes, outcome: Any) -> int:
        refuse_if_stopped(stop)
        raised: list[BaseException] = []
        next(answers := _answers(stop, raised))
        poll = _Poll(answers.__next__)
        host = (ctypes.c_void_p * 3)(*HOST[:2], function_address(poll))
        changed = bytearray(request)
        struct.pack_into("Q", changed, _HOST, ctypes.addressof(host))
        struct.pack_into("Q", changed, _INTERRUPTIBLE, 1)
        if (status := pool_run(bytes(changed), outcome)) < 0:
            raise raised.pop() if raised else Error(_STOPPED)
        return status

    return run


def _answers(stop: Stop, raised: list[BaseException]) -> Iterator[bool]:
    """ctypes drops what a callback raises. A signal handler runs as soon as Python does, so only a
    generator, which resumes inside its `try`, can keep a KeyboardInterrupt.
    """
    try:
        while True:
            yield bool(stop())
    except GeneratorExit:
        raise
    except BaseException as error:
        raised.append(error)
        yield True
