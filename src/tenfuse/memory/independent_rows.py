"""Find a batch whose rows never meet, so that a call can take a few of them at a time.

    y[b, j] = sum over k of x[b, k] * w[k, j]   ->   any rows of x give the same rows of y

The batch is the first axis of every output, and of each input that has it. Each stage either knows
nothing of it, or has it as one axis and passes that on unchanged to all that it reads of the batch.
"""

from __future__ import annotations

from tenfuse.expr import Index, Shape, Var, product, walk
from tenfuse.expr.value import FromIndex, InRange, Lookup
from tenfuse.ir.stages import (
    Join,
    Map,
    Reduce,
    Scan,
    Scatter,
    Sort,
    Stage,
    Stages,
    extent,
    input_buffer,
    output_buffer,
)
from tenfuse.runtime.artifact import Slicing
from tenfuse.system.target import MIB, Cpu


def find_slicing(program: Stages, target: Cpu, threads: int) -> Slicing | None:
    signature = program.signature
    batch = next((port.shape[0].variable for port in signature.outputs if port.shape), None)
    if batch is None or not all(_leads(batch, port.shape) for port in signature.outputs):
        return None
    inputs = [
        n for n, x in enumerate(signature.inputs) if any(batch in dim.variables for dim in x.shape)
    ]
    if not inputs or not all(_leads(batch, signature.inputs[n].shape) for n in inputs):
        return None
    rows = {input_buffer(n): product(signature.inputs[n].shape[1:]) for n in inputs}
    rows |= {output_buffer(n): product(x.shape[1:]) for n, x in enumerate(signature.outputs)}
    positions: dict[str, int] = {}
    if not all(_keeps_apart(stage, program, batch, rows, positions) for stage in program.stages):
        return None
    # Each slice reads all the weights again, and must have work for every thread.
    weights = sum(array.nbytes for array in program.constants.values())
    return Slicing(tuple(inputs), max(target.l3_bytes // 4, weights // 8, threads * 4 * MIB))


def _leads(batch: Var, shape: Shape) -> bool:
    return shape[:1] == (batch.index,) and batch not in product(shape[1:]).variables


def _keeps_apart(
    stage: Stage, program: Stages, batch: Var, rows: dict[str, Index], positions: dict[str, int]
) -> bool:
    """Notes in `positions` which of the stage's axes is the batch, if any."""
    own = [x for x in (*stage.axes, *stage.inner_axes) if batch in extent(x).variables]
    batched = [x for x in stage.loads if x.buffer in rows or x.buffer in positions]
    home = program.home(stage)
    if not own:
        used = stage.body.variables
        if isinstance(stage.kind, Scatter):
            used |= stage.kind.place.variables | stage.kind.update.variables
        return not batched and home.buffer not in rows and batch not in used
    axis, kind = own[0], stage.kind
    along = (
        kind.axis if isinstance(kind, Scan) else stage.axes[-1] if isinstance(kind, Sort) else None
    )
    if len(own) > 1 or axis not in stage.axes or extent(axis) is not batch.index or axis is along:
        return False
    if not isinstance(kind, Map | Reduce | Scan | Sort | Join):
        return False
    positions[stage.name] = stage.axes.index(axis)
    # What must not depend on the row or on the number of rows.
    others = [x.index for x in walk(stage.body) if isinstance(x, FromIndex)]
    others += [x.extent for x in walk(stage.body) if isinstance(x, Lookup | InRange)]
    for load in stage.loads:
        index = list(load.index)
        if load.buffer in positions and index.pop(positions[load.buffer]) is not axis.index:
            return False
        if load.buffer in rows:
            index[0] -= rows[load.buffer] * axis.index
        others += [load.guard, *index]
    if home.buffer in rows:
        others.append(
            home.address(tuple(x.index for x in stage.axes)) - rows[home.buffer] * axis.index
        )
    return all(_own_variables(index).isdisjoint((axis, batch)) for index in others)


def _own_variables(index: Index) -> set[Var]:
    """Without those of the values that it looks up, whose loads are judged by themselves."""
    found = {atom for atom in index.atoms if isinstance(atom, Var)}
    for atom in index.atoms:
        found.update(*(_own_variables(x) for x in atom.children if isinstance(x, Index)))
    return found
