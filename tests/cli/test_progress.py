import io
import logging

from tenfuse.cli.progress import show_progress

LOGGER = logging.getLogger("tenfuse")


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_shows_each_pass_on_one_line_and_ends_clean():
    terminal, level = Terminal(), LOGGER.level
    with show_progress(terminal):
        LOGGER.info("fusing")
        LOGGER.info("building")
    LOGGER.info("afterwards")
    _, first, second, last = terminal.getvalue().split("\r\x1b[K")
    assert first.endswith("fusing") and second.endswith("building") and last == ""
    assert LOGGER.level == level


def test_a_warning_stays_on_the_terminal():
    terminal = Terminal()
    with show_progress(terminal):
        LOGGER.warning("unproven")
    assert "unproven\n" in terminal.getvalue()


def test_a_log_file_gets_no_progress():
    file = io.StringIO()
    with show_progress(file):
        LOGGER.info("fusing")
    assert file.getvalue() == ""
