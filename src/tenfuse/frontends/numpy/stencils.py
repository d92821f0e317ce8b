"""Write a formula into most of an array, as one formula over all of it.

    u[1:-1] = u[2:] - u[:-2]   ->   u = where(inside, pad(u[2:]) - pad(u[:-2]), u)

Joining the new part to the old ends would take a second pass, since their axes differ in length.
"""

from __future__ import annotations

from tenfuse.expr import ONE, Index
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.primitives import where
from tenfuse.ir import graph as g

# Whatever else reads a part of the formula computes that again, so it must be short.
_MOST_OPERATORS = 64


def written_over(base: Tensor, axis: int, start: Index, value: Tensor) -> Tensor | None:
    """`base` with `value` from `start` on, if that is a short formula of elements."""
    builder, extent, end = base.builder, base.shape[axis], start + value.shape[axis]
    formula, stack = set[g.Node](), [value.node]
    while stack and len(formula) <= _MOST_OPERATORS:
        if isinstance((node := stack.pop()).primitive, g.Elementwise | g.Cast):
            stack += [] if node in formula else node.operands
            formula.add(node)
    if not 0 < len(formula) <= _MOST_OPERATORS:
        return None
    done: dict[g.Node, Tensor] = {}

    def widened(node: g.Node) -> Tensor:
        if node not in done:
            if node in formula:
                operands = list(map(widened, node.operands))
                done[node] = builder.add(node.primitive, operands, node.dtype, base.shape)
            elif isinstance(node.primitive, g.Broadcast) and node.operands[0].shape[axis] is ONE:
                done[node] = views.broadcast_to(Tensor(builder, node.operands[0]), base.shape)
            else:
                done[node] = views.pad(Tensor(builder, node), axis, start, extent - end)
        return done[node]

    place = views.positions(builder, base.shape, axis)
    return where((place >= start) & (place < end), widened(value.node), base)
