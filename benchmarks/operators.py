"""Race tenfuse against ONNX Runtime on single operators, and list the worst first.

    python -m benchmarks.operators                 every case in operators.txt
    python -m benchmarks.operators ^Pad group=     those that match a pattern
    python -m benchmarks.operators --case "Softmax 64x77"

The exit status is 1 if a case fails or gives other results.
"""

from __future__ import annotations

import argparse
import re
import statistics
import sys
from collections.abc import Sequence

import numpy as np

from benchmarks.contestant import time_burst
from benchmarks.engines import THREADS, onnxruntime_session
from benchmarks.operator_cases import build, cases
from benchmarks.race import Rules, speedup, take_turns
from benchmarks.tables import markdown
from benchmarks.worker import Worker, WorkerError

_ENGINES = ("tenfuse", "onnxruntime")
_RULES = Rules(rounds=7, burst_seconds=0.02)


class Runner:
    """An engine that takes one case after another."""

    def __init__(self, engine: str) -> None:
        self._engine = engine

    def load(self, case: str) -> list[np.ndarray]:
        model, feeds = build(case)
        if self._engine == "tenfuse":
            import tenfuse

            compiled = tenfuse.compile(model, threads=THREADS)
            self._run = lambda: list(compiled.run(feeds).values())
        else:
            session = onnxruntime_session(model)
            self._run = lambda: session.run(None, feeds)
        return self._run()

    def burst(self, seconds: float) -> float:
        return time_burst(self._run, seconds)


def agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Floats nearly, and bytes but for a rounding, since they are quantized floats."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if ours.dtype.kind != "f" and ours.dtype != np.uint8:
        return np.array_equal(ours, theirs)
    share = 2e-3 if ours.dtype == np.float16 else 1e-4
    limit = 1 if ours.dtype == np.uint8 else share * np.abs(theirs).max(initial=0)
    return bool(np.abs(ours.astype(np.float64) - theirs).max(initial=0) <= limit)


def race(case: str, workers: Sequence[Worker], rules: Rules) -> tuple[float, float, float]:
    """Our speed over theirs, and the seconds of each."""
    ours, theirs = (worker.call("load", case) for worker in workers)
    if len(ours) != len(theirs) or not all(map(agree, ours, theirs)):
        raise WorkerError("the results differ")
    lanes: list[tuple[Worker, list[float]]] = [(worker, []) for worker in workers]
    take_turns(lanes, rules)
    seconds = [times for _, times in lanes]
    return speedup(*seconds), *map(statistics.median, seconds)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", type=re.compile)
    parser.add_argument("--case", action="append", default=[], help="a line of your own")
    parser.add_argument("--rounds", type=int, default=_RULES.rounds)
    arguments = parser.parse_args()
    patterns = arguments.patterns or ([] if arguments.case else [re.compile("")])
    chosen = [*arguments.case, *(x for x in cases() if any(p.search(x) for p in patterns))]
    rules, results, failures = Rules(arguments.rounds, _RULES.burst_seconds), {}, []
    workers: list[Worker] = []
    for case in chosen:
        workers = workers or [Worker(Runner, engine) for engine in _ENGINES]
        try:
            results[case] = race(case, workers, rules)
            print(f"{results[case][0]:6.2f} {case}", file=sys.stderr)
        except WorkerError as error:
            failures.append(f"{case}: {error}")
            while workers:
                workers.pop().close()
    for worker in workers:
        worker.close()
    rows = (
        [case, f"{1e3 * ours:.3f}", f"{1e3 * theirs:.3f}", f"{ratio:.2f}"]
        for case, (ratio, ours, theirs) in sorted(results.items(), key=lambda item: item[1])
    )
    print(markdown(["Case", "tenfuse, ms", "ONNX Runtime, ms", "Ratio"], rows))
    if ratios := [ratio for ratio, *_ in results.values()]:
        print(f"\n{len(ratios)} cases, geometric mean {statistics.geometric_mean(ratios):.2f}")
    print(*failures, sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    raise SystemExit(main())
