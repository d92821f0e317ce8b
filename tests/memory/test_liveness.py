from dataclasses import replace

from support.memory_programs import blocks, body, kernel, step

from tenfuse.memory.liveness import Branch, Loop, liveness
from tenfuse.memory.steps import kernel_steps


def alive(*steps):
    live = liveness(steps)
    return ["".join(sorted(live.names[block] for block in each)) for each in live.alive]


def test_a_block_lives_from_its_first_write_to_its_last_read():
    assert alive(step("a"), step("b", "a"), step("c"), step("", "b")) == ["a", "ab", "bc", "b"]


def test_a_block_is_dead_until_it_is_defined_again():
    assert alive(step("a"), step("b"), step("a"), step("", "a")) == ["a", "b", "a", "a"]


def test_a_block_that_is_written_in_parts_lives_from_the_first_part():
    assert alive(step("b"), step("", "a"), step("c"), step("", "a")) == ["b", "a", "ac", "a"]


def test_a_block_made_outside_a_loop_and_read_in_it_lives_for_the_whole_loop():
    loop = Loop((step("b", "a"), step("c", "b")))
    assert alive(step("a"), loop, step("d")) == ["a", "ab", "abc", "d"]


def test_a_block_carried_between_iterations_lives_for_the_whole_loop():
    assert alive(Loop((step("b"), step("", "a"), step("c")))) == ["ab", "a", "ac"]


def test_a_block_filled_by_a_loop_and_read_after_it_lives_for_the_whole_loop():
    assert alive(Loop((step("b"), step("a"))), step("", "a")) == ["ab", "a", "a"]


def test_a_block_made_in_an_outer_loop_lives_for_the_inner_loop_alone():
    inner = Loop((step("", "a"), step("b")))
    assert alive(Loop((step("c"), step("a"), inner, step("d")))) == ["c", "a", "a", "ab", "d"]


def test_the_arms_of_a_branch_do_not_see_each_other():
    branch = Branch(((step("b"), step("", "b")), (step("c", "a"),)))
    assert alive(step("a"), branch) == ["a", "b", "b", "ac"]


def test_a_block_defined_in_one_arm_survives_the_other():
    branch = Branch(((step("b"), step("a")), (step("c"),)))
    assert alive(step("a"), branch, step("", "a")) == ["a", "b", "a", "ac", "a"]


def test_a_kernel_gives_its_phases_loops_and_branches():
    steps = (step("a"), Loop((Branch(((step("b", "a", ["ba"]),), ())),)))
    assert kernel_steps(kernel(blocks({"a": 4, "b": 4}), steps)) == steps


def test_a_statement_outside_any_phase_keeps_its_blocks_alive():
    (phase,) = body([step("", "ax")])
    bare = replace(kernel(blocks({"a": 4})), body=phase.body)
    assert kernel_steps(bare) == (step("", "a"),)
