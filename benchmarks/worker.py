"""Hold an object in a process of its own, which is suspended except while it is being called.

    with Worker(Contestant, engine, workload) as worker:
        seconds = worker.call("burst", 0.1)

An engine's idle threads spin, and would take the cores from the engine that is being timed.
Linux only.
"""

from __future__ import annotations

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, Self

_PR_SET_PDEATHSIG = 1


class WorkerError(Exception):
    """The object raised, or its process died."""


class Worker:
    def __init__(self, build: Callable[..., object], *arguments: object) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, build, arguments))
        self._process.start()
        far_end.close()
        try:
            self._answer()
        except BaseException:
            self.close()
            raise

    def call(self, method: str, *arguments: object) -> Any:
        os.kill(self._process.pid, signal.SIGCONT)
        self._pipe.send((method, arguments))
        return self._answer()

    def close(self) -> None:
        # A process that ends of its own accord also ends the compilers that it started.
        self._pipe.close()
        if self._process.is_alive():
            os.kill(self._process.pid, signal.SIGCONT)
        self._process.join(10)
        self._process.kill()
        self._process.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _answer(self) -> Any:
        try:
            failure, value = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise WorkerError(f"the process died with status {self._process.exitcode}") from None
        if failure:
            raise WorkerError(failure)
        os.kill(self._process.pid, signal.SIGSTOP)
        return value


def _serve(pipe: Connection, build: Callable[..., object], arguments: tuple[object, ...]) -> None:
    # If the harness is killed, nobody is left to wake a suspended process.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Standard output is for the tables.
    try:
        subject = build(*arguments)
        pipe.send((None, None))
        for method, arguments in _requests(pipe):
            pipe.send((None, getattr(subject, method)(*arguments)))
    except Exception as error:
        traceback.print_exc()
        pipe.send((f"{type(error).__name__}: {error}", None))


def _requests(pipe: Connection) -> Iterator[tuple[str, tuple[object, ...]]]:
    with contextlib.suppress(EOFError):
        while True:
            yield pipe.recv()
