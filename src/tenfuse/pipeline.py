"""The passes, in order.

With TENFUSE_VERIFY set, each pass's result is verified. With TENFUSE_DUMP set to a folder, each
is also written there.
"""

from __future__ import annotations

import gc
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from tenfuse.artifact import Artifact
from tenfuse.codegen.generate_c import Code, generate_c, make_artifact
from tenfuse.codegen.gpu.generate_gpu import generate_gpu
from tenfuse.expr.node import forget
from tenfuse.fusion.fuse_stages import Fusion, fuse_stages
from tenfuse.ir.graph import Graph
from tenfuse.ir.loops import Loops
from tenfuse.ir.signature import BrokenIR
from tenfuse.ir.stages import Stages
from tenfuse.lower.choose_layouts import choose_layouts
from tenfuse.lower.hoist_scales import hoist_scales
from tenfuse.lower.lower_graph import lower_graph
from tenfuse.lower.narrow_stages import narrow_stages
from tenfuse.lower.place_results import place_results
from tenfuse.lower.recompute_samples import recompute_samples
from tenfuse.lower.split_axes import split_axes
from tenfuse.lower.split_reductions import split_reductions
from tenfuse.lower.winograd import winograd
from tenfuse.memory.independent_rows import find_slicing
from tenfuse.memory.plan_memory import plan_memory
from tenfuse.optimize.fold_constants import fold_constants
from tenfuse.optimize.simplify_graph import simplify_graph
from tenfuse.options import Options
from tenfuse.runtime.gpu.device import device_class
from tenfuse.runtime.gpu.executable import GpuExecutable
from tenfuse.schedule.gpu.derive_barriers import derive_barriers
from tenfuse.schedule.gpu.scheduler import MOST_BUFFERS, GpuScheduler, schedule_for_gpu
from tenfuse.schedule.schedule_groups import schedule_groups
from tenfuse.schedule.scheduler import Scheduler
from tenfuse.target import Gpu, Target, default_threads
from tenfuse.timing import DeviceTimer

IR = TypeVar("IR", Graph, Stages, Fusion, Loops)

_log = logging.getLogger("tenfuse")


@dataclass(frozen=True, eq=False)
class Compiled:
    """The artifact, and what a report needs to say how it came about."""

    artifact: Artifact
    program: Stages
    scheduler: Scheduler
    fusion: Fusion
    loops: Loops
    code: Code


def to_stages(graph: Graph, options: Options, for_gpu: bool = False) -> Stages:
    graph = run(fold_constants, graph)
    graph = run(simplify_graph, graph)
    program = run(lower_graph, graph)
    program = run(split_reductions, program)
    if options.fusion not in ("none", "greedy") and options.max_ops is None:
        program = run(recompute_samples, program)
        program = run(hoist_scales, program)
    program = run(split_axes, program)
    program = run(choose_layouts, program)
    if not for_gpu:  # where its transforms would be launches of their own, for an unknown gain
        program = run(winograd, program)
        program = run(split_axes, program)
    return run(place_results, program, options)


@contextmanager
def _short_lived_objects() -> Iterator[None]:
    """The passes make few cycles but very many objects, which each collection would go through.

    So the collector pauses, and at the end the caches let go of them.
    """
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        forget()
        if was_on:
            gc.enable()


@_short_lived_objects()
def compile_graph(graph: Graph, target: Target, options: Options) -> Compiled:
    threads = options.threads or default_threads()
    program = to_stages(graph, options, isinstance(target, Gpu))
    if isinstance(target, Gpu):
        return _compile_for_gpu(program, target, options)
    scheduler = Scheduler(program, target, options, threads)
    fusion = run(fuse_stages, program, scheduler, options, DeviceTimer(scheduler))
    loops = run(schedule_groups, fusion.groups, scheduler)
    loops = run(plan_memory, loops, options.memory, threads)
    code = generate_c(loops, target)
    _log.info("building %d kernels", len(loops.kernels))
    slicing = find_slicing(program, target, threads) if options.memory == "pack" else None
    artifact = replace(make_artifact(loops, code, target), slicing=slicing)
    return Compiled(artifact, program, scheduler, fusion, loops, code)


def _compile_for_gpu(program: Stages, gpu: Gpu, options: Options) -> Compiled:
    program = run(narrow_stages, program, MOST_BUFFERS - 1)
    scheduler = GpuScheduler(program, gpu, options)

    def build(groups: Sequence[frozenset[int]]) -> tuple[Artifact, Loops, Code]:
        loops = run(schedule_for_gpu, groups, scheduler)
        loops = run(plan_memory, loops, options.memory, 1)
        loops = run(derive_barriers, loops)
        code, kernels = generate_gpu(loops, gpu)
        _log.info("building %d kernels", len(loops.kernels))
        kernels = device_class(gpu.kind).built(kernels, gpu.architecture)
        return replace(make_artifact(loops, code, gpu), device=kernels), loops, code

    timer = DeviceTimer(scheduler, lambda groups, shared: GpuExecutable(build(groups)[0], shared))
    fusion = run(fuse_stages, program, scheduler, options, timer)
    artifact, loops, code = build(fusion.groups)
    return Compiled(artifact, program, scheduler, fusion, loops, code)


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
