"""Lay out races as Markdown tables."""

from __future__ import annotations

import platform
import re
import statistics
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.engines import Engine
from benchmarks.race import Entry, Race, speedup
from benchmarks.workloads import GROUPS


def processor() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return name[1] if name else platform.machine()


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is a name, and the others are numbers."""
    cells = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    return "\n".join(
        "| " + " | ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) + " |"
        for row in cells
    )


class Progress:
    """Echo the new rows of a growing report to standard error, so that a cut run keeps them."""

    def __init__(self) -> None:
        self._shown: set[str] = set()

    def show(self, report: str) -> None:
        for line in report.splitlines():
            row = " ".join(line.split())
            if row.strip("|-: ") and row not in self._shown:
                self._shown.add(row)
                print(row, file=sys.stderr)


def mebibytes(size: int) -> str:
    return f"{size / 2**20:.2f}"


def lead(race: Race, engines: Sequence[Engine]) -> float | None:
    """The first engine's speed over that of the fastest other one; None if any failed."""
    if failures([race]):
        return None
    first, *others = (race.entries.get(engine.label, Entry()).seconds for engine in engines)
    return min((speedup(first, other) for other in others if first and other), default=None)


def geometric_means(races: Sequence[Race], engines: Sequence[Engine]) -> dict[str, float | None]:
    """One for each group that was raced. A failure leaves its group without a mean."""
    means: dict[str, float | None] = {}
    for group, members in _by_group(races).items():
        leads = [lead(race, engines) for race in members]
        means[group] = None if None in leads else statistics.geometric_mean(leads)
    return means


def speed_tables(races: Sequence[Race], engines: Sequence[Engine], cold: bool) -> str:
    labels = [engine.label for engine in engines]
    means = geometric_means(races, engines)
    times = []
    for group, members in _by_group(races).items():
        for race in members:
            cells = [_time_cell(race.entries.get(label)) for label in labels]
            limit = _milliseconds(race.limit_seconds)
            times.append([race.workload, *cells, limit, _number(lead(race, engines))])
        if len(members) > 1:
            times.append(
                [f"**{group}, geometric mean**", *[""] * len(labels), "", _number(means[group])]
            )
    return "\n\n".join(
        [
            f"Milliseconds a call. The ratio is the speed of {labels[0]} over the fastest other's.",
            markdown(["Workload", *labels, "Limit", "Ratio"], times),
            compile_table(races, engines, cold),
            *failures(races),
        ]
    )


def torch_table(races: Sequence[Race], engines: Sequence[Engine]) -> str:
    """The first engine has frozen weights, as Inductor has, and the second checks them."""
    frozen, default, *peers = engines
    rows = []
    for race in races:
        cells = [_time_cell(race.entries.get(engine.label)) for engine in engines]
        ratios = lead(race, [frozen, *peers]), lead(race, [default, frozen])
        rows.append([race.workload, *cells, *map(_number, ratios)])
    names = ["freeze=True", "Default", *(peer.label for peer in peers)]
    header = ["Workload", *names, "Frozen over the faster peer", "Default over frozen"]
    return f"Milliseconds a call, and ratios of speed.\n\n{markdown(header, rows)}"


def precision_table(races: Sequence[Race], engines: Sequence[Engine]) -> str:
    first, *others = engines
    header = ["Workload", *(f"{x.label} {what}" for x in engines for what in ("ms", "error"))]
    rows, leads = [], [[lead(race, [first, x]) for x in others] for race in races]
    for race, ratios in zip(races, leads, strict=True):
        entries = (race.entries[x.label] for x in engines)
        cells = [y for x in entries for y in (_time_cell(x), f"{x.error:.1e}" if x.error else "-")]
        rows.append([race.workload, *cells, *map(_number, ratios)])
    means = (statistics.geometric_mean(x) if all(x) else None for x in zip(*leads, strict=True))
    rows.append(["Geometric mean", *[""] * 2 * len(engines), *map(_number, means)])
    return markdown([*header, *(f"Speed over {x.label}" for x in others)], rows)


def compile_table(races: Sequence[Race], engines: Sequence[Engine], cold: bool) -> str:
    first, *others = labels = [engine.label for engine in engines]
    rows, all_shares = [], []
    for race in races:
        entries = (race.entries.get(label, Entry()) for label in labels)
        ours, *theirs = seconds = [None if x.failure else x.compile_seconds for x in entries]
        shares = [ours / other if ours and other else None for other in theirs]
        rows.append([race.workload, *map(_number, seconds + shares)])
        all_shares.append(shares)
    if len(races) > 1:
        columns = zip(*all_shares, strict=True)
        means = (statistics.geometric_mean(x) if all(x) else None for x in columns)
        rows.append(["Geometric mean", *[""] * len(labels), *map(_number, means)])
    table = markdown(["Workload", *labels, *(f"{first} / {other}" for other in others)], rows)
    caches = "empty" if cold else "existing"
    return f"Seconds to the first result, with {caches} build caches.\n\n{table}"


def peak_table(races: Sequence[Race], engines: Sequence[Engine], file_bytes: Sequence[int]) -> str:
    rows = []
    for race, size in zip(races, file_bytes, strict=True):
        peaks = (race.entries.get(engine.label, Entry()).peak_bytes for engine in engines)
        rows.append([race.workload, *(f"{x / 1e6:.0f}" if x else "-" for x in (size, *peaks))])
    table = markdown(["Workload", "File", *(engine.label for engine in engines)], rows)
    return f"Peak resident MB up to the first result, without the C compiler's.\n\n{table}"


def fusion_table(races: Sequence[Race], engines: Sequence[Engine]) -> str:
    rows = []
    for race in races:
        baseline = race.entries[engines[0].label].seconds
        for engine in engines:
            entry = race.entries[engine.label]
            rows.append(
                [
                    race.workload,
                    engine.options["fusion"],
                    str(entry.plan["kernels"]) if entry.plan else "-",
                    mebibytes(entry.plan["traffic_bytes"]) if entry.plan else "-",
                    mebibytes(entry.plan["workspace_bytes"]) if entry.plan else "-",
                    _time_cell(entry),
                    _number(
                        speedup(entry.seconds, baseline) if entry.seconds and baseline else None
                    ),
                    _number(entry.compile_seconds),
                ]
            )
    header = ["Workload", "Policy", "Kernels", "Traffic MiB", "Workspace MiB", "ms"]
    table = markdown([*header, f"Speed over {engines[0].options['fusion']}", "Compile s"], rows)
    return "\n\n".join([table, *failures(races)])


def failures(races: Sequence[Race]) -> list[str]:
    return [
        f"{label} failed on {race.workload}: {entry.failure}"
        for race in races
        for label, entry in race.entries.items()
        if entry.failure
    ]


def _by_group(races: Sequence[Race]) -> dict[str, list[Race]]:
    home = {workload.name: group for group, members in GROUPS.items() for workload in members}
    groups: dict[str, list[Race]] = {}
    for race in races:
        groups.setdefault(home.get(race.workload, "other sizes"), []).append(race)
    return groups


def _time_cell(entry: Entry | None) -> str:
    if entry is None:
        return "-"
    return "failed" if entry.failure else _milliseconds(entry.seconds)


def _milliseconds(seconds: Sequence[float]) -> str:
    return _number(1e3 * statistics.median(seconds) if seconds else None)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
