"""Give one color to blocks that are never alive together.

    a: steps 0-1, b: steps 1-2, c: steps 2-3   ->   a and c share a color

First fit in the order of first write; sizes play no part. Colors are unlimited, and each belongs
to one memory space. This is the ReuseAllocations pass that Philip Munksgaard designed for Futhark.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from heapq import heapify, heappop, heappush

from tenfuse.memory.interference import Interference


def color_blocks(graph: Interference, spaces: Sequence[str]) -> list[list[int]]:
    """The members of each color."""
    colors: list[list[int]] = []
    color_of: dict[int, int] = {}
    for block, neighbors in enumerate(graph.neighbors):
        taken = {color_of.get(neighbor) for neighbor in neighbors}
        free = (
            color
            for color, blocks in enumerate(colors)
            if color not in taken and spaces[blocks[0]] == spaces[block]
        )
        color_of[block] = next(free, len(colors))
        if color_of[block] == len(colors):
            colors.append([])
        colors[color_of[block]].append(block)
    return colors


def color_from_lists(graph: Interference, options: Sequence[set[int]]) -> list[list[int]] | None:
    """The blocks of each color, where a node may take only one of its options; None on failure.

    The node with the fewest options left goes first, and takes what its neighbors miss least.
    """
    left = {node: set(colors) for node, colors in enumerate(options)}
    queue = [(len(colors), node) for node, colors in left.items()]
    heapify(queue)
    blocks: dict[int, list[int]] = {}
    while left:
        _, node = heappop(queue)
        if (colors := left.pop(node, None)) is None:
            continue
        if not colors:
            return None
        waiting = [other for other in graph.neighbors[node] if other in left]
        missed = Counter(color for other in waiting for color in colors & left[other])
        color = min(sorted(colors), key=missed.__getitem__)
        blocks.setdefault(color, []).extend(graph.nodes[node])
        for other in waiting:
            if color in left[other]:
                left[other].remove(color)
                heappush(queue, (len(left[other]), other))
    return list(blocks.values())
