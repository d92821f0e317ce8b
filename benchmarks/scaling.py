"""Time and memory at a batch, and at ten times that batch.

Each size has a process of its own, so that neither reuses the memory of the other. They take turns.
"""

from __future__ import annotations

import statistics
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from benchmarks.contestant import Contestant
from benchmarks.engines import Engine
from benchmarks.files import onnx_path
from benchmarks.race import Rules, reference_outputs, relative_error, speedup, take_turns
from benchmarks.tables import markdown, mebibytes
from benchmarks.worker import Worker, WorkerError
from benchmarks.workloads import Workload

FACTOR = 10


@dataclass
class Figures:
    """One size. The growth includes the outputs, and only tenfuse has a workspace."""

    growth_bytes: int
    workspace_bytes: int | None
    seconds: list[float] = field(default_factory=list)


@dataclass
class Scaling:
    workload: str
    engine: str
    sizes: list[Figures] = field(default_factory=list)
    failure: str | None = None


def scale(small: Workload, engine: Engine, rules: Rules) -> Scaling:
    onnx_path(small.source.name)
    large = replace(small, sizes={**small.sizes, "batch": FACTOR * small.sizes["batch"]})
    result, lanes = Scaling(small.name, engine.label), []
    with ExitStack() as stack:
        for workload in (small, large):
            print(f"{workload.name}: measuring {engine.label}", file=sys.stderr)
            try:
                worker = stack.enter_context(Worker(Contestant, engine, workload, None))
                result.sizes.append(_first_calls(worker, workload))
            except WorkerError as error:
                result.failure = f"{engine.label} failed on {workload.name}: {error}"
                return result
            lanes.append((worker, result.sizes[-1].seconds))
        take_turns(lanes, rules)
    return result


def _first_calls(worker: Worker, workload: Workload) -> Figures:
    (growth,) = worker.call("growth", [workload])
    error = relative_error(worker.call("first_result")[1], reference_outputs(workload))
    if error > workload.source.tolerance:
        raise WorkerError(f"outputs differ from the reference by {error:.2g}")
    plan = worker.call("explain")
    return Figures(growth, plan and plan["workspace_bytes"])


def scaling_table(results: Sequence[Scaling]) -> str:
    rows = []
    for result in results:
        if result.failure:
            continue
        small, large = result.sizes
        times = (f"{1e3 * statistics.median(x.seconds):.2f}" for x in result.sizes)
        rows.append(
            [
                result.workload,
                result.engine,
                " to ".join(times),
                f"{speedup(small.seconds, large.seconds):.1f}",
                *_bytes_cells(small.workspace_bytes, large.workspace_bytes),
                *_bytes_cells(small.growth_bytes, large.growth_bytes),
            ]
        )
    header = ["Workload", "Engine", "ms", "Ratio", "Workspace MiB", "Ratio", "Growth MiB", "Ratio"]
    caption = f"From the batch to {FACTOR} times it. Growth is that of the peak resident size."
    return f"{caption}\n\n{markdown(header, rows)}"


def _bytes_cells(small: int | None, large: int | None) -> list[str]:
    if small is None or large is None:
        return ["-", "-"]
    ratio = f"{large / small:.1f}" if small > 0 else "-"
    return [f"{mebibytes(small)} to {mebibytes(large)}", ratio]
