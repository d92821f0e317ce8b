from itertools import pairwise

import pytest
from support.toy_stages import S, kernels, spelled, toy

from tenfuse.fusion.greedy import comparable_sizes, ranked_pairs
from tenfuse.fusion.partition import Dataflow, Partition
from tenfuse.ir.stages import Join

CHAIN = "A:0 B:A C:B D:C"


def order_of_pairs(program, groups=None):
    partition = Partition(Dataflow(program), groups and map(frozenset, groups))
    pairs = ranked_pairs(partition, comparable_sizes(program))
    return spelled(program, [first | second for first, second in pairs])


def test_more_memory_saved_comes_first():
    assert order_of_pairs(toy(CHAIN, {"B": 50, "C": 200})) == ["CD", "AB", "BC"]


def test_memory_saved_counts_every_common_tensor():
    program = toy("A:0 B:A C:B,1 D:C,1", {"A": 150, "B": 120})
    assert order_of_pairs(program) == ["CD", "AB", "BC"]


def test_two_readers_of_one_input_pair_up():
    assert kernels(toy("A:0 B:1 C:0"), "greedy") == ["B", "AC"]


def test_the_nearer_pair_wins_a_tie():
    assert order_of_pairs(toy("A:0 B:1 C:A,B")) == ["BC", "AC"]


def test_the_earlier_pair_wins_the_last_tie():
    assert order_of_pairs(toy(CHAIN)) == ["AB", "BC", "CD"]


def test_the_proximity_of_groups_is_between_their_farthest_members():
    # AC ends right before D, but begins further from it than B does.
    program = toy("A:0 B:1 C:A D:B,C")
    assert order_of_pairs(program, [{1}, {0, 2}, {3}]) == ["BD", "ACD"]


def test_groups_of_equal_proximity_go_by_their_smaller_then_their_larger_id():
    program = toy("A:0 B:1 C:2 D:A E:B,C F:D,E")
    assert order_of_pairs(program, [{0, 3}, {1}, {2}, {4, 5}]) == ["CEF", "BEF", "ADEF"]
    program = toy("A:0 B:0 C:0 D:A")
    assert order_of_pairs(program, [{1}, {2}, {0, 3}]) == ["BC", "ABD", "ACD"]


@pytest.mark.parametrize(
    ("typical", "first"), [(16, "AB"), (767, "AB"), (768, "BC"), (769, "BC"), (4096, "BC")]
)
def test_symbolic_sizes_compare_at_the_typical_size_then_at_a_large_one(typical, first):
    program = toy("A:0 B:A C:B", {"A": 768 * S, "B": S * S}, typical=typical)
    assert order_of_pairs(program)[0] == first


def test_a_provably_larger_size_wins_where_the_typical_sizes_tie():
    program = toy("A:0 B:A C:B", {"A": S * 8, "B": S * S * 8}, typical=1)
    assert order_of_pairs(program) == ["BC", "AB"]


@pytest.mark.parametrize(
    ("sizes", "expected"), [({}, ["ABC", "D"]), ({"B": 50, "C": 200}, ["AB", "CD"])]
)
def test_the_order_decides_when_the_ends_may_not_share_a_kernel(sizes, expected):
    program = toy(CHAIN, sizes)
    assert kernels(program, "greedy") == ["ABCD"]
    assert kernels(program, "greedy", lambda names: not {"A", "D"} <= set(names)) == expected
    assert kernels(program, "greedy", max_ops=3) == expected


def test_a_pair_with_a_path_around_it_is_not_listed():
    program = toy("A:0 B:A C:A,B")
    assert order_of_pairs(program) == ["BC", "AB"]
    assert kernels(program, "greedy", lambda names: "B" not in names) == ["A", "B", "C"]


def test_a_cycle_that_an_earlier_fusion_made_possible_is_refused():
    # AD and BC each pass alone. Together, each would wait for the other.
    program = toy("A:0 B:1 C:A,B D:A,B")
    assert {"AD", "BC"} <= set(order_of_pairs(program))
    assert kernels(program, "greedy", lambda names: names in ("AD", "BC")) == ["A", "BC", "D"]


def test_a_pair_that_failed_the_check_waits_for_the_next_round():
    # BC is refused alone, so CD goes before ABC is ever tried.
    program = toy(CHAIN)
    assert kernels(program, "greedy", lambda names: names in ("AB", "CD", "ABC")) == ["AB", "CD"]


def test_there_are_at_most_ten_rounds():
    # Only the group of A may grow, so each round lists one pair.
    letters = "ABCDEFGHIJKLMN"
    program = toy("A:0 " + " ".join(f"{b}:{a}" for a, b in pairwise(letters)))
    assert kernels(program, "greedy", lambda names: "A" in names) == ["ABCDEFGHIJK", *"LMN"]


def test_max_ops_counts_operators_and_not_stages():
    program = toy("A:0 B:A C:B D:C E:D", sources={"B": "A", "C": "A", "D": None})
    assert kernels(program, "greedy", max_ops=1) == ["ABCD", "E"]


def test_a_join_stays_alone():
    program = toy("A:0 B:0 J: C:J", kinds={"J": Join(("A", "B"))})
    assert kernels(program, "greedy") == ["AB", "J", "C"]


def test_none_gives_each_operator_a_kernel():
    program = toy("A:0 B:A C:A,B D:C E:D", sources={"B": "A", "C": "A"})
    assert kernels(program, "none") == ["ABC", "D", "E"]
    assert kernels(program, "none", lambda names: names == "ABC") == ["ABC", "D", "E"]
    assert kernels(program, "none", lambda names: "C" not in names) == ["AB", "C", "D", "E"]
