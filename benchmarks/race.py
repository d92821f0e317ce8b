"""Race engines on one workload: check their outputs, then alternate short bursts.

Machines are noisy, so only times from the same round are compared. An engine that fails or
gives wrong outputs is recorded as such and is not timed.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.contestant import Contestant
from benchmarks.engines import THREADS, Engine
from benchmarks.files import onnx_path
from benchmarks.worker import Worker, WorkerError
from benchmarks.workloads import Chain, Workload
from tenfuse.report.limits import Floor

REFERENCE = Engine.parse("onnxruntime")
_ROUNDED_TOLERANCE = 0.5  # The error itself is reported.


@dataclass(frozen=True)
class Rules:
    rounds: int = 21
    burst_seconds: float = 0.1
    cold: bool = True


@dataclass
class Entry:
    """What one engine did. `seconds` has the time of a call in each round."""

    failure: str | None = None
    error: float | None = None
    compile_seconds: float | None = None
    peak_bytes: int | None = None  # up to the first result
    plan: dict[str, Any] | None = None
    seconds: list[float] = field(default_factory=list)


@dataclass
class Race:
    workload: str
    entries: dict[str, Entry] = field(default_factory=dict)
    limit_seconds: list[float] = field(default_factory=list)


def speedup(seconds: Sequence[float], baseline: Sequence[float]) -> float:
    """The median of the paired ratios; above 1 when `seconds` is the faster."""
    return statistics.median(theirs / ours for ours, theirs in zip(seconds, baseline, strict=True))


def relative_error(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The worst difference as a share of its output's largest value; infinite for a NaN."""
    if [(item.shape, item.dtype) for item in outputs] != [
        (item.shape, item.dtype) for item in expected
    ]:
        return np.inf
    errors = [
        np.abs(ours - theirs).max() / np.abs(theirs).max()
        for ours, theirs in zip(outputs, expected, strict=True)
    ]
    return float(max(errors)) if np.isfinite(errors).all() else np.inf


def race(workload: Workload, engines: Sequence[Engine], rules: Rules) -> Race:
    onnx_path(workload.source.name)  # Exported here, so that no engine is charged for it.
    result = Race(
        workload.name, {each.label: Entry() for each in engines if each.can_run(workload)}
    )
    with ExitStack() as stack:
        workers: dict[str, Worker] = {}
        outputs: dict[str, list[np.ndarray]] = {}
        for engine in engines:
            if entry := result.entries.get(engine.label):
                print(f"{workload.name}: compiling with {engine.label}", file=sys.stderr)
                cache = stack.enter_context(tempfile.TemporaryDirectory()) if rules.cold else None
                try:
                    worker = stack.enter_context(Worker(Contestant, engine, workload, cache))
                    entry.compile_seconds, outputs[engine.label] = worker.call("first_result")
                    entry.peak_bytes = worker.call("peak_bytes")
                    entry.plan = worker.call("explain")
                    workers[engine.label] = worker
                except WorkerError as error:
                    entry.failure = str(error)

        expected = outputs.get(REFERENCE.label) or reference_outputs(workload)
        lanes: list[tuple[Worker, list[float]]] = []
        for label, worker in workers.items():
            entry, error = result.entries[label], relative_error(outputs[label], expected)
            rounds = any(each.rounds for each in engines if each.label == label)
            if error <= max(workload.source.tolerance, _ROUNDED_TOLERANCE * rounds):
                entry.error = error
                lanes.append((worker, entry.seconds))
            else:
                entry.failure = f"outputs differ from {REFERENCE.label}'s by {error:.2g}"
        if rules.rounds and isinstance(workload.source, Chain):
            read = sum(array.nbytes for array in workload.feeds().values())
            written = sum(array.nbytes for array in expected)
            floor = Worker(Floor, read, written, workload.source.flops, THREADS)
            lanes.append((stack.enter_context(floor), result.limit_seconds))
        take_turns(lanes, rules)
    return result


def take_turns(lanes: list[tuple[Worker, list[float]]], rules: Rules) -> None:
    """Append each worker's time of a call to its list, once a round."""
    for _ in range(rules.rounds):
        for worker, seconds in lanes:
            seconds.append(worker.call("burst", rules.burst_seconds))
        lanes = lanes[1:] + lanes[:1]  # No engine is always first.


def reference_outputs(workload: Workload) -> list[np.ndarray]:
    with Worker(Contestant, REFERENCE, workload, None) as worker:
        return worker.call("first_result")[1]
