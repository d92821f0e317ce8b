"""Propose orders of the launches that keep fewer bytes alive.

    make a, make b, reduce a, reduce b   ->   make a, reduce a, make b, reduce b

Launches that touch one buffer keep their order unless both only read it. Two heuristics make the
proposals: start a launch only when its result is called for, and run one early if it frees bytes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from heapq import heapify, heappop, heappush

from tenfuse.ir.loops import Launch


def order_launches(
    launches: Sequence[Launch], sizes: Mapping[str, int]
) -> Iterator[tuple[Launch, ...]]:
    """Valid orders, other than the given one. `sizes` has the bytes of the workspace's blocks."""
    needs = _dependences(launches)
    blocks = [sizes.keys() & {*launch.buffers, launch.scratch or ""} for launch in launches]
    given = list(range(len(launches)))
    seen = [given]
    for base in (given, _on_demand(needs, blocks, sizes)):
        if (order := _free_early(base, needs, blocks, sizes)) not in seen:
            seen.append(order)
            yield tuple(launches[position] for position in order)


def _dependences(launches: Sequence[Launch]) -> list[list[int]]:
    writer: dict[str, int] = {}
    readers: dict[str, list[int]] = {}
    needs = []
    for position, launch in enumerate(launches):
        earlier = {writer[buffer] for buffer in launch.buffers if buffer in writer}
        for parameter, buffer in zip(launch.kernel.parameters, launch.buffers, strict=True):
            if parameter.written:
                earlier.update(readers.pop(buffer, ()))
                writer[buffer] = position
            else:
                readers.setdefault(buffer, []).append(position)
        needs.append(sorted(earlier - {position}))
    return needs


def _on_demand(
    needs: list[list[int]], blocks: list[set[str]], sizes: Mapping[str, int]
) -> list[int]:
    """Depth first from the results, and first into the operand that needs most beyond itself."""
    peaks: list[int] = []
    depths: list[int] = []
    operands: list[list[int]] = []
    for own, earlier in zip(blocks, needs, strict=True):
        kept = {other: sum(sizes[name] for name in own & blocks[other]) for other in earlier}
        ranks = sorted((kept[other] - peaks[other], -depths[other], other) for other in earlier)
        operands.append([other for _, _, other in ranks])
        peaks.append(max([sum(sizes[name] for name in own), *(peaks[x] for x in earlier)]))
        depths.append(1 + max((depths[other] for other in earlier), default=0))
    needed = {other for earlier in needs for other in earlier}
    pending = [(root, False) for root in reversed(range(len(needs))) if root not in needed]
    order: list[int] = []
    entered: set[int] = set()
    while pending:
        position, is_ready = pending.pop()
        if is_ready:
            order.append(position)
        elif position not in entered:
            entered.add(position)
            pending += [(position, True), *((x, False) for x in reversed(operands[position]))]
    return order


def _free_early(
    base: list[int], needs: list[list[int]], blocks: list[set[str]], sizes: Mapping[str, int]
) -> list[int]:
    """Follow `base`, but run a launch as soon as it can run and leaves fewer bytes alive."""
    rank = {position: place for place, position in enumerate(base)}
    waiting = [len(earlier) for earlier in needs]
    followers: list[list[int]] = [[] for _ in needs]
    users: dict[str, set[int]] = {}
    for position, earlier in enumerate(needs):
        for other in earlier:
            followers[other].append(position)
        for name in blocks[position]:
            users.setdefault(name, set()).add(position)
    touches: Counter[str] = Counter()

    def entry(position: int) -> tuple[bool, int, int]:
        own = blocks[position]
        growth = sum(sizes[name] * ((not touches[name]) - (len(users[name]) == 1)) for name in own)
        return growth >= 0, rank[position], position

    ready = [entry(position) for position in base if not waiting[position]]
    heapify(ready)
    order: dict[int, None] = {}
    while ready:
        position = heappop(ready)[-1]
        if position in order:
            continue
        order[position] = None
        changed = set(followers[position])
        for follower in changed:
            waiting[follower] -= 1
        for name in blocks[position]:
            touches[name] += 1
            users[name].remove(position)
            if len(users[name]) == 1:
                changed |= users[name]
        for other in changed:
            if not waiting[other]:
                heappush(ready, entry(other))
    return list(order)
