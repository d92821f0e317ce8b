"""Sort keys themselves where only they are wanted, and give the C that sorts.

    y = x[argsort(x)]   ->   y = the keys of argsort(x)

Positions take more room than keys, and following them afterwards misses the cache at every step.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace
from importlib.resources import files

from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE
from tenfuse.ir import graph as g


def sort_keys(graph: g.Graph) -> g.Graph:
    sorts = [node for node in graph.nodes if node.primitive == g.ArgSort(False)]
    readers = {x: [node for node in graph.nodes if x in node.operands] for x in sorts}
    found = {xs[0] for x, xs in readers.items() if len(xs) == 1 and _reads_in_order(xs[0], x)}
    if not found:
        return graph
    new, nodes = dict[g.Node, g.Node](), list[g.Node]()

    def add(like: g.Node, primitive: g.Primitive, operand: g.Node, dtype: DType) -> g.Node:
        if primitive != g.Cast() or operand.dtype is not dtype:
            nodes.append(
                operand := replace(like, primitive=primitive, operands=(operand,), dtype=dtype)
            )
        return operand

    for node in graph.nodes:
        if node in found and node.operands[-1] not in graph.results:
            wide = node.dtype.arithmetic if node.dtype.arithmetic.bytes >= 4 else DType.INT32
            keys = add(node, g.Cast(), new[node.operands[0]], wide)
            new[node] = add(
                node, g.Cast(), add(node, g.ArgSort(False, True), keys, wide), node.dtype
            )
        else:
            nodes.append(replace(node, operands=tuple(new[x] for x in node.operands)))
            new[node] = nodes[-1]
    results = tuple(new[x] for x in graph.results)
    return g.Graph(graph.signature, g.needed(tuple(nodes), results), results)


def _reads_in_order(node: g.Node, order: g.Node) -> bool:
    if not isinstance(node.primitive, g.Gather):
        return False
    data, *rows, last = node.operands
    in_rows = all(_counts_along(index, axis) for axis, index in enumerate(rows))
    return last is order and data is order.operands[0] and in_rows


def _counts_along(node: g.Node, axis: int) -> bool:
    """Whether each element is its position along the axis."""
    length = node.shape[axis]
    while isinstance(node.primitive, g.Broadcast):
        node = node.operands[0]
    alone = all(dim is (length if n == axis else ONE) for n, dim in enumerate(node.shape))
    while isinstance(node.primitive, g.Reshape):
        node = node.operands[0]
    return alone and isinstance(node.primitive, g.Iota)


def sorting_code(by_position: Set[DType], by_key: Set[DType]) -> list[str]:
    """For keys of these types: `tf_sort_T` finds positions, and `tf_sorted_T` the keys in order."""
    folder, parts = files(__package__), []
    if DType.BOOL in by_position:
        parts.append(folder.joinpath("sort_mask.h").read_text(encoding="utf-8"))
        by_position = by_position - {DType.BOOL}
    for dtype in sorted({*by_key, *[DType.FLOAT64] * bool(by_position)}, key=str):
        text = folder.joinpath("quicksort.h").read_text(encoding="utf-8")
        parts.append(text.replace("$", dtype.value).replace("@", str(8 * dtype.bytes)))
    if by_position:
        parts.append(folder.joinpath("sort.h").read_text(encoding="utf-8"))
    return parts + sorted(f"TF_SORT({dtype.value})" for dtype in by_position)
