"""What a compiled model does at one set of input shapes, in plain numbers and names."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Launch:
    """One launch of the kernel `name`, which other launches may share.

    `ops` are the user's operators, and `op_kinds` their types. `traffic_bytes` are read and written
    outside scratch, `scratch_bytes` are those of one tile, and `notes` tell the schedule.
    """

    name: str
    ops: list[str]
    op_kinds: list[str]
    scratch_bytes: int
    traffic_bytes: int
    flops: int
    notes: list[str]
    seconds: float | None = None
    tiles: int | None = None  # for the threads to share. A file of format 1 may not say
    # Alive during it, counted as for the lower bound. A report in an old pickle does not say.
    live_bytes: int | None = None


@dataclass(frozen=True)
class Boundary:
    """Why the launch `consumer` is apart from `producer`, whose result it reads.

    The two operators are those that the result passes between.
    """

    producer: int
    consumer: int
    producer_op: str
    consumer_op: str
    reason: str


@dataclass(frozen=True)
class Placement:
    """`size` bytes at `offset`, alive from step `first` to step `last`, both included."""

    name: str
    offset: int
    size: int
    first: int
    last: int
    scratch: bool = False


@dataclass(frozen=True)
class Figures:
    """`kernels` has an entry for each launch, and a step of `buffers` is a position among them."""

    shapes: dict[str, list[int]]
    threads: int
    workspace_bytes: int
    lower_bound_bytes: int
    traffic_bytes: int
    flops: int
    kernels: list[Launch]
    boundaries: list[Boundary]
    buffers: list[Placement]
    target: str = "cpu"
    # A batch may run in several. All the other figures are then those of the largest.
    slices: int = 1
    # Which launches are in a branch or a loop. The totals count each of them once.
    control: list[str] = field(default_factory=list)
    # From this launch on, the workspace depends on `computed_sizes`. The figures take each at its
    # declared maximum, or at 0 where that is None.
    planned_at_run_time_from: int | None = None
    computed_sizes: dict[str, int | None] = field(default_factory=dict)
    state_bytes: int = 0  # of the inputs that a stream keeps


def by_kernel(figures: Figures) -> dict[str, list[Launch]]:
    launches: dict[str, list[Launch]] = {}
    for launch in figures.kernels:
        launches.setdefault(launch.name, []).append(launch)
    return launches


def total_seconds(launches: Iterable[Launch]) -> float:
    return sum(launch.seconds or 0.0 for launch in launches)
