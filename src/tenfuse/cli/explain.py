"""`tenfuse explain`: the kernels and the workspace of a model at one shape."""

from __future__ import annotations

import argparse
import json

from tenfuse.cli.compiling import add_model_flags, compile_model


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser("explain", help="show a model's kernels and memory")
    add_model_flags(parser)
    parser.set_defaults(run=_explain)


def _explain(arguments: argparse.Namespace) -> None:
    report = compile_model(arguments).explain(dict(arguments.shape))
    print(json.dumps(report.to_dict(), indent=2) if arguments.json else report)
