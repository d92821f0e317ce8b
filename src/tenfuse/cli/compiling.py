"""The flags that stand for `tenfuse.compile`'s options, and the compile that they ask for."""

from __future__ import annotations

import argparse
import dataclasses
import os
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import tenfuse
from tenfuse.base.errors import InputError
from tenfuse.base.options import FUSION_POLICIES, MEMORY_MODES, PRECISIONS, Options
from tenfuse.cli.arrays import read_constants, split_source
from tenfuse.cli.shapes import add_shape_flags, shapes_option
from tenfuse.runtime.archive import is_archive
from tenfuse.system.progress import show_progress
from tenfuse.system.target import portable_targets

if TYPE_CHECKING:
    from tenfuse.api.model import Model

_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30}


def add_program_flags(parser: argparse.ArgumentParser, kinds: str, *, whole: bool = False) -> None:
    """Those that say what to compile. With `whole`, that is all of the file."""
    parser.add_argument("model", help=kinds)
    add_shape_flags(parser)
    if not whole:
        parser.add_argument(
            "--constant",
            action="append",
            metavar="NAME=16000|NAME=FILE.npy|FILE.npz",
            help="turn an input into a constant; may be repeated",
        )
        parser.add_argument(
            "--keep",
            action="append",
            metavar="NAME",
            help="make this value, which may be an inner one, an output in place of the file's; "
            "may be repeated",
        )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(constant=[], keep=None)


def add_model_flags(
    parser: argparse.ArgumentParser, *, saved: bool = False, whole: bool = False
) -> None:
    """With `saved`, the command also takes a compiled model."""
    kinds = "an ONNX file" + ", or one that `tenfuse compile` has saved" * saved
    add_program_flags(parser, kinds, whole=whole)
    parser.set_defaults(takes_saved=saved)
    add = parser.add_argument_group("compile options").add_argument
    if not whole:
        add(
            "--state",
            action="append",
            type=_parse_state,
            metavar="INPUT=OUTPUT",
            help="an input that a stream keeps, and the output that replaces it; one * stands for "
            "any text; may be repeated",
        )
    add("--target", default="cpu", help="cpu, cuda, opencl, or a device such as cuda:1")
    add("--fusion", choices=FUSION_POLICIES, help="how operators join (default: %(default)s)")
    add("--memory", choices=MEMORY_MODES, help="how buffers share bytes (default: %(default)s)")
    add("--precision", choices=PRECISIONS, help="the narrowest type that products may take")
    add("--threads", type=int, metavar="N", help="threads that one call uses")
    add("--max-ops", type=int, metavar="N", help="most source operators in one kernel")
    add(
        "--scratch-limit",
        type=parse_bytes,
        metavar="BYTES",
        help="scratch that one tile may use, such as 256K",
    )
    add(
        "--workspace-limit",
        type=parse_bytes,
        metavar="BYTES",
        help="workspace that a call may use, such as 64M",
    )
    parser.set_defaults(state=[], **dataclasses.asdict(Options()))


def add_cpu_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cpu",
        action="append",
        metavar="NAME",
        help="a kind of processor to build for, or native; may be repeated "
        "(default: x86-64-v3 and x86-64-v4, or armv8-a, and those with a use for the model's "
        "bytes or for --precision)",
    )


def chosen_cpus(arguments: argparse.Namespace) -> Sequence[str]:
    from tenfuse.frontends.onnx.model_file import ModelFile

    if arguments.cpu:
        return list(arguments.cpu)
    require_onnx(arguments.model)
    # A pipe can be read only once.
    has_bytes = os.path.isfile(arguments.model) and ModelFile(arguments.model).has_byte_weights
    return portable_targets(has_bytes, arguments.precision)


def files_read(arguments: argparse.Namespace) -> list[str]:
    sources = [*getattr(arguments, "input", ()), *arguments.constant]
    return [arguments.model, *(split_source(source)[1] for source in sources)]


def require_onnx(path: str) -> None:
    if is_archive(path):
        raise InputError(
            f"{path} is already compiled, so it can only be run, explained or timed, with "
            "--threads and --workspace-limit. Give the ONNX file instead."
        )


def program_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """`shapes`, `outputs` and `constants`."""
    require_onnx(arguments.model)
    sizes = arguments.shape, arguments.fixed_shape, arguments.max_shape
    return {
        "shapes": shapes_option(arguments.model, *sizes),
        "outputs": arguments.keep,
        "constants": read_constants(arguments.constant),
    }


def compile_model(arguments: argparse.Namespace, **more: Any) -> Model:
    """`more` are options of `tenfuse.compile` that only some commands give."""
    options = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(Options)}
    at_load = {name: options[name] for name in ("threads", "workspace_limit")}
    changed = arguments.fixed_shape or arguments.max_shape or arguments.constant or arguments.keep
    changed = changed or arguments.target != "cpu" or Options(**options) != Options(**at_load)
    if arguments.takes_saved and not (changed or arguments.state) and is_archive(arguments.model):
        return tenfuse.load(arguments.model, **at_load)
    options |= program_options(arguments) | {"state": dict(arguments.state)} | more
    with show_progress(sys.stderr):
        return tenfuse.compile(arguments.model, target=arguments.target, **options)


def _parse_state(text: str) -> tuple[str, str]:
    name, _, output = text.partition("=")
    if not (name and output):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form INPUT=OUTPUT")
    return name, output


def parse_bytes(text: str) -> int:
    """`65536`, `64K` and `64KiB` are the same."""
    match = re.fullmatch(r"([0-9]+)(?:([KMG])(?:iB)?)?", text, re.IGNORECASE | re.ASCII)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 65536, 64K, 8M or 1G")
    return int(match[1]) * _UNITS[(match[2] or "").upper()]
