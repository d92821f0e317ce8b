"""The cost model: how long a planned kernel takes on a GPU.

    launch + memory traffic + the longest of: cached reads, instructions, and a group's waits

Traffic counts in full, though it overlaps the rest, so a close call goes to the smaller workspace.
The constants are rough figures for a data-center card, and have not been fitted to measurements.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from tenfuse.backends.gpu.orient import strides
from tenfuse.backends.gpu.plan import Blocks, Plan, Teams
from tenfuse.expr import Op, Var, walk
from tenfuse.expr.node import remembered
from tenfuse.expr.value import Apply, Load, Value
from tenfuse.kernel.nests import Nest
from tenfuse.kernel.scheduler import Estimate
from tenfuse.system.target import Gpu

_HERTZ = 1.5e9
_LAUNCH_SECONDS = 5e-6
# For one multiprocessor: bytes and instructions in a cycle, and what it can hold at once.
_MEMORY_BYTES, _CACHE_BYTES, _INSTRUCTIONS = 10, 32, 64
_RESIDENT_THREADS, _RESIDENT_BYTES = 2048, 128 << 10
_LOAD_WAIT, _BARRIER_WAIT = 400, 40
_WARP = 32
_UNHIDDEN = 0.1  # the share of each limit that the others do not hide
_SIMPLE = frozenset(
    {Op.NEG, Op.ABS, Op.ADD, Op.SUB, Op.MUL, Op.FMA, Op.MAX, Op.MIN, Op.SELECT}
    | {Op.EQ, Op.NE, Op.LT, Op.LE, Op.NOT, Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR}
)
_COMPLEX_INSTRUCTIONS, _ACCESS_INSTRUCTIONS = 10, 2


def cost(plan: Plan, lengths: Mapping[Var, int], scratch_bytes: int, gpu: Gpu) -> Estimate:
    draft = plan.draft
    pieces = {axis: math.ceil(lengths[axis] / cut) for axis, cut in plan.cuts.items()}
    tiles = math.prod(pieces[axis] for axis in draft.region.shared)
    tile = {**lengths, **plan.cuts}
    instructions = waits = fetched = 0.0
    wholes: dict[tuple[str, int], int] = {}
    for nest in draft.nests:
        sharing = plan.sharing[nest]
        times = pieces[draft.streamed] if draft.streamed and nest in draft.loop else 1
        if isinstance(sharing, Blocks):
            issued, waited = _blocks(plan, nest, sharing, tile)
        else:
            issued, waited = _teams(plan, nest, sharing, tile)
        instructions += times * issued * plan.threads
        waits += times * waited
        for access in (*nest.loads, *filter(None, (task.place for task in nest.tasks))):
            if access.buffer not in draft.layouts:
                whole = _points(strides(access), lengths) * access.dtype.bytes
                wholes[access.buffer, whole] = whole
                fetched += times * _points(strides(access), tile) * access.dtype.bytes
    traffic, waves = sum(wholes.values()), math.ceil(tiles / gpu.units)
    room = max(_RESIDENT_BYTES, gpu.shared_bytes)
    resident = min(_RESIDENT_THREADS // plan.threads, room // max(scratch_bytes, 1))
    limits = (
        waves * fetched / _CACHE_BYTES,
        waves * instructions / _INSTRUCTIONS,
        math.ceil(waves / max(resident, 1)) * waits,
    )
    cycles = traffic / (_MEMORY_BYTES * gpu.units) + max(limits) + _UNHIDDEN * sum(limits)
    return Estimate(_LAUNCH_SECONDS + cycles / _HERTZ, scratch_bytes, traffic, tiles)


def _teams(plan: Plan, nest: Nest, teams: Teams, tile: Mapping[Var, int]) -> tuple[float, float]:
    """The instructions that each thread issues, and the cycles for which it waits."""
    passes = math.ceil(_points(teams.outer, tile) * teams.size / plan.threads)
    trips = math.ceil(_points(teams.inner, tile) / (teams.size * teams.items))
    inside = (*nest.prologue, nest.anchor) if nest.anchor else nest.epilogue
    each = sum(_instructions(task.body) for task in inside) + _ACCESS_INSTRUCTIONS
    ending = sum(_instructions(task.body) for task in nest.epilogue) if nest.anchor else 0
    combining = 4 * math.log2(teams.size) if nest.anchor else 0
    in_memory = any(load.buffer not in plan.draft.layouts for load in nest.loads)
    wait = _LOAD_WAIT if in_memory else _BARRIER_WAIT
    # Warps with no point to work on issue nothing, and only a team's leader ends its reduction.
    busy = min(1, max(_points(teams.outer, tile) * teams.size, _WARP) / plan.threads)
    leading = min(1, _WARP / teams.size)
    return (
        passes * busy * (trips * teams.items * each + combining + ending * leading),
        passes * (trips * wait + 5 * combining) + _BARRIER_WAIT,
    )


def _blocks(plan: Plan, nest: Nest, blocks: Blocks, tile: Mapping[Var, int]) -> tuple[float, float]:
    way = plan.draft.orientations[nest]
    sides = list(zip(way.sides, blocks.shape, strict=True))
    passes = _points(way.batch, tile)
    passes *= math.prod(math.ceil(_points(side.axes, tile) / length) for side, length in sides)
    trips = math.ceil(_points(way.inner, tile) / blocks.depth)
    staging = sum(length * (_instructions(side.factor) + 4) for side, length in sides)
    sums = math.prod(blocks.registers)
    trip = blocks.depth * (staging / plan.threads + sums + sum(blocks.registers))
    ending = sum(_instructions(task.body) for task in nest.epilogue) + _ACCESS_INSTRUCTIONS
    wait = max(_LOAD_WAIT, trip) + 2 * _BARRIER_WAIT  # The next terms load meanwhile.
    return passes * (trips * trip + sums * ending), passes * (trips * wait + _LOAD_WAIT)


def _points(axes: Iterable[Var], lengths: Mapping[Var, int]) -> int:
    return math.prod(lengths[axis] for axis in axes)


@remembered
def _instructions(value: Value) -> int:
    return sum(
        _COMPLEX_INSTRUCTIONS if isinstance(node, Apply) and node.op not in _SIMPLE else 1
        for node in walk(value)
        if isinstance(node, Apply) or (isinstance(node, Load) and node.buffer[0] != "t")
    )
