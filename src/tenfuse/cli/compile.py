"""`tenfuse compile`: save a model as one file that runs without a C compiler."""

from __future__ import annotations

import argparse
import json
import os
import sys

from tenfuse.cli.compiling import (
    add_cpu_flag,
    add_model_flags,
    chosen_cpus,
    compile_model,
    files_read,
)
from tenfuse.system.files import refuse_to_overwrite
from tenfuse.system.progress import show_progress


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser("compile", help="save a compiled model")
    add_model_flags(parser)
    parser.add_argument("--output", required=True, metavar="FILE.tenfuse", help="the file to write")
    add_cpu_flag(parser)
    parser.set_defaults(run=_compile)


def _compile(arguments: argparse.Namespace) -> None:
    refuse_to_overwrite("--output", arguments.output, files_read(arguments))
    model = compile_model(arguments, cpu=chosen_cpus(arguments))
    with show_progress(sys.stderr):
        model.save(arguments.output)
    variant = next(iter(model._variants.made.values()))
    cpus = [build.cpu for build in variant.builds]
    size = os.path.getsize(arguments.output) if os.path.isfile(arguments.output) else None
    if arguments.json:
        print(json.dumps({"output": arguments.output, "bytes": size, "cpu": cpus}, indent=2))
    else:
        amount = "" if size is None else f"{size:,} bytes, "
        print(f"{arguments.output}: {amount}for {', '.join(cpus)}")
