"""A report for a terminal: the launches with their boundaries, or a profile of the kernels."""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.report.figures import Boundary, Figures, Launch, by_kernel, total_seconds
from tenfuse.report.limits import Limits
from tenfuse.report.text import counted, format_bytes, format_shapes, printable, table, tally


def launch_table(figures: Figures) -> str:
    rows = [["#", "kernel", "scratch", "traffic", "operators"]] + [
        [
            str(number),
            launch.name,
            format_bytes(launch.scratch_bytes),
            format_bytes(launch.traffic_bytes),
            _operators(launch),
        ]
        for number, launch in enumerate(figures.kernels)
    ]
    if any(launch.seconds is not None for launch in figures.kernels):
        times = ["ms", *(f"{total_seconds([launch]) * 1e3:.3f}" for launch in figures.kernels)]
        rows = [[*row[:-1], time, row[-1]] for row, time in zip(rows, times, strict=True)]
    totals = [
        ["inputs", format_shapes(figures.shapes)],
        ["launches", f"{len(figures.kernels):,} of {counted(len(by_kernel(figures)), 'kernel')}"],
        [
            "workspace",
            f"{figures.workspace_bytes:,} bytes on {place(figures)} "
            f"(lower bound {figures.lower_bound_bytes:,})",
        ],
        ["traffic", f"{figures.traffic_bytes:,} bytes"],
        *caveats(figures),
    ]
    parts = [table("><".ljust(len(rows[0]) - 1, ">") + "<", rows), table("<<", totals)]
    if figures.target != "cpu":
        notes = ([name, "; ".join(x[0].notes)] for name, x in by_kernel(figures).items())
        parts.insert(1, table("<<", [["kernel", "schedule"], *notes]))
    if figures.boundaries:
        reasons = [["apart", "why"], *map(_reason, figures.boundaries)]
        parts.insert(1, table("<<", reasons))
    return "\n\n".join(parts)


def place(figures: Figures) -> str:
    return counted(figures.threads, "thread") if figures.target == "cpu" else figures.target


def caveats(figures: Figures) -> list[list[str]]:
    """Where the figures are not simply those of one whole call: a topic and a clause for each."""
    rows = [["control", printable(line)] for line in figures.control]
    if (first := figures.planned_at_run_time_from) is not None:
        sizes = ", ".join(f"{printable(x)} = {n or 0}" for x, n in figures.computed_sizes.items())
        clause = f"plans the workspace from launch {first} on; the figures are for {sizes}"
        rows.append(["run time", clause])
    if figures.state_bytes:
        rows.append(["state", f"{figures.state_bytes:,} bytes, which a stream keeps between calls"])
    if figures.slices > 1:
        rows.append(["slices", f"{figures.slices} of the batch; the figures are for the largest"])
    return rows


def profile_table(figures: Figures, limits: Limits) -> str:
    """The slowest kernel first, with its launches summed."""
    total = total_seconds(figures.kernels)

    def row(name: str, launches: Sequence[Launch], operators: str) -> list[str]:
        seconds = total_seconds(launches)
        gflops = ratio(sum(launch.flops for launch in launches) / 1e9, seconds)
        gbps = ratio(sum(launch.traffic_bytes for launch in launches) / 1e9, seconds)
        return [
            name,
            str(len(launches)),
            f"{seconds * 1e3:.3f}",
            f"{ratio(seconds, total):.1%}",
            f"{gflops:.1f}",
            f"{gflops / limits.gflops:.0%}",
            f"{gbps:.1f}",
            f"{gbps / limits.copy_gbps:.0%}",
            operators,
        ]

    kernels = sorted(by_kernel(figures).items(), key=lambda item: -total_seconds(item[1]))
    rows = [
        [
            "kernel",
            "launches",
            "ms",
            "share",
            "GFLOP/s",
            "of limit",
            "GB/s",
            "of limit",
            "operators",
        ],
        *(row(name, launches, _operators(launches[0])) for name, launches in kernels),
        row("all", figures.kernels, ""),
    ]
    return (
        f"{table('<>>>>>>><', rows)}\n\n"
        f"Limits measured on {counted(limits.threads, 'thread')}: {limits.gflops:.0f} GFLOP/s in "
        f"float32, {limits.copy_gbps:.0f} GB/s from main memory. Caches are faster."
    )


def _operators(launch: Launch) -> str:
    if not launch.ops:
        return "(a copy)"
    ends = dict.fromkeys([launch.ops[0], launch.ops[-1]])
    joint = " .. " if len(launch.ops) > 2 else ", "
    return f"{tally(launch.op_kinds)} ({joint.join(map(printable, ends))})"


def _reason(boundary: Boundary) -> list[str]:
    names = f"{boundary.producer_op} -> {boundary.consumer_op}: {boundary.reason}"
    return [f"{boundary.producer} | {boundary.consumer}", printable(names)]


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
