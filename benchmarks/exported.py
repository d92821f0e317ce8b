"""MiniLM as exported C: its size, the time to build it, and its speed beside Python's.

    python -m benchmarks.exported [--lengths 16 128] [--threads 2] [--rounds 5]

The two take turns on the same input, and each is given its best round's median.
"""

from __future__ import annotations

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import tenfuse
from benchmarks.files import onnx_path
from tenfuse.export.stored_call import encode

_SECONDS_A_ROUND = 0.4


def code_bytes(library: Path) -> int:
    sections = subprocess.check_output(["size", "-A", library], text=True)
    return sum(map(int, re.findall(r"(?m)^\.text\S*\s+(\d+)", sections)))


def race(model: tenfuse.Model, folder: Path, length: int, threads: int, rounds: int) -> list[float]:
    """Milliseconds from Python and from C."""
    feeds = {port.name: np.ones((1, length), port.dtype) for port in model.inputs}
    feeds["input_ids"] = np.random.default_rng(0).integers(1000, 30000, (1, length))
    call, stored = partial(model.run, feeds), folder / "call.bin"
    stored.write_bytes(b"".join(map(bytes, encode([*feeds.values()], [*call().values()]))))
    calls = max(5, int(_SECONDS_A_ROUND / timeit.timeit(call, number=1)))
    command = [folder / "generated/objects/check", f"-t{threads}", f"-n{calls}", stored]
    python, c = [], []
    for _ in range(rounds):
        python.append(1e3 * statistics.median(timeit.repeat(call, number=1, repeat=calls)))
        printed = subprocess.check_output(command, text=True)
        c.append(float(re.findall(r"takes (\S+) ms", printed)[0]))
    return [min(python), min(c)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.exported", description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[16, 128])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    model = tenfuse.compile(onnx_path("minilm"), threads=arguments.threads)
    with tempfile.TemporaryDirectory() as name:
        model.export_c(folder := Path(name))
        start = time.perf_counter()
        subprocess.run(["make", "-s", f"-j{arguments.threads}", "-C", folder, "check"], check=True)
        print(f"make check: {time.perf_counter() - start:.1f} s")
        print(f"machine code: {code_bytes(folder / 'libmodel.a'):,} bytes\n")
        print("| Tokens | Python ms | C ms |\n|--:|--:|--:|")
        for length in arguments.lengths:
            python, c = race(model, folder, length, arguments.threads, arguments.rounds)
            print(f"| {length} | {python:.2f} | {c:.2f} |")


if __name__ == "__main__":
    main()
