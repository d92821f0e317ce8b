import io
import logging
import sys
import threading
import time

import numpy as np
import pytest

import tenfuse
from tenfuse import pipeline
from tenfuse.system.progress import announce, show_progress

LOGGER = logging.getLogger("tenfuse")
WIPE = "\r\x1b[K"


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def wait_for(self, text):
        deadline = time.monotonic() + 30
        while not self.getvalue().endswith(text):
            assert time.monotonic() < deadline, self.getvalue()
            time.sleep(0.01)


@pytest.fixture(autouse=True)
def capable_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")


def test_a_terminal_shows_each_step_on_one_line_and_ends_clean(caplog):
    terminal = Terminal()
    with show_progress(terminal):
        for step in ("fusing", "building"):
            announce(step)
            terminal.wait_for(step)
    assert terminal.getvalue().endswith(f"building{WIPE}") and "\n" not in terminal.getvalue()
    assert not caplog.records


def test_a_warning_gets_a_clean_line(monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr(LOGGER, "handlers", [logging.StreamHandler(terminal)])
    with show_progress(terminal):
        terminal.wait_for("start")
        LOGGER.warning("unproven")
    assert f"{WIPE}unproven\n" in terminal.getvalue()


def test_a_short_compile_shows_nothing():
    with show_progress(terminal := Terminal(), delay=60):
        announce("fusing")
    assert terminal.getvalue() == ""


@pytest.mark.parametrize(
    ("stream", "level"),
    [(io.StringIO(), "NOTSET"), (None, "NOTSET"), (object(), "NOTSET"), (Terminal(), "WARNING")],
)
def test_there_is_no_line_without_a_terminal_or_when_turned_off(stream, level, caplog):
    with caplog.at_level(level, "tenfuse"), show_progress(stream):
        assert "tenfuse progress" not in [thread.name for thread in threading.enumerate()]


def test_a_compile_from_python_shows_its_steps(monkeypatch):
    terminal, fuse = Terminal(), pipeline.fuse_stages

    def fuse_stages(*arguments):
        terminal.wait_for("fuse stages")
        return fuse(*arguments)

    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(pipeline, "fuse_stages", fuse_stages)
    monkeypatch.setattr("tenfuse.api.settings._QUIET_SECONDS", 0)
    tenfuse.jit(np.negative)(np.ones(3, np.float32))
    assert "fuse stages" in terminal.getvalue() and terminal.getvalue().endswith(WIPE)
