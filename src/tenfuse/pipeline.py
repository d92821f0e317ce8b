"""The passes, in order.

With TENFUSE_VERIFY set, each pass's result is verified. With TENFUSE_DUMP set to a folder, each
is also written there.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from tenfuse.backends import backend_for
from tenfuse.backends.backend import Backend, Writer
from tenfuse.base.options import Options
from tenfuse.expr.node import collect, short_lived_objects
from tenfuse.fusion.fuse_stages import fuse_stages
from tenfuse.fusion.timing import DeviceTimer
from tenfuse.ir.flow import Linked
from tenfuse.ir.graph import Graph
from tenfuse.ir.loops import Kernel, Loops
from tenfuse.ir.passes import run, run_all
from tenfuse.ir.stages import Stages
from tenfuse.kernel.schedule_groups import schedule_groups
from tenfuse.kernel.scheduler import Scheduler
from tenfuse.lower.choose_layouts import choose_layouts
from tenfuse.lower.hoist_scales import hoist_scales
from tenfuse.lower.join_products import join_products
from tenfuse.lower.lower_graph import lower_graph
from tenfuse.lower.place_results import place_results
from tenfuse.lower.recompute_samples import recompute_samples
from tenfuse.lower.shorten_sorts import shorten_sorts
from tenfuse.lower.split_axes import split_axes
from tenfuse.lower.split_graph import split_graph
from tenfuse.lower.split_reductions import split_reductions
from tenfuse.lower.unpack_weights import unpack_weights
from tenfuse.memory.plan_memory import plan_flow, plan_memory, sample_sizes
from tenfuse.memory.plan_scratch import plan_scratch
from tenfuse.optimize.fold_constants import fold_constants
from tenfuse.optimize.simplify_graph import simplify_graph
from tenfuse.optimize.state.keep_state import keep_state
from tenfuse.report.compiled import Compiled, Part
from tenfuse.report.describe import describe
from tenfuse.system.progress import announce
from tenfuse.system.target import Target, foreign_machine
from tenfuse.system.toolchain import Compilation


@short_lived_objects()
def compile_graph(
    graph: Graph, target: Target, options: Options, state: Mapping[str, str] | None = None
) -> Compiled:
    """`state` has, for an input's name, that of the output that replaces it."""
    backend = backend_for(target, options)
    if state:
        graph = run(keep_state, graph, state)
    flow = run(split_graph, graph)
    # For another family of processors only a saved file needs the library, and not an export.
    is_native = not foreign_machine(target.host.flags)
    with Compilation(target.host.flags) as compilation:
        writer = backend.writer(compilation.start if is_native else lambda _: None)
        early = None if flow.has_loops else writer
        parts = [
            compile_part(part, backend, early, f"p{number}_" * (len(flow.parts) > 1))
            for number, part in enumerate(flow.parts)
        ]
        flow = run(plan_flow, flow, options.memory)
        linked = Linked(flow, tuple(part.loops for part in parts))
        if flow.has_loops:
            for step in backend.flow_passes:
                linked = run(step, linked, [part.program for part in parts])
        announce("build code")
        artifact, code = writer.finish(linked)
        # The rest of Python's work is done while the C compiler runs.
        if flow.is_straight and not state:
            artifact = replace(artifact, slicing=backend.slicing(parts[0].program))
        compiled = Compiled(artifact, code, linked, tuple(parts))
        description = describe(compiled)
        collect()
        if is_native:
            artifact = replace(artifact, library=compilation.library(code.files))
    return replace(compiled, artifact=artifact, description=description)


def compile_part(
    graph: Graph, backend: Backend, writer: Writer | None = None, prefix: str = ""
) -> Part:
    """`prefix` keeps the names of its kernels apart from those of other parts."""
    program = to_stages(graph, backend)
    scheduler = backend.scheduler(program)
    timer = DeviceTimer(backend, scheduler, partial(to_loops, scheduler, backend))
    fusion = run(fuse_stages, program, scheduler, backend.options, timer)
    return Part(
        program, scheduler, fusion, to_loops(scheduler, backend, fusion.groups, writer, prefix)
    )


def to_stages(graph: Graph, backend: Backend) -> Stages:
    options = backend.options
    graph = run_all(backend.graph_passes, graph)
    graph = run(fold_constants, graph)
    graph = run(simplify_graph, graph)
    program = run(lower_graph, graph)
    program = run(split_reductions, program)
    if options.fusion not in ("none", "greedy") and options.max_ops is None:
        program = run(recompute_samples, program)
        program = run(hoist_scales, program)
        program = run(join_products, program)
    program = run(split_axes, program, bool(backend.window_passes))
    program = run(choose_layouts, program)
    if backend.window_passes:
        program = run(split_axes, run_all(backend.window_passes, program))
    program = run_all(backend.axis_passes, program)
    program = run(unpack_weights, program, backend.multiplies_quantized)
    program = run(place_results, program, options)
    program = run(shorten_sorts, program)
    return run_all(backend.stage_passes, program)


def to_loops(
    scheduler: Scheduler,
    backend: Backend,
    groups: Sequence[frozenset[int]],
    writer: Writer | None = None,
    prefix: str = "",
) -> Loops:
    typical, mode = scheduler.program.signature.typical, backend.options.memory
    sizes = sample_sizes(typical, scheduler.threads)[0]

    def finish(kernel: Kernel) -> Kernel:
        kernel = plan_scratch(replace(kernel, name=prefix + kernel.name), mode, sizes)
        if writer:
            writer.add(kernel, list(typical))
        return kernel

    loops = run(schedule_groups, groups, scheduler, finish)
    loops = run(plan_memory, loops, mode, scheduler.threads)
    return run_all(backend.loop_passes, loops)
