"""Make a kernel of each group, and a launch that binds it. Like groups share their kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from tenfuse import expr
from tenfuse.base.dtypes import Array
from tenfuse.expr.value import Apply
from tenfuse.ir.loops import Kernel, Launch, Loops
from tenfuse.ir.memory import Block
from tenfuse.ir.stages import Join, Map, Reduce, Stage, extent
from tenfuse.schedule.balance import Matrix, balance
from tenfuse.schedule.emit.kernel import Variant, emit_kernel
from tenfuse.schedule.plan_region import Choice, plan_region
from tenfuse.schedule.scheduler import Scheduler, Wiring
from tenfuse.schedule.weights import Packing

# With fewer than this on the lanes that a plan forces, another plan takes over.
_FEW = 4


# The kernels that carry out a group, in order, each with the weights that it wants packed.
Kernels = list[tuple[Kernel, list[Packing]]]


def schedule_groups(groups: Sequence[frozenset[int]], scheduler: Scheduler) -> Loops:
    return launch_groups(
        groups, scheduler, lambda name, wiring: [emit_kernel(name, _variants(wiring, scheduler))]
    )


def launch_groups(
    groups: Sequence[frozenset[int]], scheduler: Scheduler, emit: Callable[[str, Wiring], Kernels]
) -> Loops:
    program = scheduler.program
    kernels: dict[object, Kernels] = {}
    packed: dict[tuple[str, Packing], str] = {}
    weights: dict[str, Array] = {}
    launches = []

    @lru_cache(maxsize=1)
    def source(constant: str, balanced: Matrix | None) -> Array:
        flat = program.constants[constant]
        return balance(balanced.array(flat)) if balanced else flat

    for group in groups:
        if isinstance(program.stages[min(group)].kind, Join):
            continue
        wiring = scheduler.wire(group)
        if wiring.key not in kernels:
            name = f"k{len(kernels)}_{_title([outline.stage for outline in wiring.outlines])}"
            kernels[wiring.key] = emit(name, wiring)
        for kernel, packings in kernels[wiring.key]:
            plain = kernel.parameters[: len(kernel.parameters) - len(packings)]
            buffers = [wiring.buffers[int(parameter.name[1:])] for parameter in plain]
            weights |= {
                name: program.constants[name] for name in buffers if name in program.constants
            }
            for packing in packings:
                weight = wiring.outlines[packing.stage].weight
                assert weight
                constant, key = weight.load.buffer, replace(packing, stage=0, axes=())
                buffers.append(
                    packed.setdefault((constant, key), f"{constant}_packed{len(packed)}")
                )
                if buffers[-1] not in weights:
                    weights[buffers[-1]] = packing.pack(source(constant, packing.balanced))
            faults = tuple(fault for outline in wiring.outlines for fault in outline.faults)
            launches.append(Launch(kernel, tuple(buffers), tuple(sorted(group)), faults))
    used = dict.fromkeys(name for launch in launches for name in launch.buffers)
    blocks = tuple(Block(name, program.bytes[name]) for name in used if name in program.position)
    return Loops(program.signature, tuple(launches), weights, blocks)


def _variants(wiring: Wiring, scheduler: Scheduler) -> list[Variant]:
    plan = scheduler.choice(wiring).plan
    if plan.forced is None or (length := extent(plan.forced)).value is not None:
        return [Variant(plan)]
    sizes = scheduler.program.signature.typical | dict.fromkeys(length.variables, 1)
    other = plan_region(plan.region, sizes, scheduler.setting)
    # Where the sizes that are reduced over shrink along with the lanes, little time is at stake.
    lengths = [extent(axis) for task in plan.region.tasks for axis in task.inner]
    independent = any(not x.variables <= length.variables for x in lengths)
    if not independent or not isinstance(other, Choice) or other.plan.forced:
        return [Variant(plan)]
    return [Variant(other.plan, expr.less(length, _FEW)), Variant(plan)]


def _title(stages: Sequence[Stage]) -> str:
    """A few of our own words for what the kernel does."""
    words = []
    for stage in stages:
        if isinstance(stage.kind, Reduce):
            words.append("contract" if stage.factors else f"reduce_{stage.kind.combiner.value}")
        elif not stage.fusible or not isinstance(stage.body, Apply):
            words.append(type(stage.kind).__name__.lower())
        else:
            words.append(stage.body.op.value if isinstance(stage.kind, Map) else "scan")
    return "_".join(list(dict.fromkeys(words))[:5])
