"""Show the step that a compile has reached, on one line of a terminal, and wipe it afterwards.

Each step is also logged. The line leaves the logger's level alone, so that a program's own
handlers get no more than they asked for. A level above INFO on that logger turns the line off.
"""

from __future__ import annotations

import logging
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TextIO

_WIPE = "\r\x1b[K"
_BETWEEN_DRAWS = 0.1
_log = logging.getLogger("tenfuse")


class _StatusLine(threading.Thread):
    def __init__(self, stream: TextIO, delay: float) -> None:
        super().__init__(name="tenfuse progress", daemon=True)
        self.step, self.ended = "start", threading.Event()
        self._stream, self._delay, self._began = stream, delay, time.monotonic()
        self._is_shown = False

    def run(self) -> None:
        pause = self._delay
        while not self.ended.wait(pause):
            line = f"compiling ({time.monotonic() - self._began:.1f} s): {self.step}"
            # A line that wraps cannot be wiped.
            self._show(line[: shutil.get_terminal_size().columns - 1])
            pause = _BETWEEN_DRAWS

    def wipe(self, record: logging.LogRecord | None = None) -> bool:
        """As the logger's filter, it makes room for each record and lets it pass."""
        if self._is_shown:
            self._show("")
        return True

    def _show(self, text: str) -> None:
        self._is_shown = bool(text)
        with suppress(OSError, ValueError):  # the terminal has gone
            self._stream.write(_WIPE + text)
            self._stream.flush()


_line = ContextVar[_StatusLine | None]("line", default=None)


def announce(step: str) -> None:
    _log.info(step)
    if line := _line.get():
        line.step = step


@contextmanager
def show_progress(stream: TextIO | None, delay: float = 0) -> Iterator[None]:
    """After `delay` seconds, if the stream is a terminal. Of nested ones the outermost shows."""
    if stream is None or _line.get() or _log.level > logging.INFO or not _is_terminal(stream):
        yield
        return
    line = _StatusLine(stream, delay)
    line.start()
    token = _line.set(line)
    _log.addFilter(line.wipe)
    try:
        yield
    finally:
        _log.removeFilter(line.wipe)
        _line.reset(token)
        line.ended.set()
        line.join()
        line.wipe()


def _is_terminal(stream: TextIO) -> bool:
    with suppress(AttributeError, ValueError):  # replaced by a plain writer, or closed
        return stream.isatty() and os.environ.get("TERM") != "dumb"
    return False
