"""The cost model: how long a planned kernel takes.

    launch + waves of tiles * (arithmetic of a tile + its share of the traffic at each level)

Work that every tile repeats, such as reading the weights or copying an operand, counts for each.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from tenfuse.backends.cpu.count_tiles import count_tiles
from tenfuse.backends.cpu.plan import Plan
from tenfuse.backends.cpu.vector_nest import VectorNest, nest_cycles
from tenfuse.base.records import record
from tenfuse.expr import Var
from tenfuse.expr.node import remembered
from tenfuse.expr.value import Load
from tenfuse.ir.stages import extent
from tenfuse.kernel.scheduler import Estimate

HERTZ = 3e9
_LAUNCH_CYCLES = 1000
_BARRIER_CYCLES = 5000
# Cores differ in speed, and those that finish early wait for this much of a tile.
_STRAGGLING = 0.1
# Arithmetic and traffic overlap, all but this share of the shorter.
_UNHIDDEN = 0.3
_TILE_CYCLES = 40
# With fewer, a tile of a product waits for its weights.
_ROWS_WORTH_A_TILE = 12
_SERVER_THREADS = 64
# A tensor of this many second-level caches also evicts all else, and no arithmetic hides that.
_HUGE = 16
# The share of blocks that a mask on positions is taken to leave.
_VISIBLE = 0.7
# A routine fetches the weights that lie next, so those of a tile that skips them come twice.
_SKIPPING = 2
# Bytes that one core moves in a cycle. What another kernel just wrote lies partly with other cores.
_SECOND_LEVEL, _NEIGHBOR, _THIRD_LEVEL, _MAIN_MEMORY = 40, 16, 11, 5


@record
class Machine:
    """`constant_bytes` are those of the whole program, which decide where its weights wait."""

    threads: int
    constant_bytes: int


def cost(plan: Plan, lengths: Mapping[Var, int], scratch_bytes: int, machine: Machine) -> Estimate:
    if split := plan.split:
        lengths = {split.own: 1, split.part: plan.lengths[split.part], **lengths}
    target, counts = plan.target, count_tiles(plan, lengths.__getitem__, machine.threads, int)
    if split and plan.streamed:
        counts[plan.streamed] = min(lengths[split.part], lengths[plan.streamed])
    tiles = math.prod(counts.values())
    tile: dict[Var, float] = {**lengths, **{axis: lengths[axis] / n for axis, n in counts.items()}}
    # Each thread prepares its own rows, and at the end some that it takes over.
    anew = min(1, (math.prod(counts[x] for x in plan.invariant_axes) + machine.threads) / tiles)
    cycles = _TILE_CYCLES + sum(
        nest_cycles(nest, tile, target.lanes) * (anew if nest in plan.invariant else 1)
        for nest in plan.nests
    )
    cycles += sum(_widening_cycles(nest, tile, target.lanes) for nest in plan.nests)
    cycles *= _VISIBLE if plan.sections.bounds else 1
    traffic, waiting, stalled = 0, 0.0, 0.0
    seen: set[tuple[str, int]] = set()
    for access in plan.accesses:
        whole, touched = plan.bytes(access, lengths), plan.bytes(access, tile)
        if access.buffer in plan.layouts:
            waiting += touched / _SECOND_LEVEL * (scratch_bytes > target.l1_bytes)
        elif (access.buffer, whole) in seen:  # a second pass over the same part of an operand
            waiting += touched / (_SECOND_LEVEL if touched < target.l2_bytes else _THIRD_LEVEL)
        else:
            seen.add((access.buffer, whole))
            traffic += whole
            huge = whole > _HUGE * target.l2_bytes or _is_quadratic(access)
            if huge and access.buffer not in plan.region.constants:
                stalled += whole / _MAIN_MEMORY / tiles
            waiting += _fetch_cycles(plan, access, whole, touched, tiles, machine) / tiles
    cycles = max(cycles, waiting) + _UNHIDDEN * min(cycles, waiting) + stalled
    launch, waves = _LAUNCH_CYCLES, tiles / machine.threads
    if waves < 8:
        waves = math.ceil(waves)
    if min(tiles, machine.threads) > 1:
        launch, waves = _BARRIER_CYCLES, waves + _STRAGGLING
    return Estimate((launch + waves * cycles) / HERTZ, scratch_bytes, traffic, tiles)


def _widening_cycles(nest: VectorNest, tile: Mapping[Var, float], lanes: int) -> float:
    """What a tile spends on its panels, however few rows it has. One row widens them in passing."""
    if not nest.routine or not nest.row or tile[nest.row] <= 1:
        return 0
    weights = math.prod(tile[x] for x in (*nest.axes, *nest.inner) if x is not nest.row)
    return weights / lanes * nest.routine.widening_cycles


def shortage(plan: Plan, price: Estimate, machine: Machine) -> float:
    """The threads of a large server that the work is worth, over the tiles that it has for them."""
    work = price.seconds * HERTZ * min(machine.threads, price.tiles)
    wanted = min(_SERVER_THREADS, work / _BARRIER_CYCLES)
    if wanted <= price.tiles:
        return 1
    counts = count_tiles(plan, plan.lengths.__getitem__, _SERVER_THREADS, int)
    if (rows := plan.divisible) and any(x.row is rows and plan.weight_of(x) for x in plan.nests):
        counts[rows] = min(counts[rows], max(1, plan.lengths[rows] // _ROWS_WORTH_A_TILE))
    return wanted / max(math.prod(counts.values()), price.tiles, 1)


@remembered
def _is_quadratic(access: Load) -> bool:
    """Whether it grows with the square of a free size. It will be huge when that size is large."""
    axes = (x for x in access.variables if x.extent is not None)
    sizes = [size for axis in axes for size in extent(axis).variables]
    return len(set(sizes)) < len(sizes)


def _fetch_cycles(
    plan: Plan, access: Load, whole: int, touched: int, tiles: int, machine: Machine
) -> float:
    """Over all cores, for an operand of `whole` bytes of which each tile touches `touched`."""
    target = plan.target
    among = machine.constant_bytes if access.buffer in plan.region.constants else 3 * whole
    first = (
        _NEIGHBOR
        if among < target.l2_bytes
        else _THIRD_LEVEL
        if among < target.l3_bytes
        else _MAIN_MEMORY
    )
    # If the next tile reads the same part, only that part need stay in the cache.
    innermost = [axis for axis in plan.cuts if axis is not plan.streamed][-1:]
    held = touched if access.variables.isdisjoint(innermost) else whole
    cold = min(touched * tiles, whole + held * (machine.threads - 1))
    again = _SECOND_LEVEL if held < target.l2_bytes / 2 else _THIRD_LEVEL
    cold *= _SKIPPING if plan.skips_panels(access) else 1
    return cold / first + (touched * tiles - cold) / again * (held > target.l1_bytes / 2)
