"""The machine's limits: its rate of fused multiply-adds, and its bandwidth.

`Floor` does only the work that a chain cannot avoid, and runs in the race like an engine. It moves
the chain's own number of bytes, because bandwidth depends on how much of that fits in the caches.
"""

from __future__ import annotations

import ctypes
import os
import platform
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.engines import THREADS

_COPY_BYTES = 256 * 2**20
_PROBE_FLOPS = 10**9


class Floor:
    def __init__(self, read_bytes: int, written_bytes: int, flops: int) -> None:
        library = _build()
        self._steps = flops // library.operations_per_step() // THREADS
        self._library = library
        self._sources = [_aligned(read_bytes // THREADS) for _ in range(THREADS)]
        self._targets = [_aligned(written_bytes // THREADS) for _ in range(THREADS)]

    def burst(self, seconds: float) -> float:
        """The time of one call, in which memory and arithmetic would overlap perfectly."""
        return max(_time_on_threads(work, seconds / 2) for work in (self._move, self._multiply))

    def _move(self, thread: int) -> None:
        source, target = self._sources[thread], self._targets[thread]
        self._library.move(source.ctypes.data, source.nbytes, target.ctypes.data, target.nbytes)

    def _multiply(self, thread: int) -> None:
        self._library.multiply_add(self._steps, 0.5, 1.0)


def describe_machine() -> dict[str, str | float]:
    """Bandwidth counts the bytes read and the bytes written."""
    arithmetic, copy = Floor(0, 0, _PROBE_FLOPS), Floor(_COPY_BYTES, _COPY_BYTES, 0)
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": name[1] if name else platform.machine(),
        "threads": THREADS,
        "gflops": _PROBE_FLOPS / min(arithmetic.burst(0.02) for _ in range(15)) / 1e9,
        "copy_gbps": 2 * _COPY_BYTES / min(copy.burst(0.06) for _ in range(3)) / 1e9,
    }


def _time_on_threads(work: Callable[[int], None], seconds: float) -> float:
    """Each thread repeats its share without waiting for the others; ctypes frees them to."""
    cores = sorted(os.sched_getaffinity(0))

    def repeat(thread: int) -> float:
        os.sched_setaffinity(0, {cores[thread % len(cores)]})
        work(thread)
        start, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() < start + seconds:
            work(thread)
            calls += 1
        return (time.perf_counter() - start) / calls

    with ThreadPoolExecutor(THREADS) as pool:
        return sum(pool.map(repeat, range(THREADS))) / THREADS


def _aligned(size: int) -> np.ndarray:
    """Touched memory that starts on a cache line."""
    block = np.ones(size // 4 + 16, np.float32)
    return block[-block.ctypes.data % 64 // 4 :][: size // 4]


def _build() -> ctypes.CDLL:
    source = Path(__file__).with_suffix(".c")
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "limits.so")
        subprocess.run(["cc", *flags, source, "-o", path], check=True)
        library = ctypes.CDLL(path)
    library.operations_per_step.restype = ctypes.c_size_t
    library.multiply_add.argtypes = [ctypes.c_size_t, ctypes.c_float, ctypes.c_float]
    library.move.argtypes = [ctypes.c_void_p, ctypes.c_size_t] * 2
    return library
