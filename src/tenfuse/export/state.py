"""What the templates need to know of a model's state."""

from __future__ import annotations

from collections.abc import Iterator

from tenfuse.base.state import MEASURED, Formula, Slot
from tenfuse.runtime.artifact import Artifact, Fault, TensorInfo


def slot_fields(artifact: Artifact) -> str:
    """The last fields of a `program` in model.c."""
    if not (state := artifact.state):
        return "0, 0, 0"
    slots = (
        f"{{{-1 if x.axis is None else x.axis}, {int(x.spare)}, {int(x.reads_saved)}}}"
        for x in state.slots
    )
    status = artifact.faults.index(Fault(MEASURED)) + 1 if state.measured else 0
    return f"(const slot[]){{{', '.join(slots)}}}, {state.measured}, {status}"


def growing(artifact: Artifact) -> str:
    def axis(port: TensorInfo, slot: Slot) -> str:
        if slot.growing is not None and isinstance(port.shape[slot.growing], str):
            return str(slot.growing)
        return "ONCE" if slot.once else "CHANGING"

    return ", ".join(axis(*pair) for pair in _states(artifact))


def first_dims(artifact: Artifact) -> str:
    """The cases of `first_dim` in state.h, by the rules of a stream's first call."""
    labels = [label for port in artifact.feeds for label in port.shape]
    lines = []
    for n, (port, slot) in enumerate(_states(artifact)):
        for axis, label in enumerate(port.shape):
            formula: Formula | None = slot.first_dims[axis]
            if isinstance(label, int):
                formula = ((label,),)
            elif axis == slot.growing:
                formula = ()
            elif label in labels:
                formula = ((1, labels.index(label)),)
            terms = ("*".join([str(x), *(f"dims[{n}]" for n in xs)]) for x, *xs in formula or ())
            if formula != ():
                lines.append(f"    case {n} * DIMS + {axis}: return {' + '.join(terms) or -1};")
    return "\n".join(lines)


def _states(artifact: Artifact) -> Iterator[tuple[TensorInfo, Slot]]:
    return zip(artifact.states, artifact.state.slots if artifact.state else (), strict=True)
