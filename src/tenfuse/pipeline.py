"""The passes, in order.

With TENFUSE_VERIFY set, each pass's result is verified. With TENFUSE_DUMP set to a folder, each
is also written there.
"""

from __future__ import annotations

import gc
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from tenfuse.base.options import Options
from tenfuse.codegen.generate_c import Code, generate_c, make_artifact
from tenfuse.codegen.gpu.generate_gpu import generate_gpu
from tenfuse.expr.node import forget
from tenfuse.fusion.fuse_stages import Fusion, fuse_stages
from tenfuse.fusion.timing import DeviceTimer
from tenfuse.ir.flow import Flow, Linked
from tenfuse.ir.graph import Control, Graph
from tenfuse.ir.loops import Loops
from tenfuse.ir.signature import BrokenIR
from tenfuse.ir.stages import Stages
from tenfuse.lower.choose_layouts import choose_layouts
from tenfuse.lower.hoist_scales import hoist_scales
from tenfuse.lower.lower_graph import lower_graph
from tenfuse.lower.narrow_stages import narrow_stages
from tenfuse.lower.place_results import place_results
from tenfuse.lower.recompute_samples import recompute_samples
from tenfuse.lower.shorten_sorts import shorten_sorts
from tenfuse.lower.split_axes import split_axes
from tenfuse.lower.split_graph import split_graph
from tenfuse.lower.split_reductions import split_reductions
from tenfuse.lower.spread_groups import spread_groups
from tenfuse.lower.winograd import winograd
from tenfuse.memory.independent_rows import find_slicing
from tenfuse.memory.plan_memory import plan_memory
from tenfuse.optimize.fold_constants import fold_constants
from tenfuse.optimize.multiply_bytes import multiply_bytes
from tenfuse.optimize.simplify_graph import simplify_graph
from tenfuse.runtime.artifact import Artifact
from tenfuse.runtime.gpu.device import device_class
from tenfuse.runtime.gpu.executable import GpuExecutable
from tenfuse.schedule.gpu.derive_barriers import derive_barriers
from tenfuse.schedule.gpu.scheduler import MOST_BUFFERS, GpuScheduler, schedule_for_gpu
from tenfuse.schedule.schedule_groups import schedule_groups
from tenfuse.schedule.scheduler import Scheduler
from tenfuse.system.target import Gpu, Target, default_threads

IR = TypeVar("IR", Graph, Flow, Stages, Fusion, Loops)

_log = logging.getLogger("tenfuse")
_collector_paused = threading.Event()


@dataclass(frozen=True, eq=False)
class Compiled:
    """The artifact, and what a report needs to say how it came about.

    A model that branches, loops or computes sizes has a `flow`, and `parts` to say that of each.
    """

    artifact: Artifact
    program: Stages
    scheduler: Scheduler
    fusion: Fusion
    loops: Loops
    code: Code
    flow: Flow | None = None
    parts: tuple[Compiled, ...] = ()


def to_stages(graph: Graph, options: Options, target: Target | None = None) -> Stages:
    for_gpu = isinstance(target, Gpu)
    if target and target.byte_dot and not for_gpu:
        graph = run(multiply_bytes, graph, target.dot_operand)
    graph = run(fold_constants, graph)
    graph = run(simplify_graph, graph)
    program = run(lower_graph, graph)
    program = run(split_reductions, program)
    if options.fusion not in ("none", "greedy") and options.max_ops is None:
        program = run(recompute_samples, program)
        program = run(hoist_scales, program)
    program = run(split_axes, program, not for_gpu)  # `winograd` needs the windows whole
    program = run(choose_layouts, program)
    if not for_gpu:  # where its transforms would be launches of their own, for an unknown gain
        program = run(winograd, program)
        program = run(split_axes, program)
        program = run(spread_groups, program)
    program = run(place_results, program, options)
    return run(shorten_sorts, program)


def _resume_collector() -> None:
    if _collector_paused.is_set():
        gc.enable()
        _collector_paused.clear()


# The thread that paused it does not live on in a child.
os.register_at_fork(after_in_child=_resume_collector)


@contextmanager
def _short_lived_objects() -> Iterator[None]:
    """The passes make few cycles but very many objects, which each collection would go through.

    So the collector pauses, and at the end the caches let go of them.
    """
    was_on = gc.isenabled()
    if was_on:
        _collector_paused.set()
    gc.disable()
    try:
        yield
    finally:
        forget()
        if was_on:
            _resume_collector()


@_short_lived_objects()
def compile_graph(graph: Graph, target: Target, options: Options) -> Compiled:
    if any(isinstance(node.primitive, Control) for node in graph.nodes):
        return _compile_flow(run(split_graph, graph), target, options)
    program, scheduler, fusion, loops = _to_loops(graph, target, options)
    artifact, code = _build(loops, target)
    if options.memory == "pack" and not isinstance(target, Gpu):
        artifact = replace(artifact, slicing=find_slicing(program, target, scheduler.threads))
    return Compiled(artifact, program, scheduler, fusion, loops, code)


def _compile_flow(flow: Flow, target: Target, options: Options) -> Compiled:
    each = [_to_loops(part, target, options) for part in flow.parts]
    linked = Linked.of(flow, [loops for *_, loops in each])
    artifact, code = _build(linked, target)
    parts = tuple(
        Compiled(artifact, program, scheduler, fusion, loops, code)
        for (program, scheduler, fusion, _), loops in zip(each, linked.parts, strict=True)
    )
    return replace(parts[0], flow=flow, parts=parts)


def _to_loops(
    graph: Graph, target: Target, options: Options
) -> tuple[Stages, Scheduler, Fusion, Loops]:
    program = to_stages(graph, options, target)
    if isinstance(target, Gpu):
        return _to_gpu_loops(program, target, options)
    threads = options.threads or default_threads()
    scheduler = Scheduler(program, target, options, threads)
    fusion = run(fuse_stages, program, scheduler, options, DeviceTimer(scheduler))
    loops = run(schedule_groups, fusion.groups, scheduler)
    return program, scheduler, fusion, run(plan_memory, loops, options.memory, threads)


def _to_gpu_loops(
    program: Stages, gpu: Gpu, options: Options
) -> tuple[Stages, Scheduler, Fusion, Loops]:
    program = run(narrow_stages, program, MOST_BUFFERS - 1)
    scheduler = GpuScheduler(program, gpu, options)

    def schedule(groups: Sequence[frozenset[int]]) -> Loops:
        loops = run(schedule_for_gpu, groups, scheduler)
        loops = run(plan_memory, loops, options.memory, 1)
        return run(derive_barriers, loops)

    timer = DeviceTimer(
        scheduler, lambda groups, shared: GpuExecutable(_build(schedule(groups), gpu)[0], shared)
    )
    fusion = run(fuse_stages, program, scheduler, options, timer)
    return program, scheduler, fusion, schedule(fusion.groups)


def _build(loops: Loops | Linked, target: Target) -> tuple[Artifact, Code]:
    _log.info("building %d kernels", len(loops.kernels))
    if not isinstance(target, Gpu):
        code = generate_c(loops, target)
        return make_artifact(loops, code, target), code
    code, kernels = generate_gpu(loops, target)
    kernels = device_class(target.kind).built(kernels, target.architecture)
    return replace(make_artifact(loops, code, target), device=kernels), code


def run(step: Callable[..., IR], *arguments: Any) -> IR:
    _log.info(step.__name__.replace("_", " "))
    result = step(*arguments)
    if folder := os.environ.get("TENFUSE_DUMP"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, f"{step.__name__}.txt").write_text(f"{result}\n", encoding="utf-8")
    if os.environ.get("TENFUSE_VERIFY"):
        try:
            result.verify()
        except BrokenIR as finding:
            raise BrokenIR(f"after {step.__name__}: {finding}") from finding
    return result
