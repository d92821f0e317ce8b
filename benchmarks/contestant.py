"""One engine with one workload compiled: the object that lives in a `Worker`."""

from __future__ import annotations

import ctypes
import gc
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import Engine, prepare
from benchmarks.workloads import Workload


def time_burst(call: Callable[[], object], seconds: float) -> float:
    """The median time of a call, after one that wakes the threads and refills the caches."""
    call()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Contestant:
    def __init__(
        self, engine: Engine, workload: Workload, cache: str | None, fixed_shapes: bool = True
    ) -> None:
        """An empty folder as `cache` makes the compile a cold one."""
        if cache:
            os.environ["TENFUSE_CACHE"] = os.path.join(cache, "tenfuse")
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(cache, "inductor")
            # Inductor keeps its precompiled headers in the temporary folder, wherever its cache is.
            os.environ["TMPDIR"] = tempfile.tempdir = cache
        self._workload, self._feeds = workload, workload.feeds()
        build = prepare(engine, workload, fixed_shapes)
        start = time.perf_counter()
        self._loaded = build()
        self._build_seconds = time.perf_counter() - start

    def first_result(self) -> tuple[float, list[np.ndarray]]:
        """The outputs and the time to reach them, since some engines compile in the first call."""
        start = time.perf_counter()
        outputs = self._loaded.run(self._feeds)
        return self._build_seconds + time.perf_counter() - start, list(outputs)

    def peak_bytes(self) -> int:
        """The most that the process has had resident, with the pages of mapped files."""
        return _memory_status()["VmHWM"]

    def burst(self, seconds: float) -> float:
        return time_burst(lambda: self._loaded.run(self._feeds), seconds)

    def explain(self, workload: Workload | None = None) -> dict[str, Any] | None:
        """tenfuse's figures at this or another size; None from a peer."""
        if self._loaded.explain is None:
            return None
        report = self._loaded.explain((workload or self._workload).shapes())
        sizes = ("workspace_bytes", "lower_bound_bytes", "traffic_bytes")
        return {"kernels": len(report["kernels"]), **{name: report[name] for name in sizes}}

    def growth(self, *phases: Sequence[Workload]) -> list[int]:
        """Bytes that each phase of calls adds to the peak resident size. Linux and glibc only.

        Pages of mapped files, which hold weights and code, are left out.
        """
        feeds = [[workload.feeds() for workload in phase] for phase in phases]
        # What the compile freed would otherwise be reused, and hide the need of a call.
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
        peaks = [unmapped_peak()]
        for phase in feeds:
            for arrays in phase:
                self._loaded.run(arrays)
            peaks.append(unmapped_peak())
        return np.diff(peaks).tolist()


def unmapped_peak() -> int:
    status = _memory_status()
    return status["VmHWM"] - status["RssFile"]


def _memory_status() -> dict[str, int]:
    found = re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text())
    return {name: 1024 * int(size) for name, size in found}
