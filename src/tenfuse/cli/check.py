"""`tenfuse check`: list all that keeps a model from compiling, without compiling it."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict

from tenfuse.base.errors import UnsupportedError
from tenfuse.cli.compiling import add_program_flags, program_options


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser("check", help="list what a model needs that is not supported")
    add_program_flags(parser, "an ONNX file")
    parser.set_defaults(run=_check)


def _check(arguments: argparse.Namespace) -> None:
    # Imported here, since the commands that read no model should not wait for it.
    from tenfuse.frontends.onnx import list_problems

    problems = list_problems(arguments.model, **program_options(arguments))
    unsupported = [problem for problem in problems if not problem.per_call]
    if arguments.json:
        listed = [asdict(problem) for problem in problems]
        print(json.dumps({"supported": not unsupported, "problems": listed}, indent=2))
    else:
        for problem in problems:
            print(f"{'compiled for each call' if problem.per_call else 'unsupported'}: {problem}")
        if not problems:
            print(f"{arguments.model}: everything is supported")
        elif not unsupported:
            print("Past those nodes, only the operators' names and attributes were checked.")
    if unsupported:
        raise UnsupportedError(
            f"{arguments.model} cannot be compiled. Export it without what is listed, or keep only"
            " the part before that with --keep."
        )
