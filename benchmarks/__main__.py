"""Measure tenfuse beside its peers. Tables go to standard output, progress to standard error.

    python -m benchmarks speed                          every workload on every engine
    python -m benchmarks speed minilm:1x128 --quick     one ratio in a few seconds
    python -m benchmarks speed chains -e tenfuse tenfuse:fusion=greedy inductor
    python -m benchmarks torch                          torch.compile, frozen and by default
    python -m benchmarks precision                      bfloat16 beside OpenVINO's default
    python -m benchmarks compile families               a cold compile beside OpenVINO's
    python -m benchmarks scaling minilm:1x128           time and memory at ten times the batch

Each row also goes to standard error, and to the --json file, as soon as it is measured.
A workload is a group, a name, or a text model at any size, such as distilgpt2:4x64.
The exit status is 1 if an engine failed or gave wrong outputs.
"""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks import memory, scaling, tables
from benchmarks.engines import PACKAGES, PEERS, THREADS, Engine
from benchmarks.files import onnx_path
from benchmarks.race import Race, Rules, race
from benchmarks.workloads import GROUPS, SOURCES, WORKLOADS, Workload, at
from tenfuse.base.options import FUSION_POLICIES
from tenfuse.report.limits import measure_limits

_QUICK_ROUNDS = 7
_ONNX_ENGINES = ("tenfuse", "onnxruntime", "openvino")
_TORCH_ENGINES = ("tenfuse-torch:freeze=True", "tenfuse-torch", "eager", "inductor")
_ONE_SIZE_OF_EACH = [x for x in GROUPS["models"] if tuple(x.sizes.values()) in ((), (1, 128))]

Reports = Iterator[tuple[str, dict[str, Any]]]
"""The text and the figures so far, after each workload."""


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


def _rules(arguments: argparse.Namespace) -> Rules:
    rounds = arguments.rounds or (_QUICK_ROUNDS if arguments.quick else Rules.rounds)
    return Rules(rounds=rounds, cold=not arguments.quick)


def _setting(engines: Sequence[Engine], rules: Rules) -> tuple[str, dict[str, Any]]:
    machine = {"processor": tables.processor(), **asdict(measure_limits(THREADS))}
    versions = {PACKAGES[engine.kind]: version(PACKAGES[engine.kind]) for engine in engines}
    heading = (
        f"{machine['processor']}, {machine['threads']} threads: {machine['gflops']:.0f} GFLOP/s, "
        f"{machine['copy_gbps']:.0f} GB/s copying. {rules.rounds or 'No'} rounds with "
        f"{', '.join(f'{name} {number}' for name, number in versions.items())}."
    )
    return heading, {"machine": machine, "versions": versions, "rules": asdict(rules)}


def _races(
    workloads: Sequence[Workload], engines: Sequence[Engine], rules: Rules
) -> Iterator[tuple[list[Race], str, dict[str, Any]]]:
    heading, setting = _setting(engines, rules)
    races = []
    for workload in workloads:
        races.append(race(workload, engines, rules))
        data = {"races": [asdict(each) for each in races], "failures": tables.failures(races)}
        yield races, heading, setting | data


def _speed(arguments: argparse.Namespace) -> Reports:
    """time each engine, and each chain's limit"""
    engines = _engines(arguments, _ONNX_ENGINES if arguments.quick else ("tenfuse", *PEERS))
    workloads = _workloads(arguments, list(WORKLOADS.values()))
    for races, heading, data in _races(workloads, engines, _rules(arguments)):
        data["ratios"] = {each.workload: tables.lead(each, engines) for each in races}
        data["geometric_means"] = tables.geometric_means(races, engines)
        yield f"{heading}\n\n{tables.speed_tables(races, engines, not arguments.quick)}", data


def _torch(arguments: argparse.Namespace) -> Reports:
    """time torch.compile with frozen weights beside its peers, and with the default checks"""
    engines = _engines(arguments, _TORCH_ENGINES[: 2 if arguments.quick else None])
    workloads = _workloads(arguments, [WORKLOADS[x] for x in ("minilm:1x128", "resnet50", "vit")])
    for races, heading, data in _races(workloads, engines, _rules(arguments)):
        compiles = tables.compile_table(races, engines, not arguments.quick)
        parts = [heading, tables.torch_table(races, engines), compiles, *data["failures"]]
        yield "\n\n".join(parts), data


def _precision(arguments: argparse.Namespace) -> Reports:
    """time engines that round, and show their errors as a share of the largest output"""
    engines = _engines(arguments, ("tenfuse:precision=bfloat16", "openvino:precision=default"))
    workloads = _workloads(arguments, _ONE_SIZE_OF_EACH)
    for races, heading, data in _races(workloads, engines, _rules(arguments)):
        table = tables.precision_table(races, engines)
        yield "\n\n".join([heading, table, *data["failures"]]), data


def _compile(arguments: argparse.Namespace) -> Reports:
    """time the way to a first result with empty caches, and no calls after it"""
    engines = _engines(arguments, ("tenfuse", "openvino"))
    workloads = _workloads(arguments, _ONE_SIZE_OF_EACH)
    for races, heading, data in _races(workloads, engines, Rules(rounds=0)):
        table = tables.compile_table(races, engines, cold=True)
        sizes = [onnx_path(each.source.name).stat().st_size for each in workloads[: len(races)]]
        peaks = tables.peak_table(races, engines, sizes)
        yield "\n\n".join([heading, table, peaks, *data["failures"]]), data


def _scaling(arguments: argparse.Namespace) -> Reports:
    """compare time and memory at a batch and at ten times that batch"""
    engines = _engines(arguments, ("tenfuse",))
    workloads = _workloads(arguments, [x for x in _ONE_SIZE_OF_EACH if "batch" in x.sizes])
    if fixed := [each.name for each in workloads if "batch" not in each.sizes]:
        _parser().error(f"{fixed[0]} has no free batch")
    rules = Rules(rounds=arguments.rounds or _QUICK_ROUNDS, cold=False)
    heading, setting = _setting(engines, rules)
    results = []
    for workload in workloads:
        results += [scaling.scale(workload, x, rules) for x in engines if x.can_run(workload)]
        failures = [each.failure for each in results if each.failure]
        data = {"scaling": [asdict(each) for each in results], "failures": failures}
        yield "\n\n".join([heading, scaling.scaling_table(results), *failures]), setting | data


def _fusion(arguments: argparse.Namespace) -> Reports:
    """compare the fusion policies"""
    engines = [Engine.parse(f"tenfuse:fusion={policy}") for policy in arguments.policies]
    workloads = _workloads(arguments, [*GROUPS["chains"], WORKLOADS["minilm:1x128"]])
    for races, heading, data in _races(workloads, engines, _rules(arguments)):
        yield f"{heading}\n\n{tables.fusion_table(races, engines)}", data


def _workspace(arguments: argparse.Namespace) -> Reports:
    """compare the memory modes with the lower bound"""
    workloads, plans = _workloads(arguments, memory.PLANNED), {}
    for source in dict.fromkeys(each.source for each in workloads):
        plans |= memory.workspaces([each for each in workloads if each.source == source])
        yield memory.workspace_table(plans), {"plans": plans}


def _growth(arguments: argparse.Namespace) -> Reports:
    """measure how much each engine grows its process"""
    workloads, figures = _workloads(arguments, [memory.LARGEST]), {}
    for workload, engine in product(workloads, _engines(arguments, _ONNX_ENGINES)):
        figures.setdefault(workload.name, {})[engine.label] = memory.growth(workload, engine)
        yield "\n\n".join(map(memory.growth_table, figures, figures.values())), {"growth": figures}


def _export(arguments: argparse.Namespace) -> Reports:
    """make the ONNX files and print their paths"""
    workloads = _workloads(arguments, list(WORKLOADS.values()))
    paths = {each.source.name: str(onnx_path(each.source.name)) for each in workloads}
    yield "\n".join(paths.values()), {"paths": paths}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    timed = _speed, _torch, _precision, _fusion
    for command in (*timed, _compile, _scaling, _workspace, _growth, _export):
        subparser = subparsers.add_parser(command.__name__.lstrip("_"), help=command.__doc__)
        subparser.set_defaults(command=command, engines=None)
        add = subparser.add_argument
        add("workloads", nargs="*", type=_select, help=", ".join([*GROUPS, *SOURCES]))
        add("--json", type=Path, metavar="FILE", help="also write every figure here")
        if command in (_speed, _precision, _compile, _scaling, _growth):
            add("-e", "--engines", nargs="+", type=Engine.parse, help=", ".join(PACKAGES))
        if command in (*timed, _scaling):
            rounds = _QUICK_ROUNDS if command is _scaling else Rules.rounds
            add("--rounds", type=_positive, help=f"bursts per engine (default: {rounds})")
        if command in timed:
            add("--quick", action="store_true", help="few rounds, existing caches, no Inductor")
        if command is _fusion:
            policies = ["none", "greedy", "search", "measure"]
            add("--policies", nargs="+", choices=FUSION_POLICIES, default=policies)
    return parser


def main() -> int:
    arguments = _parser().parse_args()
    progress = tables.Progress()
    for text, data in arguments.command(arguments):
        progress.show(text)
        if arguments.json:
            arguments.json.write_text(json.dumps(data, indent=2) + "\n")
    print(text)
    return 1 if data.get("failures") else 0


if __name__ == "__main__":
    raise SystemExit(main())
