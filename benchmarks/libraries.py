"""Libraries end to end, on tenfuse and on ONNX Runtime, with their own default settings.

    python -m benchmarks.libraries [NAME...] [--rounds 7]

Tokenizers, feature extraction and the search for beams are part of each time.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from benchmarks.callers import CALLERS, ENGINES, Caller, exported
from benchmarks.race import Rules, speedup, take_turns
from benchmarks.worker import Worker


def agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Tokens and texts must be equal."""
    if ours.shape == theirs.shape and theirs.dtype.kind == "f":
        return bool(np.abs(ours - theirs).max() <= 1e-4 * np.abs(theirs).max())
    return np.array_equal(ours, theirs)


def print_races(name: str, workers: Sequence[Worker], rules: Rules) -> None:
    """A row for each use that the workers, tenfuse's and then ONNX Runtime's, have."""
    for use in workers[0].call("uses"):
        if not agree(*(worker.call("answer", use) for worker in workers)):
            print(f"| {name} | {use} | the answers differ | | |", flush=True)
            continue
        lanes: list[tuple[Worker, list[float]]] = [(worker, []) for worker in workers]
        for worker in workers:
            worker.call("choose", use)
        take_turns(lanes, rules)
        seconds = [times for _, times in lanes]
        cells = " | ".join(f"{1e3 * statistics.median(times):.4g}" for times in seconds)
        print(f"| {name} | {use} | {cells} | {speedup(*seconds):.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CALLERS))
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    print("| Caller | Use | tenfuse, ms | ONNX Runtime, ms | Ratio |\n|---|---|--:|--:|--:|")
    for name in arguments.names or CALLERS:
        with ExitStack() as stack:
            folder = exported(name)
            workers = [stack.enter_context(Worker(Caller, x, name, folder)) for x in ENGINES]
            print_races(name, workers, Rules(arguments.rounds))


if __name__ == "__main__":
    main()
