from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.memory_programs import LENGTH, at, blocks, launch, one_kernel, program, step, trees

from tenfuse.expr import ZERO, constant
from tenfuse.ir.memory import MemoryPlan, Slot
from tenfuse.ir.signature import BrokenIR
from tenfuse.memory.check_plan import check_offsets, check_plan, live_bytes
from tenfuse.memory.liveness import Branch, Loop, each_step
from tenfuse.memory.plan_memory import plan_memory

SIZES = {"a": 128, "b": 128}
UPDATE = step("b", "a", ["ba"])


@pytest.mark.parametrize(
    ("steps", "offset", "finding"),
    [
        ([step("a"), step("b", "a")], 0, "same step"),
        ([step("a"), step("b"), step("", "a")], 64, "needed after"),
        ([step("a"), Loop((step("", "a"), step("b")))], 0, "needed after"),
        ([step("a"), Branch(((), (step("b"),))), step("", "a")], 0, "needed after"),
        ([step("a"), UPDATE], 64, "same step"),
        ([step("a"), UPDATE, step("", "a")], 0, "needed after"),
        ([step("a"), step("b")], 8, "aligned"),
        ([step("a"), step("b")], 192, "outside"),
    ],
)
def test_a_broken_plan_is_caught(steps, offset, finding):
    check_offsets(steps, SIZES, {"a": 0, "b": 128}, 256)
    with pytest.raises(BrokenIR, match=finding):
        check_offsets(steps, SIZES, {"a": 0, "b": offset}, 256)


def damages(steps, cells):
    """Run the steps on a memory in which each block is one cell."""
    memory, written = {}, set()
    for each in steps:
        if len({cells[name] for name in each.uses}) < len(each.uses):
            return True
        if any(memory[cells[name]] != name for name in (each.uses - each.defines) & written):
            return True
        memory |= {cells[name]: name for name in each.uses}
        written |= each.uses
    return False


@settings(max_examples=100)
@given(trees(), st.lists(st.integers(0, 5), min_size=6, max_size=6))
def test_the_checker_agrees_with_a_run_of_straight_code(tree, numbers):
    steps = [replace(each, overwrites=()) for each in each_step(tree)]
    offsets = {name: 64 * cell for name, cell in zip("abcdef", numbers, strict=True)}
    if damages(steps, offsets):
        with pytest.raises(BrokenIR):
            check_offsets(steps, dict.fromkeys(offsets, 64), offsets, 384)
    else:
        check_offsets(steps, dict.fromkeys(offsets, 64), offsets, 384)


def test_an_arrangement_that_holds_at_one_shape_only_is_caught_at_another():
    loops = program({"a": LENGTH, "b": 64}, launch("a"), launch("b", "a"))
    slots = Slot(("a",), constant(128), ()), Slot(("b",), constant(64), (0,))
    loops = replace(loops, plan=MemoryPlan((slots,)))
    check_plan(loops, [at(length=128)])
    with pytest.raises(BrokenIR, match="overlaps"):
        check_plan(loops, [at(length=129)])


def test_broken_scratch_is_caught():
    loops = plan_memory(one_kernel(blocks(SIZES), [step("ab")]), "pack", 1)
    (only,) = loops.launches
    kernel = replace(only.kernel, offsets={"a": ZERO, "b": ZERO})
    with pytest.raises(BrokenIR, match="overlaps"):
        check_plan(replace(loops, launches=(replace(only, kernel=kernel),)), [at()])


def test_the_bound_counts_scratch_and_leaves_out_inputs_and_outputs():
    chain = launch("a", "x"), launch("b", "a", scratch=64), launch("c", "b"), launch("y", "c")
    loops = plan_memory(program({"a": 1000, "b": 10, "c": 1100}, *chain), "none", 1)
    assert live_bytes(loops, at(threads=1)) == 1110
    assert live_bytes(loops, at(threads=4)) == 1010 + 4 * 64
