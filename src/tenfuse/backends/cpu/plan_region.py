"""Try the few ways to run a region, and keep the one that the cost model likes best.

    softmax(q @ k) @ v   ->   whole rows of scores, or blocks of keys; lanes along keys, or queries

The ways differ in whether a reduced axis is streamed, and in whether every nest has one shared axis
on its lanes. That suits a chain of products of two variable operands: all that lies between them
then works down whole vectors, and only the small operands are transposed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from tenfuse.backends.cpu.cost import Machine, cost, shortage
from tenfuse.backends.cpu.plan import OWN_ROWS, Plan
from tenfuse.backends.cpu.split_stream import is_worth_splitting, split_stream
from tenfuse.backends.cpu.tiling import LEAST_BLOCK, choose_tiles, scratch_bytes
from tenfuse.backends.cpu.vector_nest import VectorNest
from tenfuse.backends.cpu.vectorize import NoMicrokernel, Vectorizer
from tenfuse.base.records import record
from tenfuse.expr import Var
from tenfuse.ir.stages import extent
from tenfuse.kernel.nests import Nest, form_nests
from tenfuse.kernel.refusals import NoWayToMultiply, Refusal, ScratchTooLarge
from tenfuse.kernel.region import Region
from tenfuse.kernel.scheduler import Estimate
from tenfuse.kernel.stream import Sections, streamings
from tenfuse.system.target import Cpu

_DEEP = 1024
_MANY_TILES = 16
_IDLE_RISK = 0.02


@record
class Setting:
    target: Cpu
    machine: Machine
    memory: str
    scratch_limit: int


@record
class Choice:
    plan: Plan
    scratch_bytes: int
    cost: Estimate
    idle: float  # how many times too few its tiles are for a large server


def _preference(choice: Choice) -> float:
    return choice.cost.seconds * risk(choice)


def plan_region(region: Region, sizes: Mapping[Var, int], setting: Setting) -> Choice | Refusal:
    refusals, choices = list[ScratchTooLarge](), list[Choice]()
    copied = False
    for copies in (True, False):
        for draft in _drafts(region, sizes, setting.target, copies, lambda: bool(choices)):
            lengths = draft.lengths
            plan = choose_tiles(draft, lengths, setting.memory, setting.scratch_limit)
            if isinstance(plan, ScratchTooLarge):
                refusals.append(plan)
                copied |= _has_copies(draft)
                continue
            scratch = scratch_bytes(plan, lengths, setting.memory)
            price = cost(plan, lengths, scratch, setting.machine)
            choices.append(Choice(plan, scratch, price, shortage(plan, price, setting.machine)))
        best = min(choices, key=_preference, default=None)
        if best and not (copies and _is_cramped_by_copies(best, setting)):
            return best
        if refusals and not (best or copied):  # the same drafts would come again
            break
    return min(refusals, key=lambda refusal: refusal.needed, default=NoWayToMultiply())


def _is_cramped_by_copies(choice: Choice, setting: Setting) -> bool:
    plan = choice.plan
    # Without its copy of the rows, a product would give up the narrow weights that few rows need.
    narrow = (x.row for x in plan.nests if x.routine and x.routine.widening_cycles)
    if any(rows and (plan.capacity(rows) or 0) >= 2 * OWN_ROWS for rows in narrow):
        return False
    return _has_copies(plan) and choice.scratch_bytes > setting.scratch_limit * 0.9


def _has_copies(plan: Plan) -> bool:
    return bool(plan.layouts.keys() - {task.name for task in plan.region.tasks})


def risk(choice: Choice) -> float:
    """A factor on the time, for calls with larger sizes or more threads than are typical."""
    # What streaming saves of attention's memory is worth more than idle threads.
    plan = choice.plan
    attends = plan.streamed and not any(
        x.multiplies_matrices and plan.weight_of(x) for x in plan.loop
    )
    idle = 0 if attends else max(0, choice.idle - 1)
    return _growth_risk(choice) + _IDLE_RISK * idle


def _growth_risk(choice: Choice) -> float:
    """Scratch that grows with free sizes will leave the cache.

    Few tiles that each hold whole images are worst: they will not share out among threads either.
    """
    plan = choice.plan
    growing = (
        {size for axis in layout.axes if not plan.capacity(axis) for size in extent(axis).variables}
        for layout in plan.layouts.values()
    )
    sizes = max(map(len, growing), default=0)
    return 1 + 0.25 * (sizes**2 if choice.cost.tiles < _MANY_TILES else min(sizes, 1))


def _drafts(
    region: Region,
    sizes: Mapping[Var, int],
    target: Cpu,
    copies: bool,
    one_fits: Callable[[], bool],
) -> Iterator[Plan]:
    lengths = region.lengths_at(sizes)
    products = [task for task in region.tasks if task.factors]
    forced: list[Var | None] = [None]
    variable = [x for x in products if not any(y.buffer in region.weights for y in x.loads)]
    if copies and variable and len(region.tasks) > 1:
        one_sided = (
            axis
            for axis in region.shared
            if all(sum(axis in factor.variables for factor in x.factors) == 1 for x in variable)
        )
        forced += sorted(one_sided, key=lambda axis: -lengths[axis])[:1]
    elif copies:
        forced += _gathered_rows(region, lengths, target.lanes)[-1:]
    plain = _nests(Sections(region.tasks), not products)
    stored = {axis for task in region.tasks if task.name in plain[1] for axis in task.axes}
    # Block by block, the copy of a matrix's panel stays small however deep the product is.
    deep = (
        x for task in variable for x in task.inner if lengths[x] > _DEEP or extent(x).value is None
    )
    streamed = streamings(region, stored.union(deep) if copies else stored)
    for sections in (Sections(region.tasks), *streamed):
        if sections.axis and (extent(sections.axis).value or _DEEP) <= LEAST_BLOCK and one_fits():
            continue  # one block would take all of the axis
        nests, kept = _nests(sections, not products) if sections.axis else plain
        for lane in forced:
            vectorizer = Vectorizer(region, target, lengths, kept, lane, copies, sections.axis)
            with suppress(NoMicrokernel):
                yield _vectorized(sections, nests, vectorizer, sizes)


def _gathered_rows(region: Region, lengths: Mapping[Var, int], lanes: int) -> list[Var]:
    """The shared axes along which a gather from the group's own tensor could take whole vectors."""
    own = {task.name for task in region.tasks}
    reads = (x for task in region.tasks for x in task.loads if x.buffer in own)
    return [
        axis
        for read in reads
        if (moving := [x.variables for x in read.index if x.reads_data])
        for axis in region.shared
        if axis in read.variables.difference(*moving) and lengths[axis] >= lanes
    ]


def _nests(sections: Sections, siblings: bool) -> tuple[list[list[Nest]], frozenset[str]]:
    """The nests of each section, and the tensors that pass between them."""
    parts = sections.before, sections.loop, sections.after
    nests = [form_nests(tasks, siblings=siblings) for tasks in parts]
    read = {load.buffer for part in nests for nest in part for load in nest.loads}
    return nests, frozenset(task.name for tasks in parts for task in tasks if task.name in read)


def _vectorized(
    sections: Sections, nests: list[list[Nest]], vectorizer: Vectorizer, sizes: Mapping[Var, int]
) -> Plan:
    lengths = vectorizer.whole_lengths
    # A running value takes its layout from the loop, not from the nest that clears it.
    running = {task.name for task in sections.loop}
    clearing = [nest for nest in nests[0] if nest.tasks[-1].name in running]
    before = [x for nest in nests[0] if nest not in clearing for x in vectorizer.vectorize(nest)]
    loop = [x for nest in nests[1] for x in vectorizer.vectorize(nest)]
    split, spills, merges = None, list[VectorNest](), list[VectorNest]()
    if not vectorizer.forced and is_worth_splitting(vectorizer.region, sections, lengths):
        split = split_stream(vectorizer.region, sections, vectorizer.layouts)
        lengths = {**lengths, **split.lengths(sizes)}
        vectorizer.add(split.lengths(sizes), [task.name for task in split.merge])
        spills, merges = (
            [x for nest in form_nests(tasks, siblings=False) for x in vectorizer.vectorize(nest)]
            for tasks in (split.spill, split.merge)
        )
    after = [*spills, *merges, *(x for nest in nests[2] for x in vectorizer.vectorize(nest))]
    before += [nest for nest in loop if _is_invariant_copy(nest, sections.axis, running)]
    loop = [nest for nest in loop if nest not in before]
    for nest in clearing:
        layout = vectorizer.layouts[nest.tasks[-1].name]
        before.append(
            VectorNest.of(nest, layout.stored[-1] if layout.stored else None, cycles=(0, 1))
        )
    probes = form_nests(sections.probe, siblings=False)
    vectorizer.add({}, [task.name for task in sections.probe])
    probing = [x for nest in probes for x in vectorizer.vectorize(nest)]
    loop = probing + loop
    read = {load.buffer for nest in (*before, *loop, *after) for load in nest.loads}
    read |= {task.name for task in sections.probe[-1:]}
    layouts = {name: layout for name, layout in vectorizer.layouts.items() if name in read}
    region, target, forced = vectorizer.region, vectorizer.target, vectorizer.forced
    return Plan(
        region,
        target,
        tuple(before),
        sections.axis,
        tuple(loop),
        tuple(after),
        layouts,
        forced,
        lengths,
        sections,
        len(probing),
        split,
        len(spills),
    )


def _is_invariant_copy(nest: Nest, axis: Var | None, running: set[str]) -> bool:
    names = {task.name for task in nest.tasks} | {load.buffer for load in nest.loads}
    return axis not in (*nest.axes, *nest.inner) and names.isdisjoint(running)
