"""MiniLM as a service sees it: start-up, many callers at once, and an idle model.

    python -m benchmarks.service [--callers 1 8 64] [--seconds 5] [--length 32]

Each figure comes from a process of its own. Callers are threads that call without a pause.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.contestant import Contestant, unmapped_peak
from benchmarks.engines import Engine
from benchmarks.files import onnx_path
from benchmarks.worker import Worker
from benchmarks.workloads import at

_FIRST_RESULT = """
import time
start = time.perf_counter()
import sys, numpy, tenfuse
model = getattr(tenfuse, sys.argv[1])(sys.argv[2])
model.run({port.name: numpy.ones((1, 16), port.dtype) for port in model.inputs})
print(time.perf_counter() - start)
"""
_STARTS = 5


class Service(Contestant):
    def serve(self, callers: int, seconds: float) -> tuple[float, float, float, int]:
        """Calls per second, median and 99th percentile in seconds, and the bytes gained."""
        self.growth()  # which starts the peak again
        before = unmapped_peak()
        self._loaded.run(self._feeds)
        start: list[float] = []
        together = threading.Barrier(callers, lambda: start.append(time.perf_counter()))

        def call(_: int) -> list[float]:
            together.wait()
            times = []
            while (began := time.perf_counter()) < start[0] + seconds:
                self._loaded.run(self._feeds)
                times.append(time.perf_counter() - began)
            return times

        with ThreadPoolExecutor(callers) as threads:
            times = np.concatenate(list(threads.map(call, range(callers))))
        rate = len(times) / (time.perf_counter() - start[0])
        return rate, *np.percentile(times, [50, 99]), unmapped_peak() - before

    def idle_share(self, seconds: float) -> float:
        """The share of one core used from the end of a call on."""
        self._loaded.run(self._feeds)
        start = time.process_time()
        time.sleep(seconds)
        return (time.process_time() - start) / seconds


def first_result_seconds(how: str, path: Path, **environment: str) -> float:
    command = [sys.executable, "-c", _FIRST_RESULT, how, str(path)]
    times = [
        float(subprocess.check_output(command, env=os.environ | environment))
        for _ in range(1 + _STARTS)
    ]
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.service", description=__doc__)
    parser.add_argument("--callers", type=int, nargs="+", default=[1, 8, 64])
    parser.add_argument("--seconds", type=float, default=5.0)
    parser.add_argument("--length", type=int, default=32, help="tokens in each call")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    workload, source = at("minilm", 1, arguments.length), onnx_path("minilm")

    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "minilm.tenfuse")
        command = [sys.executable, "-m", "tenfuse", "compile", source, "--output", saved]
        subprocess.run(command, check=True, stdout=sys.stderr)
        loading = first_result_seconds("load", saved, PATH="")
    print(f"import, load and first result, with no compiler: {loading:.2f} s")
    print(f"import, compile from the cache: {first_result_seconds('compile', source):.2f} s\n")

    print("| Callers | Engine | Calls/s | Median ms | p99 ms | Growth MiB | Idle, % of a core |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    for callers in arguments.callers:
        for name in ("tenfuse", "onnxruntime"):
            with Worker(Service, Engine.parse(name), workload, None) as worker:
                rate, median, p99, growth = worker.call("serve", callers, arguments.seconds)
                idle = worker.call("idle_share", 1.0)
            print(
                f"| {callers} | {name} | {rate:.0f} | {median * 1e3:.1f} | {p99 * 1e3:.1f} "
                f"| {growth / 2**20:.1f} | {idle * 100:.2f} |"
            )


if __name__ == "__main__":
    main()
