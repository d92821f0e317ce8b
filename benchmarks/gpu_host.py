"""The host's time for a call on CUDA, on the tests' mock driver with its kernels switched off.

    python -m benchmarks.gpu_host minilm:1x128 swiglu

"Through Python" is how a file of the first release runs: a callback for each launch. The mock's
calls are cheaper than a driver's, so the table also counts them.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import tenfuse
from benchmarks.files import onnx_path
from benchmarks.workloads import WORKLOADS, Workload
from tenfuse.report.text import table

ROUNDS, CALLS = 21, 100


def compare(workloads: Sequence[Workload]) -> list[list[str]]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support import mock_cuda
    from support.cuda_arrays import to_device

    rows, idle = [], mock_cuda.variable("idle")
    try:
        idle.value = 1
        for workload in workloads:
            path, feeds = onnx_path(workload.source.name), workload.feeds()
            before, after = (tenfuse.compile(path, target="cuda") for _ in range(2))
            before.run(feeds)
            before._first.executable._loaded.launcher._from_c = None
            there = {name: to_device(x) for name, x in feeds.items()}
            for place, given in (("NumPy", feeds), ("device", there)):
                calls = [partial(model.run, given) for model in (before, after)]
                rounds = [[_seconds(call) for call in calls] for _ in range(ROUNDS)]
                times = (f"{statistics.median(x) * 1e6:.0f}" for x in zip(*rounds, strict=True))
                ratio = statistics.median(old / new for old, new in rounds)
                counts = (str(*mock_cuda.changes(call, "driver_calls")) for call in calls)
                rows.append([workload.name, place, *times, f"{ratio:.1f}", *counts])
    finally:
        idle.value = 0
    return rows


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS


if __name__ == "__main__":
    head = ["workload", "arrays", "through Python µs", "from C µs", "ratio", "driver calls", "now"]
    found = compare([WORKLOADS[name] for name in sys.argv[1:] or ["minilm:1x128"]])
    print(table("<<>>>>>", [head, *found]))
