"""Put all that a report needs into plain data, which JSON can hold and which suits every shape.

A size is the number of a row in "formulas". `figures_at` is the reader.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from tenfuse import expr
from tenfuse.fusion.boundaries import boundaries
from tenfuse.ir.loops import THREADS, Loops
from tenfuse.ir.signature import Signature, Source
from tenfuse.ir.stages import Stage
from tenfuse.memory.steps import launch_steps
from tenfuse.report.describe_flow import describe_flow
from tenfuse.report.figures import Boundary
from tenfuse.report.formulas import Formulas, Row
from tenfuse.report.work import flops, traffic_bytes

if TYPE_CHECKING:
    from tenfuse.pipeline import Compiled


_known: WeakKeyDictionary[Compiled, dict[str, Any]] = WeakKeyDictionary()


def describe(compiled: Compiled) -> dict[str, Any]:
    if compiled not in _known:
        _known[compiled] = _describe(compiled)
    return _known[compiled]


def _describe(compiled: Compiled) -> dict[str, Any]:
    if compiled.flow:
        return describe_flow(compiled, _leaves(compiled.flow.signature), _describe)
    program, loops = compiled.program, compiled.loops
    formulas = Formulas(_leaves(program.signature))
    groups = [[program.stages[n] for n in sorted(launch.stages)] for launch in loops.launches]
    computing = {stage.source for stage in program.stages}
    launches = []
    for launch, stages, traffic in zip(
        loops.launches, groups, traffic_bytes(program, groups), strict=True
    ):
        sources = _sources(program.signature, stages, computing)
        launches.append(
            {
                "name": launch.kernel.name,
                "ops": [source.name for source in sources],
                "op_kinds": [source.kind for source in sources],
                "notes": list(launch.kernel.notes),
                "scratch_bytes": formulas.add(launch.kernel.scratch_bytes),
                "traffic_bytes": formulas.add(traffic),
                "flops": formulas.add(expr.total(map(flops, stages))),
            }
        )
    memory = _memory(loops, _block_labels(compiled), formulas)
    return {
        "target": compiled.artifact.device.kind if compiled.artifact.device else "cpu",
        "formulas": formulas.rows,
        "launches": launches,
        "boundaries": [asdict(boundary) for boundary in _boundaries(compiled)],
        "code": dict(compiled.code.kernels),
        **memory,
    }


def _leaves(signature: Signature) -> dict[expr.Var, Row]:
    leaves: dict[expr.Var, Row] = {var: ["threads"] for var in THREADS.variables}
    for port in signature.inputs:
        for axis, dim in enumerate(port.shape):
            if dim.variable is not None:
                leaves.setdefault(dim.variable, ["dim", port.name, axis])
    return leaves


def _sources(
    signature: Signature, stages: Sequence[Stage], computing: set[int | None]
) -> list[Source]:
    """An operator that computes is listed only where it does, since others share its views."""
    numbers = {stage.source for stage in stages if stage.source is not None}
    numbers.update(*(stage.views - computing for stage in stages))
    return [signature.sources[number] for number in sorted(numbers)]


def _operator(signature: Signature, stage: Stage) -> str:
    """A stage that the compiler added goes by the last view that it carries out, if any."""
    number = max(stage.views, default=None) if stage.source is None else stage.source
    return "a copy" if number is None else signature.sources[number].name


def _block_labels(compiled: Compiled) -> dict[str, str]:
    program = compiled.program
    labels = {
        program.home(stage).buffer: _operator(program.signature, stage) for stage in program.stages
    }
    for launch in compiled.loops.launches:
        if launch.scratch:
            labels[launch.scratch] = f"scratch of {launch.kernel.name}"
    return labels


def _memory(loops: Loops, labels: dict[str, str], formulas: Formulas) -> dict[str, Any]:
    """Blocks go by position. "overwrites" pairs a result with the dying operand it may replace."""
    assert loops.plan is not None
    number = {block.name: position for position, block in enumerate(loops.blocks)}
    steps = list(enumerate(launch_steps(loops.launches, frozenset(number))))
    first = {name: time for time, step in reversed(steps) for name in step.uses}
    last = {name: time for time, step in steps for name in step.uses}
    overwrites: dict[int, int] = {}
    for time, step in steps:
        for new, old in step.overwrites:
            if (
                first[old] < first[new] == time == last[old]
                and number[old] not in overwrites.values()
            ):
                overwrites.setdefault(number[new], number[old])
    scratch = {launch.scratch for launch in loops.launches}
    return {
        "blocks": [
            {
                "name": labels.get(block.name, block.name),
                "size": formulas.add(block.size),
                "first": first[block.name],
                "last": last[block.name],
                "scratch": block.name in scratch,
            }
            for block in loops.blocks
        ],
        "overwrites": [list(pair) for pair in overwrites.items()],
        "arrangements": [
            [
                {
                    "members": [number[name] for name in slot.members],
                    "size": formulas.add(slot.size),
                    "below": list(slot.below),
                }
                for slot in slots
            ]
            for slots in loops.plan.arrangements
        ],
    }


def _boundaries(compiled: Compiled) -> list[Boundary]:
    """Fusion numbers groups, but launches may be in another order, and a concat has none."""
    program, scheduler, groups = compiled.program, compiled.scheduler, compiled.fusion.groups
    launch_of = {
        stage: position
        for position, launch in enumerate(compiled.loops.launches)
        for stage in launch.stages
    }

    def writers(stage: int) -> Iterator[int]:
        if stage in launch_of:
            yield stage
        else:
            for part in program.stages[stage].reads:
                yield from writers(program.position[part]) if part in program.position else ()

    found: dict[tuple[int, int], Boundary] = {}
    for between in boundaries(program, scheduler, scheduler.options, compiled.fusion):
        crossings = (
            (writer, reader)
            for stage in sorted(groups[between.producer])
            for reader in program.readers[program.stages[stage].name]
            if reader in groups[between.consumer] and reader in launch_of
            for writer in writers(stage)
        )
        for writer, reader in crossings:
            pair = launch_of[writer], launch_of[reader]
            names = (_operator(program.signature, program.stages[n]) for n in (writer, reader))
            found.setdefault(pair, Boundary(*pair, next(names), next(names), str(between.reason)))
    return [found[pair] for pair in sorted(found, key=lambda pair: pair[::-1])]
