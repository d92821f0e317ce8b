"""`tenfuse bench`: time whole calls, NumPy in and NumPy out, and on request each kernel."""

from __future__ import annotations

import argparse
import json
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from tenfuse.base.errors import InputError
from tenfuse.cli.compiling import add_model_flags
from tenfuse.cli.feeds import add_input_flag, model_and_feeds
from tenfuse.cli.shapes import format_shape
from tenfuse.report.limits import measure_limits
from tenfuse.report.tables import profile_table

_FEWEST_CALLS = 3


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser("bench", help="time a model")
    add_model_flags(parser, saved=True)
    add_input_flag(parser)
    parser.add_argument("--seconds", type=float, default=2.0, help="time to spend (default: 2)")
    parser.add_argument("--profile", action="store_true", help="also time each kernel")
    parser.set_defaults(run=_bench)


def _bench(arguments: argparse.Namespace) -> None:
    if not 0 <= arguments.seconds < math.inf:
        raise InputError(f"--seconds must be finite and not negative, not {arguments.seconds}")
    start = time.perf_counter()
    model, feeds = model_and_feeds(arguments)
    startup = time.perf_counter() - start
    first, *times = _time_calls(lambda: model.run(feeds), arguments.seconds)
    shapes = {name: array.shape for name, array in feeds.items()}
    result: dict[str, Any] = {
        "shapes": shapes,
        "startup_seconds": startup,
        "first_call_seconds": first,
        "median_seconds": statistics.median(times),
        "fastest_seconds": min(times),
        "calls": len(times),
        "workspace_bytes": model.workspace_bytes(shapes),
    }
    report = model._timed_report(feeds) if arguments.profile else None
    if not arguments.json:
        print(_text(result))
        if report:
            print(f"\n{profile_table(report, measure_limits(report.threads))}")
        return
    if report:
        limits = asdict(measure_limits(report.threads))
        result["profile"] = {"limits": limits, "kernels": report.to_dict()["kernels"]}
    print(json.dumps(result, indent=2))


def _time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    """The first entry is the call that warms up."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) <= _FEWEST_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def _text(result: dict[str, Any]) -> str:
    inputs = ", ".join(f"{name}:{format_shape(shape)}" for name, shape in result["shapes"].items())
    lines = [
        f"inputs      {inputs}",
        f"startup     {result['startup_seconds']:.2f} s to compile and read the inputs",
        f"first call  {result['first_call_seconds'] * 1e3:.3f} ms",
        f"median      {result['median_seconds'] * 1e3:.3f} ms of {result['calls']} calls",
        f"fastest     {result['fastest_seconds'] * 1e3:.3f} ms",
        f"workspace   {result['workspace_bytes']:,} bytes",
    ]
    return "\n".join(lines)
