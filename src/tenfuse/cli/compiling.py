"""The flags that stand for `tenfuse.compile`'s options, and the compile that they ask for."""

from __future__ import annotations

import argparse
import dataclasses
import re
import sys
from typing import TYPE_CHECKING, Any

import tenfuse
from tenfuse.cli.progress import show_progress
from tenfuse.cli.shapes import parse_shape, typical_shapes
from tenfuse.errors import InputError
from tenfuse.options import FUSION_POLICIES, MEMORY_MODES, Options
from tenfuse.runtime.archive import is_archive

if TYPE_CHECKING:
    from tenfuse.model import Model

_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30}


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an ONNX file, or one that `tenfuse compile` has saved")
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        type=parse_shape,
        metavar="NAME:1x128",
        help="an input's shape, which the compile also takes as typical; may be repeated",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    add = parser.add_argument_group("compile options").add_argument
    add("--target", default="cpu", help="cpu, cuda, opencl, or a device such as cuda:1")
    add("--fusion", choices=FUSION_POLICIES, help="how operators join (default: %(default)s)")
    add("--memory", choices=MEMORY_MODES, help="how buffers share bytes (default: %(default)s)")
    add("--threads", type=int, metavar="N", help="threads that one call uses")
    add("--max-ops", type=int, metavar="N", help="most source operators in one kernel")
    add("--scratch-limit", type=parse_bytes, metavar="BYTES", help="for one tile, such as 256K")
    add("--workspace-limit", type=parse_bytes, metavar="BYTES", help="for a call, such as 64M")
    parser.set_defaults(**dataclasses.asdict(Options()))


def compile_model(arguments: argparse.Namespace, **more: Any) -> Model:
    """`more` are options of `tenfuse.compile` that only some commands give."""
    options = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(Options)}
    if arguments.target != "cpu":
        more["target"] = arguments.target
    if is_archive(arguments.model):
        at_load = {name: options[name] for name in ("threads", "workspace_limit")}
        if more or Options(**options) != Options(**at_load):
            raise InputError(
                f"{arguments.model} is already compiled, so it can only be run, explained or "
                "timed, with --threads and --workspace-limit. Give the ONNX file instead."
            )
        return tenfuse.load(arguments.model, **at_load)
    with show_progress(sys.stderr):
        shapes = typical_shapes(arguments.model, arguments.shape) if arguments.shape else None
        return tenfuse.compile(arguments.model, shapes=shapes, **options, **more)


def parse_bytes(text: str) -> int:
    """`65536`, `64K` and `64KiB` are the same."""
    match = re.fullmatch(r"([0-9]+)(?:([KMG])(?:iB)?)?", text, re.IGNORECASE | re.ASCII)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 65536, 64K, 8M or 1G")
    return int(match[1]) * _UNITS[(match[2] or "").upper()]
