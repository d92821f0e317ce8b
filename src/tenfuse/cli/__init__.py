"""The `tenfuse` command.

Each subcommand is a module whose `add_parser` sets `run`, a function of the parsed arguments.
A user's mistake is one short message and exit status 2; a traceback means a fault in tenfuse.
"""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import Any

from tenfuse.base.errors import Error
from tenfuse.cli import bench, check, compile, explain, export, pack, run, verify
from tenfuse.system.files import descriptor_of

_STANDARD_OUTPUT = 1
_MISTAKE = 2
_KILLED_BY = 128


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation would stop working as soon as a new flag started in the same way.
        super().__init__(allow_abbrev=False, **settings)


def main(argv: Sequence[str] | None = None) -> int:
    parser: argparse.ArgumentParser = _Parser(
        prog="tenfuse", description="Compile a tensor program into a few fused kernels."
    )
    parser.add_argument("--version", action="version", version=f"tenfuse {version('tenfuse')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (run, check, explain, verify, bench, compile, export, pack):
        command.add_parser(subparsers)
    arguments = parser.parse_args(argv)
    files = filter(None, (getattr(arguments, flag, None) for flag in ("output", "html")))
    # A file that goes to standard output has that to itself.
    taken = any(descriptor_of(file) == _STANDARD_OUTPUT for file in files)
    try:
        with redirect_stdout(sys.stderr if taken else sys.stdout):
            status: int | None = arguments.run(arguments)
        sys.stdout.flush()
    except Error as error:
        print(f"tenfuse: {error}", file=sys.stderr)
        return _MISTAKE
    except MemoryError as error:
        print(f"tenfuse: out of memory ({error}). Use smaller inputs.", file=sys.stderr)
        return _MISTAKE
    except KeyboardInterrupt:
        return _KILLED_BY + signal.SIGINT
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _KILLED_BY + signal.SIGPIPE
    return status or 0
