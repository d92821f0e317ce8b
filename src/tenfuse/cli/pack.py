"""`tenfuse pack`: give offsets to the buffers of a CSV file, for use by any compiler."""

from __future__ import annotations

import argparse
import json
import math

from tenfuse.base.errors import InputError
from tenfuse.cli.buffer_table import read_problem, write_plan
from tenfuse.cli.compiling import parse_bytes
from tenfuse.memory.packing import Buffer, Packing, pack
from tenfuse.report.drawing import plan_page
from tenfuse.report.figures import Placement
from tenfuse.system.files import atomic_write, refuse_to_overwrite


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser("pack", help="give offsets to buffers of fixed sizes")
    add = parser.add_argument
    add("problem", help="a CSV file with the columns id,lower,upper,size")
    add("--output", metavar="PLAN.csv", help="save the buffers here, each with its offset")
    add("--html", metavar="PAGE.html", help="also draw the plan on one page")
    add("--capacity", type=parse_bytes, metavar="BYTES", help="stop at the first plan that fits")
    add("--seconds", type=float, default=10.0, help="most time to spend (default: 10)")
    add("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=_pack)


def _pack(arguments: argparse.Namespace) -> None:
    seconds, capacity, output = arguments.seconds, arguments.capacity, arguments.output
    if not 0 <= seconds < math.inf:
        raise InputError(f"--seconds must be finite and not negative, not {seconds}")
    buffers = read_problem(arguments.problem)
    refuse_to_overwrite("--output", output, [arguments.problem])
    refuse_to_overwrite("--html", arguments.html, [arguments.problem])
    packing = pack(list(buffers.values()), seconds=seconds, capacity=capacity)
    if capacity is not None and packing.height > capacity:
        raise InputError(_failure(packing, capacity, seconds))
    if output is not None:
        write_plan(output, buffers, packing.offsets)
    if arguments.html is not None:
        _draw(arguments.html, arguments.problem, buffers, packing)
    summary = {
        "buffers": len(buffers),
        "height": packing.height,
        "bound": packing.bound,
        "proven": packing.proven,
    }
    print(json.dumps(summary, indent=2) if arguments.json else _text(packing))


def _draw(path: str, title: str, buffers: dict[str, Buffer], packing: Packing) -> None:
    placed = [
        Placement(name, offset, buffer.size, buffer.lower, buffer.upper - 1)
        for (name, buffer), offset in zip(buffers.items(), packing.offsets, strict=True)
    ]
    with atomic_write(path) as file:
        file.write(plan_page(title, placed, packing.height, packing.bound).encode())


def _failure(packing: Packing, capacity: int, seconds: float) -> str:
    if packing.bound > capacity:
        cause = f"{packing.bound:,} bytes are alive at once"
    elif packing.proven:
        cause = "the search ruled out every arrangement"
    else:
        return (
            f"a plan within {capacity:,} bytes was not found in time ({seconds:g} s), but one may "
            f"exist: the bound is {packing.bound:,} and the best so far {packing.height:,}. "
            "Raise --seconds or --capacity."
        )
    return (
        f"the buffers cannot fit in {capacity:,} bytes: {cause}. "
        "Raise --capacity, or leave it out to find the lowest plan."
    )


def _text(packing: Packing) -> str:
    ratio = packing.height / packing.bound if packing.bound else 1
    verdict = "optimal" if packing.proven else "not proven optimal"
    return (
        f"{len(packing.offsets):,} buffers: height {packing.height:,}, "
        f"bound {packing.bound:,} (ratio {ratio:.4f}), {verdict}"
    )
