"""Measure tenfuse beside its peers. Tables go to standard output, progress to standard error.

    python -m benchmarks speed                          every workload on every engine
    python -m benchmarks speed minilm:1x128 --quick     one ratio in a few seconds
    python -m benchmarks speed chains -e tenfuse tenfuse:fusion=greedy inductor

A workload is a group, a name, or a text model at any size, such as distilgpt2:4x64.
The exit status is 1 if an engine failed or gave wrong outputs.
"""

from __future__ import annotations

import argparse
import json
import platform
import re
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks import memory, tables
from benchmarks.engines import PACKAGES, PEERS, THREADS, Engine
from benchmarks.race import Race, Rules, race
from benchmarks.workloads import GROUPS, SOURCES, WORKLOADS, Workload, at, onnx_path
from tenfuse.options import FUSION_POLICIES
from tenfuse.report.limits import measure_limits

_QUICK_ROUNDS = 7
_ONNX_ENGINES = ("tenfuse", "onnxruntime", "openvino")

Report = tuple[str, dict[str, Any]]


def _select(text: str) -> Sequence[Workload]:
    if text in GROUPS:
        return GROUPS[text]
    if named := [each for each in WORKLOADS.values() if text in (each.name, each.source.name)]:
        return named
    sized = re.fullmatch(r"(\w+):([1-9][0-9]*)x([1-9][0-9]*)", text)
    if sized and any(
        [each.source.name, *each.sizes] == [sized[1], "batch", "sequence"]
        for each in WORKLOADS.values()
    ):
        return [at(sized[1], int(sized[2]), int(sized[3]))]
    raise argparse.ArgumentTypeError(f"{text!r} is none of {', '.join([*GROUPS, *SOURCES])}")


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def _workloads(arguments: argparse.Namespace, default: Sequence[Workload]) -> list[Workload]:
    chosen = [workload for selection in arguments.workloads for workload in selection]
    return list({workload.name: workload for workload in chosen or default}.values())


def _engines(arguments: argparse.Namespace, default: Sequence[str]) -> list[Engine]:
    """An engine named twice races against itself, which shows the noise of the method."""
    engines: dict[str, Engine] = {}
    for engine in arguments.engines or map(Engine.parse, default):
        label = engine.label
        while label in engines:
            label += "'"
        engines[label] = Engine(label, engine.kind, engine.options)
    return list(engines.values())


def _processor() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return name[1] if name else platform.machine()


def _races(
    arguments: argparse.Namespace, workloads: Sequence[Workload], engines: Sequence[Engine]
) -> tuple[list[Race], str, dict[str, Any]]:
    rounds = arguments.rounds or (_QUICK_ROUNDS if arguments.quick else Rules.rounds)
    rules = Rules(rounds=rounds, cold=not arguments.quick)
    machine = {"processor": _processor(), **asdict(measure_limits(THREADS))}
    versions = {PACKAGES[engine.kind]: version(PACKAGES[engine.kind]) for engine in engines}
    races = [race(workload, engines, rules) for workload in workloads]
    heading = (
        f"{machine['processor']}, {machine['threads']} threads: {machine['gflops']:.0f} GFLOP/s, "
        f"{machine['copy_gbps']:.0f} GB/s copying. {rounds} rounds with "
        f"{', '.join(f'{name} {number}' for name, number in versions.items())}."
    )
    data = {
        "machine": machine,
        "versions": versions,
        "rules": asdict(rules),
        "races": [asdict(each) for each in races],
        "failures": tables.failures(races),
    }
    return races, heading, data


def _speed(arguments: argparse.Namespace) -> Report:
    """time each engine, and each chain's limit"""
    engines = _engines(arguments, _ONNX_ENGINES if arguments.quick else ("tenfuse", *PEERS))
    workloads = _workloads(arguments, list(WORKLOADS.values()))
    races, heading, data = _races(arguments, workloads, engines)
    data["ratios"] = {each.workload: tables.lead(each, engines) for each in races}
    data["geometric_means"] = tables.geometric_means(races, engines)
    return f"{heading}\n\n{tables.speed_tables(races, engines, not arguments.quick)}", data


def _fusion(arguments: argparse.Namespace) -> Report:
    """compare the fusion policies"""
    engines = [Engine.parse(f"tenfuse:fusion={policy}") for policy in arguments.policies]
    workloads = _workloads(arguments, [*GROUPS["chains"], WORKLOADS["minilm:1x128"]])
    races, heading, data = _races(arguments, workloads, engines)
    return f"{heading}\n\n{tables.fusion_table(races, engines)}", data


def _workspace(arguments: argparse.Namespace) -> Report:
    """compare the memory modes with the lower bound"""
    plans = memory.workspaces(_workloads(arguments, memory.PLANNED))
    return memory.workspace_table(plans), {"plans": plans}


def _growth(arguments: argparse.Namespace) -> Report:
    """measure how much each engine grows its process"""
    engines = _engines(arguments, _ONNX_ENGINES)
    workloads = _workloads(arguments, [memory.LARGEST])
    figures = {each.name: memory.growth(each, engines) for each in workloads}
    text = "\n\n".join(memory.growth_table(each, figures[each.name]) for each in workloads)
    return text, {"growth": figures}


def _export(arguments: argparse.Namespace) -> Report:
    """make the ONNX files and print their paths"""
    workloads = _workloads(arguments, list(WORKLOADS.values()))
    paths = {each.source.name: str(onnx_path(each.source.name)) for each in workloads}
    return "\n".join(paths.values()), {"paths": paths}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in (_speed, _fusion, _workspace, _growth, _export):
        subparser = subparsers.add_parser(command.__name__.lstrip("_"), help=command.__doc__)
        subparser.set_defaults(command=command)
        add = subparser.add_argument
        add("workloads", nargs="*", type=_select, help=", ".join([*GROUPS, *SOURCES]))
        add("--json", type=Path, metavar="FILE", help="also write every figure here")
        if command in (_speed, _growth):
            add("-e", "--engines", nargs="+", type=Engine.parse, help=", ".join(PACKAGES))
        if command in (_speed, _fusion):
            add("--rounds", type=_positive, help=f"bursts per engine (default: {Rules.rounds})")
            add("--quick", action="store_true", help="few rounds, existing caches, no Inductor")
        if command is _fusion:
            policies = ["none", "greedy", "search", "measure"]
            add("--policies", nargs="+", choices=FUSION_POLICIES, default=policies)
    return parser


def main() -> int:
    arguments = _parser().parse_args()
    text, data = arguments.command(arguments)
    print(text)
    if arguments.json:
        arguments.json.write_text(json.dumps(data, indent=2) + "\n")
    return 1 if data.get("failures") else 0


if __name__ == "__main__":
    raise SystemExit(main())
