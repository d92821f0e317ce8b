"""Find the carried values that a loop can update where they lie, at the cost of the update alone.

    for i: b = scatter(a, i, u);  c = scatter(b, j, b[0]);  a = c      a, b and c are one buffer

The value must reach the next iteration through scatters and through inner loops that do the same.
None may be read after the next has taken its place.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tenfuse.ir import control
from tenfuse.ir import graph as g


def versions_of(loop: control.Loop, position: int) -> list[g.Node]:
    """The nodes of the body that hold the carried value in turn, or none if it needs a copy."""
    if loop.varying or (loop.conditional and not position):
        return []
    body = loop.body
    versions = [body.results[position]]
    while not isinstance((new := versions[-1]).primitive, g.Input):
        if isinstance(new.primitive, g.Scatter):
            writer, old = new, new.operands[0]
        elif isinstance(new.primitive, g.Result):
            writer, place = new.operands[0], new.primitive.position
            inner = writer.primitive
            if not (isinstance(inner, control.Loop) and place < inner.carried):
                return []
            if not versions_of(inner, place):
                return []
            old = writer.operands[place]
        else:
            return []
        if not _ends_at(old, writer, body.nodes):
            return []
        versions.append(old)
    return versions[::-1] if versions[-1].primitive == g.Input(position) else []


def views_of(
    roots: Iterable[g.Node], nodes: Sequence[g.Node], kind: object = g.View
) -> set[g.Node]:
    """The roots too."""
    found = set(roots)
    for node in nodes:
        if isinstance(node.primitive, kind) and not found.isdisjoint(node.operands):  # type: ignore[arg-type]
            found.add(node)
    return found


def _ends_at(old: g.Node, writer: g.Node, nodes: Sequence[g.Node]) -> bool:
    """Other views than reshapes are copied in time, and a loop of changing sizes may hand it on."""
    aliases = views_of([old], nodes, g.Reshape)
    later = sum(x in aliases for node in nodes[nodes.index(writer) :] for x in node.operands)
    readers = (x.primitive for x in nodes if not aliases.isdisjoint(x.operands))
    return later == 1 and not any(isinstance(x, control.Loop) and x.varying for x in readers)
