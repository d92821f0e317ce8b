"""Make a kernel of each group, and a launch that binds it. Like groups share their kernel.

{t0, t1}, {t2, t3}, alike   ->   kernel k0;  launch k0(in0, t1, w0);  launch k0(t1, out0, w1)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.expr.value import Apply
from tenfuse.ir.loops import Kernel, Launch, Loops
from tenfuse.ir.memory import Block
from tenfuse.ir.stages import Join, Map, Reduce, Stage
from tenfuse.kernel.scheduler import Kernels, Scheduler
from tenfuse.kernel.weights import Packing
from tenfuse.runtime.weights import WeightStore
from tenfuse.system.files import release_pages


def schedule_groups(
    groups: Sequence[frozenset[int]], scheduler: Scheduler, finish: Callable[[Kernel], Kernel]
) -> Loops:
    """Each kernel goes through `finish` as soon as it is made."""
    program = scheduler.program
    kernels: dict[object, Kernels] = {}
    packed: dict[tuple[str, Packing], str] = {}
    weights: dict[str, Array] = {}
    launches, store = [], WeightStore(program.constant_bytes)

    for group in groups:
        if isinstance(program.stages[min(group)].kind, Join):
            continue
        wiring = scheduler.wire(group)
        if wiring.key not in kernels:
            name = f"k{len(kernels)}_{_title([outline.stage for outline in wiring.outlines])}"
            kernels[wiring.key] = [(finish(x), own) for x, own in scheduler.kernels(name, wiring)]
        for kernel, packings in kernels[wiring.key]:
            plain = kernel.parameters[: len(kernel.parameters) - len(packings)]
            buffers = [wiring.buffers[int(parameter.name[1:])] for parameter in plain]
            weights |= {
                name: np.asarray(program.constants[name])
                for name in buffers
                if name in program.constants
            }
            for packing in packings:
                weight = wiring.outlines[packing.stage].weight
                assert weight
                constant, key = weight.load.buffer, replace(packing, stage=0, axes=())
                buffers.append(
                    packed.setdefault((constant, key), f"{constant}_packed{len(packed)}")
                )
                if buffers[-1] not in weights:
                    weights[buffers[-1]] = _packed(
                        np.asarray(program.constants[constant]), packing, store
                    )
            faults = tuple(fault for outline in wiring.outlines for fault in outline.faults)
            launches.append(Launch(kernel, tuple(buffers), tuple(sorted(group)), faults))
    used = dict.fromkeys(name for launch in launches for name in launch.buffers)
    blocks = tuple(Block(name, program.bytes[name]) for name in used if name in program.position)
    # A quantized matrix has a name as a table, and others as a factor.
    first = {id(array): name for name, array in weights.items()}
    launches = [
        replace(x, buffers=tuple(first[id(weights[y])] if y in weights else y for y in x.buffers))
        for x in launches
    ]
    return Loops(
        program.signature, tuple(launches), {x: weights[x] for x in first.values()}, blocks
    )


def _packed(constant: Array, packing: Packing, store: WeightStore) -> Array:
    """A new array, unless packing changes nothing. So equal weights keep their own names."""
    packed = packing.pack(constant)
    release_pages(constant)
    return packed if packed is constant else store.keep(packed).view(packed.dtype)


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
