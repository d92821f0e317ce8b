"""Guess which buffers belong together, and merge them into blocks that are packed whole.

    [0, 2) 8 bytes and [2, 5) 8 bytes   ->   [0, 5) 8 bytes, the second taking over from the first
    [0, 5) 8 bytes and [0, 5) 3 bytes   ->   [0, 5) 11 bytes, one on top of the other

A block has no holes, so the live-bytes bound stays. A plan for the blocks is a plan for the
buffers, but a wrong guess can lose the best one: each restart guesses anew.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from random import Random

from tenfuse.memory.packing.problem import Buffer

_MOST_FOR_PAIRS = 8
_CHANCE_TO_STOP = 0.15
_CHANCE_TO_STACK = 0.25


@dataclass(frozen=True, slots=True)
class Block:
    extent: Buffer
    # The index of a buffer, or smaller blocks with their offsets inside this one.
    content: "int | tuple[tuple[Block, int], ...]"


def single_blocks(buffers: Sequence[Buffer]) -> list[Block]:
    return [Block(buffer, index) for index, buffer in enumerate(buffers)]


def merge_blocks(blocks: Sequence[Block], random: Random) -> list[Block]:
    """Merge for as long as sizes match, and go on for a random while with blind stacks."""
    merged = list(blocks)
    random.shuffle(merged)
    while True:
        count = len(merged)
        merged = _stack_to_match(_join_in_time(merged))
        if len(merged) == count:
            if random.random() < _CHANCE_TO_STOP:
                return merged
            merged = _stack_at_random(merged, random)


def buffer_offsets(blocks: Sequence[Block], offsets: Sequence[int]) -> list[int]:
    """Turn the blocks' offsets into those of their buffers."""
    found = {}
    pending = list(zip(blocks, offsets, strict=True))
    while pending:
        block, offset = pending.pop()
        if isinstance(block.content, int):
            found[block.content] = offset
        else:
            pending += [(inner, offset + shift) for inner, shift in block.content]
    return [found[index] for index in range(len(found))]


def _join_in_time(blocks: list[Block]) -> list[Block]:
    ending: dict[tuple[int, int], list[Block]] = {}
    for block in sorted(blocks, key=lambda block: block.extent.lower):
        lower, upper, size = block.extent
        if earlier := ending.get((lower, size)):
            first = earlier.pop()
            block = Block(Buffer(first.extent.lower, upper, size), ((first, 0), (block, 0)))
        ending.setdefault((upper, size), []).append(block)
    return [block for group in ending.values() for block in group]


def _stack_to_match(blocks: list[Block]) -> list[Block]:
    """Stack blocks of one lifetime where the stack could then be joined in time."""
    starts = {(block.extent.lower, block.extent.size) for block in blocks}
    ends = {(block.extent.upper, block.extent.size) for block in blocks}
    result = []
    for group in _same_lifetimes(blocks):
        if len(group) > 1:
            lower, upper, _ = group[0].extent
            for stack in (*combinations(group[:_MOST_FOR_PAIRS], 2), tuple(group)):
                size = sum(block.extent.size for block in stack)
                if (upper, size) in starts or (lower, size) in ends:
                    used = set(map(id, stack))
                    group = [_stacked(stack), *(block for block in group if id(block) not in used)]
                    break
        result += group
    return result


def _stack_at_random(blocks: list[Block], random: Random) -> list[Block]:
    result = []
    for group in _same_lifetimes(blocks):
        if len(group) > 1 and random.random() < _CHANCE_TO_STACK:
            random.shuffle(group)
            count = random.randint(2, len(group))
            group = [_stacked(group[:count]), *group[count:]]
        result += group
    return result


def _same_lifetimes(blocks: list[Block]) -> list[list[Block]]:
    groups: dict[tuple[int, int], list[Block]] = {}
    for block in blocks:
        groups.setdefault(block.extent[:2], []).append(block)
    return list(groups.values())


def _stacked(blocks: Sequence[Block]) -> Block:
    content = []
    size = 0
    for block in blocks:
        content.append((block, size))
        size += block.extent.size
    return Block(blocks[0].extent._replace(size=size), tuple(content))
