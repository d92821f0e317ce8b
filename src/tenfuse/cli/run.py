"""`tenfuse run`: run a model once, describe its outputs, and save them if asked."""

from __future__ import annotations

import argparse
import json
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError
from tenfuse.cli.arrays import write_arrays
from tenfuse.cli.compiling import add_model_flags, files_read
from tenfuse.cli.feeds import add_input_flag, model_and_feeds
from tenfuse.cli.shapes import format_shape
from tenfuse.system.files import refuse_to_overwrite


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser("run", help="run a model once")
    add_model_flags(parser, saved=True)
    add_input_flag(parser)
    parser.add_argument("--output", metavar="FILE.npz", help="save the outputs here")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    refuse_to_overwrite("--output", arguments.output, files_read(arguments))
    if (arguments.output or "").endswith(".npy"):
        raise InputError("--output writes an archive of all outputs, so give it a name in .npz")
    model, feeds = model_and_feeds(arguments)
    outputs = model.run(feeds)
    if arguments.output is not None:
        write_arrays(arguments.output, outputs)
    summaries = [_summary(name, array) for name, array in outputs.items()]
    if arguments.json:
        print(json.dumps({"outputs": summaries}, indent=2))
        return
    for summary in summaries:
        print(_line(summary))


def _summary(name: str, array: Array) -> dict[str, Any]:
    """The range is of the finite values, since JSON has no NaN; the others are counted."""
    finite = array[np.isfinite(array)]
    return {
        "name": name,
        "dtype": array.dtype.name,
        "shape": list(array.shape),
        "min": finite.min().item() if finite.size else None,
        "max": finite.max().item() if finite.size else None,
        "not_finite": array.size - finite.size,
    }


def _line(summary: dict[str, Any]) -> str:
    line = f"{summary['name']}: {summary['dtype']} {format_shape(summary['shape'])}"
    if summary["min"] is not None:
        line += f", from {summary['min']:.6g} to {summary['max']:.6g}"
    if summary["not_finite"]:
        line += f", {summary['not_finite']} NaN or infinite"
    return line
