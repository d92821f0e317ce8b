"""What a compile made, with all that a report needs to say how it came about."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tenfuse.fusion.fuse_stages import Fusion
from tenfuse.host.artifacts import Code
from tenfuse.ir.flow import Linked
from tenfuse.ir.loops import Loops
from tenfuse.ir.stages import Stages
from tenfuse.kernel.scheduler import Scheduler
from tenfuse.runtime.artifact import Artifact


@dataclass(frozen=True, eq=False)
class Part:
    """One straight line of the program."""

    program: Stages
    scheduler: Scheduler
    fusion: Fusion
    loops: Loops


@dataclass(frozen=True, eq=False)
class Compiled:
    artifact: Artifact
    code: Code
    linked: Linked
    parts: tuple[Part, ...]
    description: Mapping[str, Any] = field(default_factory=dict)  # what `describe` makes of it
