"""The graph of blocks that may not share bytes, with or without writes in place.

    a: steps 0-1, b: steps 1-2, c: steps 2-3   ->   a - b - c

A node is one block, or a chain of blocks of which each is written over the one before.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.base.records import record
from tenfuse.memory.liveness import Liveness, mask, members


@record
class Interference:
    """For each node: its blocks, its neighbors, and the steps [first, end) that cover its life."""

    nodes: tuple[tuple[int, ...], ...]
    neighbors: tuple[tuple[int, ...], ...]
    spans: tuple[tuple[int, int], ...]


def interference(live: Liveness, nodes: Sequence[tuple[int, ...]] | None = None) -> Interference:
    """Without `nodes`, each block is one. A node with no edges is still a node."""
    if nodes is None:
        nodes = [(block,) for block in range(len(live.names))]
    node_of = {block: node for node, blocks in enumerate(nodes) for block in blocks}
    edges = [0] * len(nodes)
    firsts: dict[int, int] = {}
    lasts: dict[int, int] = {}
    for step, blocks in enumerate(live.alive):
        present = [node_of[block] for block in blocks]
        together = mask(present)
        for node in present:
            edges[node] |= together
            firsts.setdefault(node, step)
            lasts[node] = step
    return Interference(
        tuple(nodes),
        tuple(members(bits ^ 1 << node) for node, bits in enumerate(edges)),
        tuple((firsts[node], lasts[node] + 1) for node in range(len(nodes))),
    )


def chains_in_place(live: Liveness, spaces: Sequence[str]) -> list[tuple[int, ...]]:
    """Join blocks along handovers, unless members of the two chains meet in any other way."""
    conflicts = [0] * len(live.names)
    for blocks, handovers in zip(live.alive, live.handovers, strict=True):
        partners: dict[int, int] = {}
        for new, old in handovers:
            partners[new] = partners.get(new, 0) | 1 << old
            partners[old] = partners.get(old, 0) | 1 << new
        together = mask(blocks)
        for block in blocks:
            conflicts[block] |= together & ~partners.get(block, 0)
    head = list(range(len(live.names)))
    chains = {block: 1 << block for block in head}
    for handovers in live.handovers:
        for new, old in handovers:
            joining, kept = head[new], head[old]
            if joining != kept and spaces[new] == spaces[old]:
                if conflicts[kept] & chains[joining]:
                    continue
                for block in members(chains[joining]):
                    head[block] = kept
                chains[kept] |= chains.pop(joining)
                conflicts[kept] |= conflicts[joining]
    return [members(chain)[::-1] for chain in chains.values()]
