"""What the pipeline asks of a kind of device.

    scheduler = backend.scheduler(stages)     does a group fit one kernel, its cost, its loops
    writer = backend.writer(start)            its code

The passes are those that only this kind needs, by the place in the pipeline where they run.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Protocol

from tenfuse.base.options import Options
from tenfuse.expr import Var
from tenfuse.host.artifacts import Code, Start
from tenfuse.ir.flow import Linked
from tenfuse.ir.loops import Kernel
from tenfuse.ir.passes import Pass
from tenfuse.ir.stages import Stages
from tenfuse.kernel.scheduler import Scheduler
from tenfuse.runtime.artifact import Artifact, Slicing
from tenfuse.runtime.executable import Executable, Resources


class Writer(Protocol):
    """Of one program's code."""

    def add(self, kernel: Kernel, symbols: Sequence[Var]) -> None:
        """Lets it begin with a kernel whose scratch is planned, in a program without loops."""

    def finish(self, program: Linked) -> tuple[Artifact, Code]: ...


class Backend(ABC):
    options: Options
    multiplies_quantized = False  # whether its products read a quantized matrix as it is packed
    graph_passes: Sequence[Pass] = ()  # before constants are folded
    # Once layouts are chosen. Until they have run, no axis that a window slides along is split.
    window_passes: Sequence[Pass] = ()
    axis_passes: Sequence[Pass] = ()  # once axes are split for good
    stage_passes: Sequence[Pass] = ()  # just before fusion
    loop_passes: Sequence[Pass] = ()  # once memory is planned
    # Where there are loops. Each is also given the stages of every part.
    flow_passes: Sequence[Callable[[Linked, Sequence[Stages]], Linked]] = ()

    @abstractmethod
    def scheduler(self, program: Stages) -> Scheduler: ...

    @abstractmethod
    def writer(self, start: Start) -> Writer: ...

    @abstractmethod
    def load(self, artifact: Artifact, resources: Resources) -> Executable | None:
        """None if this machine cannot run it."""

    def slicing(self, program: Stages) -> Slicing | None:
        """Whether a large batch should run some rows at a time."""
        return None
