"""`tenfuse explain`: the kernels and the workspace of a model at one shape."""

from __future__ import annotations

import argparse
import json
from contextlib import suppress
from dataclasses import replace

from tenfuse.base.errors import InputError, ResourceError
from tenfuse.cli.compiling import add_model_flags, compile_model, files_read
from tenfuse.cli.feeds import add_input_flag, model_and_feeds
from tenfuse.report.limits import measure_limits
from tenfuse.system.files import atomic_write, refuse_to_overwrite


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "explain", help="show a model's kernels, why they are apart, and its workspace"
    )
    add_model_flags(parser, saved=True)
    add_input_flag(parser)
    parser.add_argument("--html", metavar="PAGE.html", help="also save the report as one page")
    parser.add_argument("--profile", action="store_true", help="run the model and time each launch")
    parser.set_defaults(run=_explain)


def _explain(arguments: argparse.Namespace) -> None:
    refuse_to_overwrite("--html", arguments.html, files_read(arguments))
    if arguments.profile:
        model, feeds = model_and_feeds(arguments)
        report = model._timed_report(feeds)
    elif arguments.input:
        raise InputError(
            "--input is for --profile, which runs the model. Add that, or use --shape."
        )
    else:
        report = compile_model(arguments).explain(dict(arguments.shape))
    if arguments.html is not None:
        if arguments.profile and report.target == "cpu":
            with suppress(ResourceError):  # A saved model needs no C compiler, but this does.
                report = replace(report, _limits=measure_limits(report.threads))
        with atomic_write(arguments.html) as file:
            file.write(report.to_html().encode())
    print(json.dumps(report.to_dict(), indent=2) if arguments.json else report)
