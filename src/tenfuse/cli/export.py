"""`tenfuse export`: write a model as a folder of C that needs neither Python nor tenfuse."""

from __future__ import annotations

import argparse
import json
import shlex
import sys

from tenfuse.cli.compiling import add_cpu_flag, add_model_flags, chosen_cpus
from tenfuse.cli.feeds import add_input_flag, model_and_feeds
from tenfuse.system.progress import show_progress


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser("export", help="write a model as standalone C")
    add_model_flags(parser)
    parser.add_argument("--output", required=True, metavar="FOLDER", help="the folder to write")
    parser.add_argument("--name", default="model", help="starts every C name (default: model)")
    add_cpu_flag(parser)
    add_input_flag(parser)
    parser.set_defaults(run=_export)


def _export(arguments: argparse.Namespace) -> None:
    from tenfuse.export import check_name

    folder, name = arguments.output, arguments.name
    check_name(name)  # before a long compile
    model, feeds = model_and_feeds(arguments, cpu=chosen_cpus(arguments))
    with show_progress(sys.stderr):
        cpus = model._export_c(folder, name, feeds if arguments.input else None)
    if arguments.json:
        print(json.dumps({"output": folder, "name": name, "cpu": cpus}, indent=2))
    else:
        print(f"{folder}: {name}.h and its sources, for {', '.join(cpus)}")
        print(f"Build and test it with: make -j -C {shlex.quote(folder)} check")
