"""scikit-learn's tree ensembles as skl2onnx exports them, in a session of either engine.

    python -m benchmarks.forests [NAME...] [--rounds 21]

They are fitted to 10,000 seeded rows of 30 features, and predict others. Each call of one row has
a new row, so that no branch predictor can learn its path. It needs the extra `callers`.
"""

from __future__ import annotations

import argparse
import importlib
import itertools
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.callers import ENGINES, Caller
from benchmarks.engines import THREADS
from benchmarks.files import CACHE
from benchmarks.libraries import print_races
from benchmarks.race import Rules
from benchmarks.worker import Worker

_ROWS = 10_000
# The estimator, its classes (0 for a regression), and its parameters.
ENSEMBLES = {
    "forest": ("RandomForestClassifier", 2, {"n_estimators": 100}),
    "forest-5-classes": ("RandomForestClassifier", 5, {"n_estimators": 100}),
    "forest-regression": ("RandomForestRegressor", 0, {"n_estimators": 100}),
    "boosted": ("GradientBoostingClassifier", 2, {"n_estimators": 300}),
    "boosted-depth-6": ("GradientBoostingRegressor", 0, {"n_estimators": 300, "max_depth": 6}),
    "boosted-31-leaves": (
        "GradientBoostingRegressor",
        0,
        {"n_estimators": 300, "max_depth": None, "max_leaf_nodes": 31},
    ),
}


def fitted(name: str) -> tuple[Path, np.ndarray]:
    """The ONNX file, and rows that the model has not seen."""
    from skl2onnx import to_onnx
    from sklearn import datasets, ensemble

    kind, classes, parameters = ENSEMBLES[name]
    table = {"n_samples": 2 * _ROWS, "n_features": 30, "n_informative": 15, "random_state": 0}
    if classes:
        x, y = datasets.make_classification(n_classes=classes, **table)
    else:
        x, y = datasets.make_regression(noise=5, **table)
    x, path = np.float32(x), CACHE / f"{name}.onnx"
    if not path.exists():
        model = getattr(ensemble, kind)(max_features="sqrt", random_state=0, **parameters)
        options = {"zipmap": False} if classes else None
        data = to_onnx(model.fit(x[:_ROWS], y[:_ROWS]), x[:1], options=options).SerializeToString()
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return path, x[_ROWS:]


class Predictor(Caller):
    def __init__(self, engine: str, path: Path, rows: np.ndarray, cache: str) -> None:
        os.environ["TENFUSE_CACHE"] = cache
        module = importlib.import_module(engine)
        options = module.SessionOptions()
        options.intra_op_num_threads = THREADS
        start = time.perf_counter()
        session = module.InferenceSession(str(path), options)
        self._load_seconds = time.perf_counter() - start
        singles = itertools.cycle([{"X": row[None]} for row in rows])
        self._uses = {
            "1 row": lambda: session.run(None, next(singles))[-1],
            f"{len(rows):,} rows": lambda: session.run(None, {"X": rows})[-1],
        }

    def load_seconds(self) -> float:
        return self._load_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ENSEMBLES))
    parser.add_argument("--rounds", type=int, default=Rules.rounds)
    arguments = parser.parse_args()
    print("| Model | Use | tenfuse, ms | ONNX Runtime, ms | Ratio |\n|---|---|--:|--:|--:|")
    for name in arguments.names or ENSEMBLES:
        with ExitStack() as stack:
            given = *fitted(name), stack.enter_context(tempfile.TemporaryDirectory())
            workers = [stack.enter_context(Worker(Predictor, x, *given)) for x in ENGINES]
            ours, theirs = (1e3 * worker.call("load_seconds") for worker in workers)
            print(f"| {name} | cold start | {ours:.0f} | {theirs:.0f} | |")
            print_races(name, workers, Rules(arguments.rounds))


if __name__ == "__main__":
    main()
