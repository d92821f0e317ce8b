"""Put a GPU kernel together: find the work-group's tile, then run its nests.

    Plan   ->   row = tile;  phase { maximum };  phase { sum of exp };  phase { divide }

Each nest is a phase that names the scratch which it defines, for the memory planner.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.backends.gpu.emit.blocks import BlockLoops
from tenfuse.backends.gpu.emit.frame import Frame
from tenfuse.backends.gpu.emit.teams import TeamLoops
from tenfuse.backends.gpu.plan import Blocks, Plan
from tenfuse.expr import ONE, ZERO, Index, Var, as_index, ceil_divide, product
from tenfuse.ir.loops import Body, Define, Kernel, Parameter, Phase, WorkGroup
from tenfuse.ir.memory import Block
from tenfuse.ir.stages import extent, unflatten
from tenfuse.kernel.nests import Nest
from tenfuse.kernel.parameters import overwritten, parameters
from tenfuse.kernel.weights import Packing


def emit_kernel(name: str, plan: Plan, group: WorkGroup) -> tuple[Kernel, list[Packing]]:
    """The kernel's parameters are the region's, in order, and then the weights to pack."""
    draft, frame = plan.draft, Frame(plan, group.thread)
    counts = {axis: ceil_divide(extent(axis), cut) for axis, cut in plan.cuts.items()}
    shape = tuple(counts[axis] for axis in draft.region.shared)
    tile, body = Var("tile", product(shape)), Body()
    for axis, number in zip(draft.region.shared, unflatten(tile.index, shape), strict=True):
        piece = Var(f"{axis}_piece", counts[axis])
        frame.starts[axis] = ZERO if counts[axis] is ONE else piece.index * plan.cuts[axis]
        body += () if counts[axis] is ONE else (Define(piece, number),)
    body += _phases(frame, draft.before)
    if streamed := draft.streamed:

        def block(number: Index) -> Body:
            frame.starts[streamed] = number * plan.cuts[streamed]
            return _phases(frame, draft.loop)

        body += frame.loop("block", counts[streamed], block)
    body += _phases(frame, draft.after)
    weights = (Parameter(name, packing.dtype, False) for packing, name in frame.packings.items())
    plain = parameters(draft)
    # A device's compiler takes pointers of two types never to meet.
    types = {parameter.name: parameter.dtype for parameter in plain}
    kernel = Kernel(
        name,
        (*plain, *weights),
        tuple(Block(name, as_index(size)) for name, size in plan.scratch(frame.length).items()),
        (),
        tile,
        body,
        tuple(sorted((new, old) for new, old in overwritten(draft) if types[new] is types[old])),
        notes=_notes(plan),
        group=group,
    )
    return kernel, list(frame.packings)


def _phases(frame: Frame, nests: Sequence[Nest]) -> Body:
    phases = []
    for nest in nests:
        sharing, step = frame.plan.sharing[nest], frame.plan.step(nest)
        if isinstance(sharing, Blocks):
            body = BlockLoops(frame, nest, sharing).emit()
        else:
            body = TeamLoops(frame, nest, sharing).emit()
        comment = ", ".join(task.name for task in nest.tasks)
        phases.append(Phase(comment, body, tuple(sorted(step.defines)), step.overwrites))
    return tuple(phases)


def _notes(plan: Plan) -> tuple[str, ...]:
    draft = plan.draft
    tile = " x ".join(str(plan.cuts[axis]) for axis in draft.region.shared)
    notes = [f"{plan.threads} threads on {f'tiles of {tile}' if tile else 'one tile'}"]
    products = {x.shape for x in plan.sharing.values() if isinstance(x, Blocks)}
    notes += [f"{rows} x {columns} in registers" for rows, columns in sorted(products)]
    if draft.streamed:
        notes.append(f"splits rows into blocks of {plan.cuts[draft.streamed]}")
    if draft.recomputes:
        notes.append("reads rows again from global memory")
    return tuple(notes)
