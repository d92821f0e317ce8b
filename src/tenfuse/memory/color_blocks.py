"""Give one color to blocks that are never alive together.

    a: steps 0-1, b: steps 1-2, c: steps 2-3   ->   a and c share a color

First fit in the order of first write; sizes play no part. Colors are unlimited, and each belongs
to one memory space. This is the ReuseAllocations pass that Philip Munksgaard designed for Futhark.
"""

from __future__ import annotations

from collections.abc import Sequence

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
