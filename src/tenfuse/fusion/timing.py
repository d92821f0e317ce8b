"""Time two fusions of one program against each other on this machine, for `fusion="measure"`.

The two run by turns on seeded inputs of the typical sizes, and the median of the paired ratios
counts, so that a machine whose speed drifts does not decide.
"""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from tenfuse.backends.backend import Backend
from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError, ResourceError
from tenfuse.fusion.partition import Group
from tenfuse.ir.flow import Linked, straight
from tenfuse.ir.loops import Loops
from tenfuse.kernel.scheduler import Scheduler
from tenfuse.runtime.executable import Executable, Resources
from tenfuse.system.target import foreign_machine
from tenfuse.system.toolchain import Compilation

ROUNDS = 15
FEWEST_ROUNDS = 3
BURST_SECONDS = 0.01
COMPARISON_SECONDS = 1.0


class DeviceTimer:
    def __init__(
        self, backend: Backend, scheduler: Scheduler, to_loops: Callable[[Sequence[Group]], Loops]
    ) -> None:
        self._backend, self._scheduler, self._to_loops = backend, scheduler, to_loops
        # The plan to beat is asked for again and again. Others may go, with their packed weights.
        self._executable = lru_cache(maxsize=3)(self._build)

    def __call__(self, first: Sequence[Group], second: Sequence[Group]) -> float | None:
        """The time of `second` over that of `first`, or None if `first` cannot run here."""
        if foreign_machine(self._scheduler.target.host.flags):
            return None
        if (incumbent := self._executable(tuple(first))) is None:
            return None
        if (challenger := self._executable(tuple(second))) is None:
            return math.inf
        ratios: list[float] = []
        deadline = time.monotonic() + COMPARISON_SECONDS
        while len(ratios) < (ROUNDS if time.monotonic() < deadline else FEWEST_ROUNDS):
            ratios.append(self._burst(challenger) / self._burst(incumbent))
        return statistics.median(ratios)

    def _build(self, groups: tuple[Group, ...]) -> Executable | None:
        loops = self._to_loops(groups)
        with Compilation(self._scheduler.target.host.flags) as compilation:
            writer = self._backend.writer(compilation.start)
            artifact, code = writer.finish(Linked(straight(loops.signature), (loops,)))
            artifact = replace(artifact, library=compilation.library(code.files))
        if (executable := self._backend.load(artifact, self._resources)) is None:
            return None
        try:
            executable.run(self._feeds)
        except (InputError, ResourceError):  # made-up inputs do not suit it, or it does not fit
            return None
        return executable

    def _burst(self, executable: Executable) -> float:
        """The fastest of a few calls."""
        fastest, end = math.inf, time.perf_counter() + BURST_SECONDS
        while (start := time.perf_counter()) < end or fastest == math.inf:
            executable.run(self._feeds)
            fastest = min(fastest, time.perf_counter() - start)
        return fastest

    @cached_property
    def _resources(self) -> Resources:
        return Resources(self._scheduler.threads, self._scheduler.options.workspace_limit)

    @cached_property
    def _feeds(self) -> dict[str, Array]:
        """Integers are 0, which is a valid index, and floats are positive and near 1."""
        signature, random = self._scheduler.program.signature, np.random.default_rng(0)
        feeds = {}
        for port in signature.fed:
            shape = tuple(dim.evaluate(signature.typical) for dim in port.shape)
            values = random.uniform(0.5, 1.5, shape) if port.dtype.is_float else np.zeros(shape)
            feeds[port.name] = np.asarray(values).astype(port.dtype.numpy)
        return feeds
