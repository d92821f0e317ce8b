"""Measure the machine's limits: its rate of fused multiply-adds, and its bandwidth.

`Floor` does only the work that a program cannot avoid. It moves that program's own number of
bytes, because bandwidth depends on how much of that fits in the caches.
"""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.runtime.artifact import aligned_empty
from tenfuse.system.target import host_target
from tenfuse.system.toolchain import build_library

_COPY_BYTES = 256 * 2**20
_PROBE_FLOPS = 10**9


@dataclass(frozen=True)
class Limits:
    """For float32. Bandwidth is that of main memory, and counts bytes read and bytes written."""

    threads: int
    gflops: float
    copy_gbps: float


@cache
def measure_limits(threads: int) -> Limits:
    """The best of several tries, since whatever else runs can only slow one down."""
    arithmetic = Floor(0, 0, _PROBE_FLOPS, threads)
    copy = Floor(_COPY_BYTES, _COPY_BYTES, 0, threads)
    return Limits(
        threads,
        _PROBE_FLOPS / min(arithmetic.burst(0.01) for _ in range(20)) / 1e9,
        2 * _COPY_BYTES / min(copy.burst(0.04) for _ in range(3)) / 1e9,
    )


class Floor:
    def __init__(self, read_bytes: int, written_bytes: int, flops: int, threads: int) -> None:
        self._library, self._threads = _build(), threads
        self._steps = flops // self._library.operations_per_step() // threads
        self._sources = [_touched(read_bytes // threads) for _ in range(threads)]
        self._targets = [_touched(written_bytes // threads) for _ in range(threads)]
        self._works = [self._move] * bool(read_bytes) + [self._multiply] * bool(flops)

    def burst(self, seconds: float) -> float:
        """The time of one call, in which memory and arithmetic would overlap perfectly."""
        return max(self._time(work, seconds / len(self._works)) for work in self._works)

    def _move(self, thread: int) -> None:
        source, target = self._sources[thread], self._targets[thread]
        self._library.move(source.ctypes.data, source.nbytes, target.ctypes.data, target.nbytes)

    def _multiply(self, thread: int) -> None:
        self._library.multiply_add(self._steps, 0.5, 1.0)

    def _time(self, work: Callable[[int], None], seconds: float) -> float:
        """Each thread repeats its share without waiting for the others; ctypes frees them to."""
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []

        def repeat(thread: int) -> float:
            if cores:
                os.sched_setaffinity(0, {cores[thread % len(cores)]})
            work(thread)
            start, calls = time.perf_counter(), 0
            while not calls or time.perf_counter() < start + seconds:
                work(thread)
                calls += 1
            return (time.perf_counter() - start) / calls

        with ThreadPoolExecutor(self._threads) as pool:
            return sum(pool.map(repeat, range(self._threads))) / self._threads


def _touched(size: int) -> Array:
    block = aligned_empty((size // 4,), np.dtype(np.float32))
    block.fill(1)
    return block


def _build() -> ctypes.CDLL:
    source = files("tenfuse.report").joinpath("limits.c").read_text(encoding="utf-8")
    path = build_library({"limits.c": source}, [*host_target().flags, "-ffp-contract=fast"])
    library = ctypes.CDLL(str(path))
    library.operations_per_step.restype = ctypes.c_size_t
    library.multiply_add.argtypes = [ctypes.c_size_t, ctypes.c_float, ctypes.c_float]
    library.move.argtypes = [ctypes.c_void_p, ctypes.c_size_t] * 2
    return library
