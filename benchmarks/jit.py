"""Race `tenfuse.jit` against NumPy and numba.

    python -m benchmarks.jit loops                    loops, with the time of their first call
    python -m benchmarks.jit functions                every line of jit_functions.txt, worst first
    python -m benchmarks.jit functions sort -t int32  those that match a pattern, for one type
    python -m benchmarks.jit call                     a call on 100 elements

tenfuse has the usual threads, and NumPy and numba their defaults. For a true time to compile, set
TENFUSE_CACHE to an empty folder. The exit status is 1 if results differ.
"""

from __future__ import annotations

import argparse
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tenfuse
from benchmarks import jit_loops
from benchmarks.contestant import time_burst
from benchmarks.engines import THREADS
from benchmarks.race import speedup
from benchmarks.tables import markdown

_TYPES = ("float64", "float32", "int64", "int32", "uint8", "int8")
_ROUNDS, _BURST_SECONDS = 5, 0.005

Rows = Iterator[list[Any]]


def _agree(ours: Any, theirs: Any) -> bool:
    if isinstance(theirs, tuple):
        return all(map(_agree, ours, theirs))
    if np.shape(ours) != np.shape(theirs):
        return False
    if np.asarray(theirs).dtype.kind != "f":
        return np.array_equal(ours, theirs)
    scale = np.abs(np.nan_to_num(theirs, posinf=0, neginf=0)).mean(dtype=float)
    return np.allclose(ours, theirs, 2e-3, 1e-4 * scale, equal_nan=True)


def _race(*runs: Callable[[], Any]) -> list[list[float]]:
    """The seconds of each in every round."""
    rounds = [[time_burst(run, _BURST_SECONDS) for run in runs] for _ in range(_ROUNDS)]
    return [list(times) for times in zip(*rounds, strict=True)]


def _timed(run: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return run(), time.perf_counter() - start


def loops(patterns: Sequence[re.Pattern[str]], _: Sequence[str]) -> Rows:
    import numba

    yield ["loop", "first call, s", "ms", "against numba", "against NumPy"]
    tenfuse.jit(np.negative)(np.ones(2))  # What a process does only once is no part of a compile.
    for name, (function, by_elements, arguments) in jit_loops.cases().items():
        if patterns and not any(pattern.search(name) for pattern in patterns):
            continue
        ours = partial(tenfuse.jit(function, threads=THREADS), *arguments)
        theirs = partial(numba.njit(by_elements), *arguments)
        result, first = _timed(ours)
        if not _agree(result, theirs()):
            sys.exit(f"{name}: the results differ")
        times = _race(ours, theirs)
        seconds = statistics.median(times[0])
        # A step for each element is a Python loop in NumPy, and no match.
        plain = _timed(partial(function, *arguments))[1] / seconds if arguments[1:] else None
        yield [name, first, seconds * 1e3, speedup(*times), plain]


def _operands(dtype: str) -> list[np.ndarray]:
    random, count = np.random.default_rng(0), 1_000_000
    high = 100 if np.dtype(dtype).kind == "f" else min(np.iinfo(dtype).max, count)
    x, y = (random.uniform(1, high, count).astype(dtype) for _ in range(2))
    return [x, y, x.reshape(1000, -1), random.random(count) < 0.5, random.integers(0, 1000, count)]


def functions(patterns: Sequence[re.Pattern[str]], types: Sequence[str]) -> Rows:
    lines = Path(__file__).with_name("jit_functions.txt").read_text().splitlines()
    operands, rows = {dtype: _operands(dtype) for dtype in types}, []
    yield ["expression", *types]
    for line in (x for x in lines if not x.startswith("#")):
        if patterns and not any(pattern.search(line) for pattern in patterns):
            continue
        names = [name for name in "xytmi" if re.search(rf"\b{name}\b", line)]
        function, row = eval(f"lambda {', '.join(names)}: {line}", {"np": np}), [line]
        for dtype in types:
            arguments = [operands[dtype]["xytmi".index(name)] for name in names]
            ours = partial(tenfuse.jit(function, threads=THREADS), *arguments)
            try:
                expected = function(*arguments)
            except TypeError:
                row.append(None)
                continue
            # NumPy's positions of equal elements are in no particular order.
            seen = arguments[0].take if "argsort" in line else lambda result: result
            if not _agree(seen(ours()), seen(expected)):
                sys.exit(f"{line}, {dtype}: the results differ")
            row.append(speedup(*_race(ours, partial(function, *arguments))))
        rows.append(row)
        print(*row, file=sys.stderr)
    yield from sorted(rows, key=lambda row: min(filter(None, row[1:]), default=np.inf))


def call(*_: object) -> Rows:
    import numba

    def function(x: Any) -> Any:
        return np.sqrt(x * 2 + 1)

    engines = {"tenfuse": tenfuse.jit(function), "NumPy": function, "numba": numba.njit(function)}
    runs = [partial(engine, np.ones(100)) for engine in engines.values()]
    for run in runs:
        run()
    yield ["engine", "microseconds"]
    yield from ([x, statistics.median(y) * 1e6] for x, y in zip(engines, _race(*runs), strict=True))


def main() -> None:
    commands = {command.__name__: command for command in (loops, functions, call)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", type=re.compile)
    parser.add_argument("-t", "--types", nargs="+", default=_TYPES)
    options = parser.parse_args()
    with np.errstate(all="ignore"):
        head, *rows = commands[options.command](options.patterns, options.types)
    cells = [[f"{x:.2f}" if isinstance(x, float) else x or "" for x in row] for row in rows]
    print(markdown(head, cells))


if __name__ == "__main__":
    main()
