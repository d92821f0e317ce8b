from dataclasses import replace

import pytest
from support.memory_programs import BATCH, LENGTH, at, blocks, launch, one_kernel, program, step

from tenfuse.expr import constant, maximum
from tenfuse.ir.memory import Block
from tenfuse.memory.arrangement import height, offsets
from tenfuse.memory.color_blocks import color_blocks
from tenfuse.memory.interference import interference
from tenfuse.memory.liveness import Branch, Loop, liveness
from tenfuse.memory.plan_memory import plan_memory


def colors(*steps):
    live = liveness(steps)
    found = color_blocks(interference(live), ["main"] * len(live.names))
    return ["".join(live.names[block] for block in color) for color in found]


def test_a_block_takes_the_smallest_free_color():
    assert colors(step("abc"), step("d", "b"), step("e", "bd"), step("f", "d")) == [
        "ad",
        "bf",
        "ce",
    ]


def test_blocks_are_colored_in_the_order_of_first_write():
    assert colors(step("z"), step("y", "z"), step("x", "y")) == ["zx", "y"]


def test_a_block_with_no_edges_is_colored_too():
    assert colors(step("a")) == ["a"]
    assert colors(step("ab"), step("c")) == ["ac", "b"]


def test_a_loop_keeps_apart_what_straight_code_lets_share():
    chain = (step("b", "a"), step("c", "b"))
    assert colors(step("a"), *chain) == ["ac", "b"]
    assert colors(step("a"), Loop(chain)) == ["a", "b", "c"]


def test_the_arms_of_a_branch_share():
    assert colors(step("a"), Branch(((step("b", "a"),), (step("c", "a"),)))) == ["a", "bc"]


def test_a_color_is_as_large_as_the_symbolic_maximum_of_its_members():
    square, row = LENGTH * LENGTH * 64, LENGTH * 768 * 64
    sizes = {"a": square, "b": BATCH * 64, "c": row, "d": BATCH * 128}
    chain = launch("a"), launch("b", "a"), launch("c", "b"), launch("d", "c")
    plan = plan_memory(program(sizes, *chain), "color", 1).plan
    assert [[(slot.members, slot.size) for slot in slots] for slots in plan.arrangements] == [
        [(("a", "c"), maximum(square, row)), (("b", "d"), BATCH * 128)]
    ]
    assert height(plan, at(1, 10)) == 10 * 768 * 64 + 128
    assert offsets(plan, at(1, 1000)) == {"a": 0, "c": 0, "b": 64_000_000, "d": 64_000_000}


def test_sizes_play_no_part():
    scratch = blocks({"a": 6400, "b": 64, "c": 64, "d": 6400})
    (kernel,) = plan_memory(one_kernel(scratch, [step("ab"), step("cd")]), "color", 1).kernels
    assert kernel.scratch_bytes.value == 12800


@pytest.mark.parametrize("mode", ["color", "pack"])
def test_blocks_of_different_spaces_never_share(mode):
    scratch = [Block(name, constant(64), space) for name, space in zip("abc", "xyx", strict=True)]
    steps = [step("a"), step("b", "a", ["ba"]), step("c")]
    (kernel,) = plan_memory(one_kernel(tuple(scratch), steps), mode, 1).kernels
    assert kernel.offsets["a"] == kernel.offsets["c"] != kernel.offsets["b"]


@pytest.mark.parametrize("mode", ["none", "color", "pack"])
def test_no_dead_allocation_is_left(mode):
    loops = one_kernel(blocks({"a": 64, "unused": 6400}), [step("a")])
    planned = plan_memory(replace(loops, blocks=blocks({"unread": 6400})), mode, 1)
    assert [block.name for block in planned.kernels[0].scratch] == ["a"]
    assert [block.name for block in planned.blocks] == [planned.launches[0].scratch]
    assert height(planned.plan, at(threads=1)) == 64
