"""Measure the packer on a folder of CSV problems, and on problems that it makes itself.

    python -m benchmarks.packing FOLDER

A file named like A.1048576.csv must fit in that many bytes. Any other must come within 2% of its
bound, and a made one within 3%. The exit status is 1 if a problem misses its target.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

import numpy as np

from benchmarks.tables import markdown
from tenfuse.cli.buffer_table import read_problem
from tenfuse.memory.packing import Buffer, live_bound, pack

Problem = tuple[str, list[Buffer], int]


def cut_rectangle(
    random: Random, pieces: int, steps: int = 1000, size: int = 2**20
) -> list[Buffer]:
    """The pieces fill the rectangle, so the best plan is as high as the bound."""
    buffers = [Buffer(0, steps, size)]
    while len(buffers) < pieces:
        areas = [(upper - lower) * height for lower, upper, height in buffers]
        (index,) = random.choices(range(len(buffers)), areas)
        lower, upper, height = whole = buffers[index]
        if random.random() < 0.5 and upper - lower > 1:
            cut = random.randrange(lower + 1, upper)
            buffers[index : index + 1] = whole._replace(upper=cut), whole._replace(lower=cut)
        elif height > 1:
            cut = random.randrange(1, height)
            buffers[index : index + 1] = whole._replace(size=cut), whole._replace(size=height - cut)
    random.shuffle(buffers)
    return buffers


def cut_pinwheels(random: Random, pieces: int, steps: int = 64, size: int = 2**20) -> list[Buffer]:
    """Each cut makes five pieces, of which no two form a rectangle."""
    buffers = [Buffer(0, steps, size)]
    while len(buffers) < pieces:
        areas = [(upper - lower) * height for lower, upper, height in buffers]
        (index,) = random.choices(range(len(buffers)), areas)
        lower, upper, height = buffers[index]
        if min(upper - lower, height) > 2:
            early, late = sorted(random.sample(range(lower + 1, upper), 2))
            low, high = sorted(random.sample(range(1, height), 2))
            buffers[index : index + 1] = [
                Buffer(lower, late, low),
                Buffer(late, upper, high),
                Buffer(early, upper, height - high),
                Buffer(lower, early, height - low),
                Buffer(early, late, high - low),
            ]
    random.shuffle(buffers)
    return buffers


def random_lifetimes(random: Random, count: int) -> list[Buffer]:
    starts = [random.randrange(count) for _ in range(count)]
    return [Buffer(x, x + random.randint(1, count // 4), random.randint(1, 2**16)) for x in starts]


def overlaps(buffers: Sequence[Buffer], offsets: Sequence[int]) -> bool:
    """Whether two buffers that are alive together share a byte."""
    rows = [(*buffer, offset) for buffer, offset in zip(buffers, offsets, strict=True)]
    lowers, uppers, sizes, bottoms = np.array(sorted(rows), np.int64).reshape(-1, 4).T
    tops = bottoms + sizes
    for index, end in enumerate(np.searchsorted(lowers, uppers)):
        later = slice(index + 1, end)
        if (
            np.maximum(bottoms[later], bottoms[index]) < np.minimum(tops[later], tops[index])
        ).any():
            return True
    return False


def _files(folder: Path) -> Iterator[Problem]:
    for path in sorted(folder.glob("*.csv")):
        buffers = list(read_problem(str(path)).values())
        name, _, capacity = path.stem.rpartition(".")
        if name and capacity.isdecimal():
            yield name, buffers, int(capacity)
        else:
            yield path.stem, buffers, live_bound(buffers) * 102 // 100


def _made(seeds: Sequence[int], hard: bool) -> Iterator[Problem]:
    for make in (cut_rectangle, random_lifetimes, *[cut_pinwheels] * hard):
        for seed in seeds:
            buffers = make(Random(seed), 200)
            yield f"{make.__name__} {seed}", buffers, live_bound(buffers) * 103 // 100


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.packing",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("folder", nargs="?", type=Path, help="without it, only the made problems run")
    add("--seconds", type=float, default=30.0, help="for each problem (default: 30)")
    add("--seeds", type=int, nargs="*", default=[1, 2, 3], help="of the made problems")
    add("--lowest", action="store_true", help="do not stop at the target")
    add("--hard", action="store_true", help="add pinwheel cuts, which can miss the target")
    arguments = parser.parse_args(argv)
    problems = list(_files(arguments.folder)) if arguments.folder else []
    if arguments.folder and not problems:
        print(f"skipping {arguments.folder}: it has no CSV files", file=sys.stderr)
    rows = []
    for name, buffers, target in (*problems, *_made(arguments.seeds, arguments.hard)):
        start = time.process_time()
        capacity = None if arguments.lowest else target
        packing = pack(buffers, seconds=arguments.seconds, capacity=capacity)
        seconds = time.process_time() - start
        verdict = "met" if packing.height <= target else "missed"
        rows.append(
            [
                name,
                *(f"{x:,}" for x in (len(buffers), packing.bound, packing.height)),
                f"{packing.height / max(packing.bound, 1):.4f}",
                f"{seconds:.2f}",
                "overlaps" if overlaps(buffers, packing.offsets) else verdict,
            ]
        )
        print(*rows[-1], file=sys.stderr)
    print(markdown(["Problem", "Buffers", "Bound", "Height", "Ratio", "CPU s", "Target"], rows))
    return int(any(row[-1] != "met" for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())
