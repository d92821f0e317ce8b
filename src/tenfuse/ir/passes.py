"""Run a pass: name it in the log, and dump or verify its result if the environment asks."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from tenfuse.ir.signature import BrokenIR
from tenfuse.system.progress import announce


class Verifiable(Protocol):
    def verify(self) -> None: ...


IR = TypeVar("IR", bound=Verifiable)
# A function from an IR to the same IR, and its other arguments.
Pass = tuple[Callable[..., Any], *tuple[Any, ...]]


def run(step: Callable[..., IR], *arguments: Any) -> IR:
    announce(step.__name__.replace("_", " "))
    result = step(*arguments)
    if folder := os.environ.get("TENFUSE_DUMP"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, f"{step.__name__}.txt").write_text(f"{result}\n", encoding="utf-8")
    if os.environ.get("TENFUSE_VERIFY"):
        try:
            result.verify()
        except BrokenIR as finding:
            raise BrokenIR(f"after {step.__name__}: {finding}") from finding
    return result


def run_all(passes: Sequence[Pass], program: IR) -> IR:
    for step, *arguments in passes:
        program = run(step, program, *arguments)
    return program
