from itertools import combinations
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.memory_programs import (
    BATCH,
    LENGTH,
    SYMBOLIC_SIZES,
    at,
    blocks,
    launch,
    one_kernel,
    program,
    random_program,
    step,
    trees,
)

from tenfuse.base.options import MEMORY_MODES
from tenfuse.memory.arrangement import height, offsets
from tenfuse.memory.check_plan import check_plan, live_bytes
from tenfuse.memory.liveness import Loop
from tenfuse.memory.plan_memory import plan_memory, scratch_height

ROWS = BATCH * LENGTH * 64
shapes = st.builds(
    at, st.sampled_from([0, 1, 3, 40]), st.sampled_from([0, 1, 7, 128, 999]), st.integers(1, 9)
)


def packed(loops):
    return plan_memory(loops, "pack", 2)


def assert_live_blocks_are_apart(loops, sizes):
    starts = offsets(loops.plan, sizes)
    ends = {b.name: starts[b.name] + b.size.evaluate(sizes) for b in loops.blocks}
    times = {
        name: [t for t, x in enumerate(loops.launches) if name in (*x.buffers, x.scratch)]
        for name in starts
    }
    assert max(ends.values(), default=0) <= height(loops.plan, sizes)
    assert all(start % 64 == 0 for start in starts.values())
    for pair in combinations(starts, 2):
        old, new = sorted(pair, key=lambda name: (times[name][0], times[name][-1]))
        if max(starts[old], starts[new]) < min(ends[old], ends[new]):
            assert times[old][-1] <= times[new][0]
            if times[old][-1] == times[new][0]:
                shared = loops.launches[times[new][0]]
                assert shared.kernel.overwrites and shared.buffers[0] == new
                assert shared.buffers.count(old) == 1 and starts[old] == starts[new]


def accesses(loops):
    """For each buffer: the launches that write it, in order, with the readers between them."""
    found = {}
    for x in loops.launches:
        for parameter, buffer in zip(x.kernel.parameters, x.buffers, strict=True):
            runs = found.setdefault(buffer, [set()])
            if parameter.written:
                runs += [x.stages, set()]
            else:
                runs[-1].add(x.stages)
    return found


@settings(max_examples=80)
@given(st.integers(0, 10**6), st.integers(0, 20), st.lists(shapes, min_size=3, max_size=3))
def test_live_blocks_never_overlap_and_each_mode_beats_the_one_before(seed, count, samples):
    loops = random_program(Random(seed), count)
    plans = [plan_memory(loops, mode, 2) for mode in ("pack", "color", "none")]
    assert accesses(plans[0]) == accesses(loops)
    for sizes in samples:
        for planned in plans:
            assert_live_blocks_are_apart(planned, sizes)
            check_plan(planned, [sizes])
        heights = [height(planned.plan, sizes) for planned in plans]
        assert live_bytes(plans[0], sizes) <= heights[0] <= heights[1] <= heights[2]


@settings(max_examples=150)
@given(trees(), st.lists(st.sampled_from([0, 1, 64, 100, 640, 4000]), min_size=6, max_size=6))
def test_scratch_height_is_what_the_kernel_gets(steps, numbers):
    sizes = dict(zip("abcdef", numbers, strict=True))
    heights = {mode: scratch_height(sizes, steps, mode) for mode in MEMORY_MODES}
    assert heights["pack"] <= heights["color"] <= heights["none"]
    for mode in MEMORY_MODES:
        (kernel,) = plan_memory(one_kernel(blocks(sizes), steps), mode, 2).kernels
        assert kernel.scratch_bytes.value == heights[mode]


@settings(max_examples=60)
@given(trees(), st.lists(st.sampled_from(SYMBOLIC_SIZES), min_size=6, max_size=6), shapes)
def test_symbolic_scratch_is_sound_and_never_above_the_coloring(steps, formulas, sizes):
    loops = one_kernel(blocks(dict(zip("abcdef", formulas, strict=True))), steps)
    pack, color = (plan_memory(loops, mode, 2) for mode in ("pack", "color"))
    check_plan(pack, [sizes])
    low, high = (x.kernels[0].scratch_bytes.evaluate(sizes) for x in (pack, color))
    assert low <= high


def test_two_small_blocks_share_the_bytes_of_a_large_one():
    steps = [step("a"), step("d", "a"), step("bc", "d"), step("", "bcd")]
    sizes = {"a": 128, "b": 64, "c": 64, "d": 64}
    assert [scratch_height(sizes, steps, m) for m in ("none", "color", "pack")] == [320, 256, 192]


def test_scratch_is_overwritten_only_where_it_dies():
    sizes = {"a": 64, "b": 64}
    update = step("b", "a", ["ba"])
    assert scratch_height(sizes, [step("a"), update], "pack") == 64
    assert scratch_height(sizes, [step("a"), update], "color") == 128
    assert scratch_height(sizes, [step("a"), update, step("", "a")], "pack") == 128
    assert scratch_height(sizes, [step("a"), Loop((update,))], "pack") == 128
    assert scratch_height(sizes, [Loop((step("a"), update))], "pack") == 64


@pytest.mark.parametrize(
    ("launches", "copies"),
    [
        ([launch("a"), launch("b", "a", in_place=True), launch("y", "b")], 1),
        ([launch("a"), launch("b", "a"), launch("y", "b")], 2),
        ([launch("a"), launch("b", "aa", in_place=True), launch("y", "b")], 2),
        ([launch("a"), launch("b", "a", in_place=True), launch("y", "ab")], 2),
        ([launch("b"), launch("a", "b"), launch("b", "a", in_place=True), launch("y", "b")], 2),
    ],
    ids=["in place", "permuted", "bound twice", "read later", "half written"],
)
def test_a_result_takes_the_bytes_of_a_dying_operand(launches, copies):
    loops = packed(program({"a": ROWS, "b": ROWS}, *launches))
    assert height(loops.plan, at(3, 5)) == live_bytes(loops, at(3, 5)) == copies * 3 * 5 * 64


def test_each_thread_has_scratch_for_one_launch_only():
    loops = packed(program({"a": 64}, launch("a", scratch=100), launch("y", "a", scratch=200)))
    assert [x.kernel.scratch_bytes.value for x in loops.launches] == [128, 256]
    assert height(loops.plan, at(threads=5)) == 64 + 5 * 256
    assert {x.scratch for x in loops.launches} < {block.name for block in loops.blocks}


def test_a_kernel_that_is_launched_twice_stays_one_kernel():
    twice = launch("y", scratch=64)
    assert len(packed(program({}, twice, twice)).kernels) == 1


def test_launches_are_reordered_for_a_lower_peak_under_pack_alone():
    sizes = {"a": ROWS, "b": ROWS, "c": ROWS, "p": BATCH * 64, "q": BATCH * 64, "r": BATCH * 64}
    order = [*map(launch, "abc"), *map(launch, "pqr", "abc"), launch("y", "pqr")]
    loops = program(sizes, *order)
    assert [x.buffers[0] for x in packed(loops).launches] == list("apbqcry")
    assert [x.buffers[0] for x in plan_memory(loops, "color", 2).launches] == list("abcpqry")


def test_an_order_that_cannot_be_bettered_is_kept():
    loops = program({"a": ROWS, "b": ROWS}, launch("b"), launch("a"), launch("y", "ab"))
    assert [x.buffers[0] for x in packed(loops).launches] == list("bay")


def encoder(layers):
    sizes, launches = {"x0": ROWS * 6}, [launch(["x0"])]
    for n in range(layers):
        x, q, p, c, y, h, out = *(f"{letter}{n}" for letter in "xqpcyh"), f"x{n + 1}"
        sizes |= {q: ROWS * 18, p: ROWS * LENGTH, c: ROWS * 6, y: ROWS * 6, h: ROWS * 24}
        sizes[out] = ROWS * 6
        launches += [
            launch([q], [x], scratch=20000),
            launch([p], [q], scratch=4096),
            launch([c], [p, q]),
            launch([y], [c, x], in_place=True, scratch=9000),
            launch([h], [y]),
            launch([out], [h, y], scratch=9000),
        ]
    return program(sizes, *launches)


def test_one_plan_stays_near_the_bound_as_the_peak_moves_with_the_shape():
    loops = packed(encoder(6))
    for shape in [(1, 1), (1, 16), (1, 500), (16, 40), (8, 256), (100, 3)]:
        assert height(loops.plan, at(*shape)) <= 1.05 * live_bytes(loops, at(*shape))


def test_repeated_layers_add_no_slots():
    few, many = (sum(map(len, packed(encoder(n)).plan.arrangements)) for n in (40, 120))
    assert many == few < 150
