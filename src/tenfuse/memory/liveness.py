"""Find the blocks that are alive at each step of a tree of steps, loops and branches.

    define a; loop { define b from a; define c from b }   ->   {a}, {a, b}, {a, b, c}

A block is alive where it may have been written and may yet be needed. What is needed at the head
of a loop is alive for the whole of it. Sets of blocks are held as the bits of an integer.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import assert_never

from tenfuse.base.records import record


@record
class Step:
    """Touches all of `uses` and `defines` at once. What `defines` held before is dead.

    For each pair (new, old) in `overwrites`, `new` may take the bytes of `old` if that dies here.
    """

    uses: frozenset[str]
    defines: frozenset[str] = frozenset()
    overwrites: tuple[tuple[str, str], ...] = ()


@record
class Loop:
    """Runs any number of times, zero included."""

    body: Steps


@record
class Branch:
    """Runs exactly one of its arms."""

    arms: tuple[Steps, ...]


Steps = Sequence[Step | Loop | Branch]


@record
class Liveness:
    """Blocks go by their position in `names`, which lists them in the order of their first write.

    `alive` and `handovers` have an entry for each step, in the order of the text. A handover
    (new, old) is an overwrite whose `new` is born at that step and whose `old` dies there.
    """

    names: tuple[str, ...]
    alive: tuple[tuple[int, ...], ...]
    handovers: tuple[tuple[tuple[int, int], ...], ...]


def liveness(steps: Steps) -> Liveness:
    flat = list(each_step(steps))
    names = tuple(dict.fromkeys(name for s in flat for name in sorted(s.uses | s.defines)))
    number = {name: position for position, name in enumerate(names)}
    touches = [mask(number[name] for name in step.uses | step.defines) for step in flat]
    defines = [mask(number[name] for name in step.defines) for step in flat]
    written: list[int] = []
    needed: list[int] = []
    _find_written(steps, 0, touches, written)
    _find_needed(steps, 0, touches[::-1], defines[::-1], needed)
    needed.reverse()
    alive, handovers = [], []
    for step, touched, defined, before, after in zip(
        flat, touches, defines, written, needed, strict=True
    ):
        alive.append(members(touched | before & after))
        born = defined | touched & ~before
        dying = touched & ~after & ~born
        pairs = ((number[a], number[b]) for a, b in step.overwrites if a in number and b in number)
        handovers.append(tuple((a, b) for a, b in pairs if born >> a & 1 and dying >> b & 1))
    return Liveness(names, tuple(alive), tuple(handovers))


def each_step(steps: Steps) -> Iterator[Step]:
    for item in steps:
        match item:
            case Step():
                yield item
            case Loop(body):
                yield from each_step(body)
            case Branch(arms):
                for arm in arms:
                    yield from each_step(arm)
            case _:
                assert_never(item)


def mask(positions: Iterable[int]) -> int:
    bits = 0
    for position in positions:
        bits |= 1 << position
    return bits


def members(bits: int) -> tuple[int, ...]:
    """The positions of the set bits, highest first."""
    found = []
    while bits:
        found.append(bits.bit_length() - 1)
        bits ^= 1 << found[-1]
    return tuple(found)


def _find_written(steps: Steps, written: int, touches: list[int], found: list[int]) -> int:
    """Append what may have been written before each step, and return what may be at the end."""
    for item in steps:
        match item:
            case Step():
                found.append(written)
                written |= touches[len(found) - 1]
            case Loop(body):
                start = len(found)
                written = _find_written(body, written, touches, found)
                found[start:] = [written] * (len(found) - start)
            case Branch(arms):
                for end in [_find_written(arm, written, touches, found) for arm in arms]:
                    written |= end
            case _:
                assert_never(item)
    return written


def _find_needed(
    steps: Steps, needed: int, touches: list[int], defines: list[int], found: list[int]
) -> int:
    """Append what is needed after each step, last step first. Return what is at the start."""
    for item in reversed(steps):
        match item:
            case Step():
                found.append(needed)
                needed = (needed | touches[len(found) - 1]) & ~defines[len(found) - 1]
            case Loop(body):
                start = len(found)
                needed |= _find_needed(body, needed, touches, defines, found)
                found[start:] = [after | needed for after in found[start:]]
            case Branch(arms):
                starts = [_find_needed(a, needed, touches, defines, found) for a in reversed(arms)]
                needed = 0 if arms else needed
                for at_start in starts:
                    needed |= at_start
            case _:
                assert_never(item)
    return needed
