"""How a file that was saved with 2 threads would fill many cores.

    python -m benchmarks.cores [WORKLOAD ...] [--threads 16 64] [--launches]

This is a simulation. The file is loaded for N threads, and one thread runs the share of each in
turn. A launch takes as many average tiles as its busiest thread has, plus the measured cost of a
launch on two threads for each level of the pool's tree. Efficiency is the time on one thread over
N times the sum. "Slowest share" takes that share's own time instead, with all its cache misses.
It leaves out that cores share the memory's bandwidth and that results travel between their caches.
Where the machine has N cores, the real time is measured too, beside ONNX Runtime's.
"""

from __future__ import annotations

import argparse
import ctypes
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import tenfuse
from benchmarks.engines import THREADS
from benchmarks.files import onnx_path
from benchmarks.tables import markdown
from benchmarks.workloads import WORKLOADS, Feeds, Workload
from tenfuse.runtime.pool import pool_sources
from tenfuse.system.target import default_threads, usable_targets
from tenfuse.system.toolchain import build_library

_DEFAULT = ("minilm:1x128", "vit", "resnet50", "smollm2:1x1")
_ROUNDS = 15
_MOST_LAUNCHES = 4096
_BRANCHES = 8  # as in pool.c
_HEAVY = 0.01  # of the time, for all launches of a kernel


@dataclass(frozen=True)
class Shares:
    """For each launch."""

    kernels: list[str]
    tiles: np.ndarray
    seconds: np.ndarray  # a column for each thread

    def simulated(self, launch_seconds: float, slowest: bool = False) -> np.ndarray:
        tiles = np.maximum(self.tiles, 1)
        seats = np.minimum(tiles, self.seconds.shape[1])
        levels = np.searchsorted(np.cumsum(_BRANCHES ** np.arange(4)), seats)
        average = self.seconds.sum(1) / tiles * np.ceil(tiles / seats)
        return (self.seconds.max(1) if slowest else average) + launch_seconds * levels

    def by_kernel(self, figures: np.ndarray) -> dict[str, float]:
        sums: dict[str, float] = defaultdict(float)
        for name, figure in zip(self.kernels, figures, strict=True):
            sums[name] += figure
        return sums

    def fewest_tiles(self) -> int:
        """Of a launch of a heavy kernel."""
        sums = self.by_kernel(self.seconds.sum(1) / self.seconds.sum())
        return int(
            min(n for x, n in zip(self.kernels, self.tiles, strict=True) if sums[x] > _HEAVY)
        )


def load_simulator() -> ctypes.CDLL:
    sources = pool_sources() | {"cores.c": Path(__file__).with_suffix(".c").read_text()}
    simulator = ctypes.CDLL(str(build_library(sources, ["-pthread"])))
    simulator.launch_seconds.restype = ctypes.c_double
    simulator.launch_seconds.argtypes = ctypes.c_int64, ctypes.c_int64
    return simulator


def time_shares(
    simulator: ctypes.CDLL, path: Path, feeds: Feeds, counts: list[int], rounds: int = _ROUNDS
) -> dict[int, Shares]:
    """The counts of threads take turns."""
    models = {threads: tenfuse.load(path, threads=threads) for threads in counts}
    samples: dict[int, list[np.ndarray]] = defaultdict(list)
    ctypes.c_int64.in_dll(simulator, "room").value = _MOST_LAUNCHES
    for _ in range(rounds):
        for threads, model in models.items():
            rows = np.zeros((_MOST_LAUNCHES, 1 + threads))
            ctypes.c_void_p.in_dll(simulator, "rows").value = rows.ctypes.data
            model._for_feeds(feeds)[0].executable._pool_run = simulator.run_in_turn
            model.run(feeds)
            model.run(feeds)
            samples[threads].append(rows[: ctypes.c_int64.in_dll(simulator, "launches").value])
    report = models[counts[0]].explain({name: x.shape for name, x in feeds.items()})
    kernels = [f"{x.name}: {' '.join(dict.fromkeys(x.op_kinds))}"[:60] for x in report.kernels]
    medians = {threads: np.median(rows, 0) for threads, rows in samples.items()}
    return {threads: Shares(kernels, x[:, 0], x[:, 1:]) for threads, x in medians.items()}


def _seconds(call: Callable[[], object]) -> float:
    time.sleep(0.3)  # until the other engine's workers sleep
    marks = [time.perf_counter() for _ in range(1 + 2 * _ROUNDS) if call()]
    return float(np.median(np.diff(marks)))


def _measured(workload: Workload, path: Path, threads: int) -> list[str]:
    import onnxruntime

    feeds, options = workload.feeds(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(onnx_path(workload.source.name), options)
    calls = (
        partial(tenfuse.load(path, threads=threads).run, feeds),
        partial(session.run, None, feeds),
    )
    return [f"{1e3 * _seconds(call):.2f}" for call in calls]


def _launch_table(shares: dict[int, Shares], launch: float) -> str:
    header, columns = ["Kernel", "ms on 1"], [shares[1].by_kernel(shares[1].simulated(0))]
    for threads, each in list(shares.items())[1:]:
        header += [f"Tiles, efficiency on {threads}"]
        columns += [each.by_kernel(each.simulated(launch))]
    rows = []
    for name, alone in sorted(columns[0].items(), key=lambda pair: -columns[-1][pair[0]]):
        cells = (
            f"{each.tiles[each.kernels.index(name)]:.0f}, {alone / threads / column[name]:.2f}"
            for (threads, each), column in zip(shares.items(), columns, strict=True)
        )
        rows.append([name, f"{1e3 * alone:.3f}", *list(cells)[1:]])
    return markdown(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", default=_DEFAULT)
    parser.add_argument("--threads", nargs="+", type=int, default=[16, 64])
    parser.add_argument("--cpu", default=usable_targets()[0], help="as for tenfuse.compile")
    parser.add_argument("--launches", action="store_true", help="also show each kernel")
    arguments = parser.parse_args()
    simulator, rows = load_simulator(), []
    launch = statistics.median(simulator.launch_seconds(2, 1000) for _ in range(_ROUNDS))
    for workload in map(WORKLOADS.__getitem__, arguments.workloads):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model")
            source = onnx_path(workload.source.name)
            tenfuse.compile(source, threads=THREADS, cpu=arguments.cpu).save(path)
            shares = time_shares(simulator, path, workload.feeds(), [1, *arguments.threads])
            for threads, each in shares.items():
                totals = [each.simulated(launch, slowest).sum() for slowest in (False, True)]
                efficiencies = (f"{shares[1].seconds.sum() / threads / x:.2f}" for x in totals)
                real = _measured(workload, path, threads) if threads <= default_threads() else "--"
                figures = f"{1e3 * totals[0]:.2f}", *efficiencies, str(each.fewest_tiles())
                rows.append([workload.name, str(threads), *figures, *real])
        if arguments.launches:
            print(f"{workload.name}\n\n{_launch_table(shares, launch)}\n")
    header = ["Workload", "Threads", "Simulated ms", "Efficiency", "Slowest share", "Fewest tiles"]
    print(f"A launch on two threads costs {1e6 * launch:.2f} microseconds.\n")
    print(markdown([*header, "Measured ms", "ONNX Runtime ms"], rows))


if __name__ == "__main__":
    main()
