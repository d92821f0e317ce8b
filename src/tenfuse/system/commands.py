"""Run a C compiler's commands side by side, so that all of them can be stopped at once."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from tenfuse.base.errors import ResourceError
from tenfuse.system.target import default_threads

# A signal that reaches another thread does not end a wait, and is handled only after it.
_BETWEEN_SIGNALS = 0.1


class Commands:
    """Each core takes the largest job that waits. A job calls `run`, and gives what it made."""

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self._folder, self._environment = folder, {**os.environ, **environment}
        self._pool, self._lock = ThreadPoolExecutor(default_threads()), threading.Lock()
        self._waiting: list[tuple[int, Callable[[], Path], Future[Path]]] = []
        self._started: list[subprocess.Popen[str]] = []
        self._stopped = False

    def submit(self, size: int, job: Callable[[], Path]) -> Future[Path]:
        with self._lock:
            self._waiting.append((size, job, result := Future[Path]()))
            self._waiting.sort(key=lambda entry: entry[0])
        self._pool.submit(self._take)
        return result

    def _take(self) -> None:
        with self._lock:
            _, job, result = self._waiting.pop()
        try:
            result.set_result(job())
        except Exception as error:
            result.set_exception(error)

    def run(self, command: Sequence[str]) -> None:
        with self._lock:
            if self._stopped:
                raise ResourceError("the build was stopped")
            self._started.append(process := self._start(command))
        printed, _ = process.communicate()
        if process.returncode:
            raise ResourceError(
                "the C compiler failed. It must be gcc 11, clang 14 or newer (set CC to choose "
                f"one), with room on disk.\n{shlex.join(command)}\n{printed[:4000]}"
            )

    def _start(self, command: Sequence[str]) -> subprocess.Popen[str]:
        """In a process group of its own, so that the programs that it starts can be stopped too."""
        try:
            return subprocess.Popen(
                command,
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                process_group=0,
            )
        except OSError as error:
            raise ResourceError(
                f"cannot start the C compiler: {error}. Set CC to another"
            ) from error

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
        for process in self._started:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)
        self._pool.shutdown(cancel_futures=True)


def awaited(result: Future[Path]) -> Path:
    while wait([result], _BETWEEN_SIGNALS).not_done:
        continue
    return result.result()
