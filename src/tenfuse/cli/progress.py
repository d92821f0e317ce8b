"""Show the pass that a compile has reached, on one line of a terminal, and wipe it afterwards."""

from __future__ import annotations

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

_WIPE = "\r\x1b[K"


class _StatusLine(logging.Handler):
    def __init__(self, stream: TextIO) -> None:
        super().__init__(logging.INFO)
        self._stream = stream
        self._start = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno > logging.INFO:
            self.show(f"tenfuse: {record.getMessage()}\n")
            return
        line = f"compiling ({time.monotonic() - self._start:.1f} s): {record.getMessage()}"
        # A line that wraps cannot be wiped.
        self.show(line[: shutil.get_terminal_size().columns - 1])

    def show(self, text: str) -> None:
        self._stream.write(_WIPE + text)
        self._stream.flush()


@contextmanager
def show_progress(stream: TextIO) -> Iterator[None]:
    """A stream that is not a terminal gets nothing."""
    if not stream.isatty():
        yield
        return
    logger, line = logging.getLogger("tenfuse"), _StatusLine(stream)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(line)
    try:
        yield
    finally:
        logger.removeHandler(line)
        logger.setLevel(level)
        line.show("")
