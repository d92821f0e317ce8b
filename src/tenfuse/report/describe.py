"""Put all that a report needs into plain data, which JSON can hold and which suits every shape.

A size is the number of a row in "formulas". `figures_at` is the reader.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from tenfuse import expr
from tenfuse.fusion.boundaries import boundaries
from tenfuse.ir import flow as f
from tenfuse.ir.loops import THREADS, Loops
from tenfuse.ir.memory import Block, MemoryPlan
from tenfuse.ir.signature import Signature, Source
from tenfuse.ir.stages import Stage, extent
from tenfuse.memory.steps import launch_steps
from tenfuse.report.compiled import Compiled, Part
from tenfuse.report.figures import Boundary
from tenfuse.report.formulas import Formulas, Row
from tenfuse.report.work import flops, traffic_bytes


def describe(compiled: Compiled) -> dict[str, Any]:
    flow = _Flow(compiled)
    main, parts = flow.routine(compiled.linked.flow.main), []
    for part, loops in zip(compiled.parts, compiled.linked.parts, strict=True):
        inputs = {x.name: list(map(flow.formulas.add, x.shape)) for x in loops.signature.inputs}
        target = compiled.artifact.device.kind if compiled.artifact.device else "cpu"
        parts.append(_part(replace(part, loops=loops)) | {"inputs": inputs, "target": target})
    return {
        "formulas": flow.formulas.rows,
        "main": main,
        "parts": parts,
        "code": dict(compiled.code.kernels),
        "planned_at_run_time": flow.first_late_part,
        "computed_sizes": {
            x.label: x.most for x in flow.computed.values() if x.var in flow.planned
        },
    }


class _Flow:
    """Goes through the routines in the order of their launches."""

    def __init__(self, compiled: Compiled) -> None:
        self.parts, self.signature = compiled.linked.parts, compiled.linked.signature
        self.computed = {x.var: x for x in self.signature.symbols if x.computed}
        largest = {var: ["sum", [x.most or 0]] for var, x in self.computed.items()}
        self.formulas = Formulas(_leaves(self.signature) | largest)
        self.planned: set[expr.Var] = set()  # the computed sizes that a plan so far depends on
        self.first_late_part: int | None = None
        self._launches = 0

    def routine(self, routine: f.Routine) -> list[dict[str, Any]]:
        """A value that outlives its segment has no "last" launch, and ends with the routine."""
        items: list[dict[str, Any]] = []
        for segment in routine:
            self._note(segment.blocks)
            items += [values := dict[str, Any]()] if segment.plan else []
            starts = [self._launches]
            for step in segment.steps:
                items += [] if isinstance(step, f.Read) else [self._step(step)]
                starts.append(self._launches)
            if segment.plan:
                values |= self._values(segment, segment.plan, starts)
        return items

    def _values(self, segment: f.Segment, plan: MemoryPlan, starts: list[int]) -> dict[str, Any]:
        blocks = []
        for block in segment.blocks:
            first, *_, last = [n for n, uses in enumerate(segment.uses) if block.name in uses] * 2
            end = {"last": starts[last + 1] - 1} if last < len(segment.steps) else {}
            blocks.append({"size": self.formulas.add(block.size), "first": starts[first], **end})
        arrangements = _arrangements(plan, segment.blocks, self.formulas)
        height = self.formulas.height(arrangements)
        return {"slot": [height], "blocks": blocks, "arrangements": arrangements}

    def _step(self, step: f.Run | f.Choose | f.Repeat) -> dict[str, Any]:
        if isinstance(step, f.Run):
            self._note(self.parts[step.part].blocks)
            self._launches += len(self.parts[step.part].launches)
            if self.planned and self.first_late_part is None:
                self.first_late_part = step.part
            return {"part": step.part}
        routines, repeats = list(map(self.routine, f.routines(step))), isinstance(step, f.Repeat)
        if isinstance(step, f.Repeat) and step.copy:
            routines.append([self._step(step.copy)])
        source = step.source is not None and self.signature.sources[step.source]
        owner = f"{source.kind} {source.name!r}" if source else "the program"
        return {
            "routines": routines,
            "stays": bool(f.defined(step)),
            "stacked": repeats and bool(f.defined(step)),
            "what": f"are {'the loop' if repeats else 'the two arms'} of {owner}",
        }

    def _note(self, blocks: Sequence[Block]) -> None:
        self.planned.update(
            x for block in blocks for x in block.size.variables if x in self.computed
        )


def _part(part: Part) -> dict[str, Any]:
    program, loops = part.program, part.loops
    formulas = Formulas(_leaves(program.signature))
    groups = [[program.stages[n] for n in sorted(launch.stages)] for launch in loops.launches]
    computing = {stage.source for stage in program.stages}
    tiles = {
        kernel: formulas.add_defined(extent(kernel.tile), ((x.var, x.index) for x in kernel.setup))
        for kernel in loops.kernels
    }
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
                "tiles": tiles[launch.kernel],
                "traffic_bytes": formulas.add(traffic),
                "flops": formulas.add(expr.total(map(flops, stages))),
            }
        )
    memory = _memory(loops, _block_labels(part), formulas)
    return {
        "formulas": formulas.rows,
        "launches": launches,
        "boundaries": [asdict(boundary) for boundary in _boundaries(part)],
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


def _block_labels(part: Part) -> dict[str, str]:
    program = part.program
    labels = {
        program.home(stage).buffer: _operator(program.signature, stage) for stage in program.stages
    }
    for launch in part.loops.launches:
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
        "arrangements": _arrangements(loops.plan, loops.blocks, formulas),
    }


def _arrangements(plan: MemoryPlan, blocks: Sequence[Block], formulas: Formulas) -> list[Any]:
    number = {block.name: position for position, block in enumerate(blocks)}
    return [
        [
            {
                "members": [number[name] for name in slot.members],
                "size": formulas.add(slot.size),
                "below": list(slot.below),
            }
            for slot in slots
        ]
        for slots in plan.arrangements
    ]


def _boundaries(part: Part) -> list[Boundary]:
    """Fusion numbers groups, but launches may be in another order, and a concat has none."""
    program, scheduler, groups = part.program, part.scheduler, part.fusion.groups
    launch_of = {
        stage: position
        for position, launch in enumerate(part.loops.launches)
        for stage in launch.stages
    }

    def writers(stage: int) -> Iterator[int]:
        if stage in launch_of:
            yield stage
        else:
            for piece in program.stages[stage].reads:
                yield from writers(program.position[piece]) if piece in program.position else ()

    found: dict[tuple[int, int], Boundary] = {}
    for between in boundaries(program, scheduler, scheduler.options, part.fusion):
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
