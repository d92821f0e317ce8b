import itertools
import random

import pytest
from support.toy_stages import random_toy, spelled, toy

from tenfuse.fusion.partition import Dataflow, Partition, sort_groups


def merged(groups, pair):
    return [group for group in groups if group not in pair] + [pair[0] | pair[1]]


@pytest.mark.parametrize("seed", range(20))
def test_local_answers_agree_with_a_sort_of_the_whole_graph(seed):
    flow, draw = Dataflow(random_toy(seed, 14)), random.Random(seed)
    partition = Partition(flow)
    for _ in range(40):
        groups = partition.ordered()
        mergeable = set()
        for pair in itertools.combinations(groups, 2):
            acyclic = sort_groups(flow, merged(groups, pair), min) is not None
            assert acyclic == (not partition.between(pair))
            if acyclic and flow.touched(pair[0]) & flow.touched(pair[1]):
                mergeable.add(pair)
        assert sorted(map(str, partition.pairs())) == sorted(map(str, mergeable))

        old = draw.sample(groups, min(2, len(groups)))
        sides = {stage: draw.random() < 0.3 for group in old for stage in group}
        new = [frozenset(s for s in sides if sides[s] == side) for side in set(sides.values())]
        after = [group for group in groups if group not in old] + new
        changed = partition.replace(old, new)
        assert changed == (sort_groups(flow, after, min) is not None)
        assert set(partition.ordered()) == set(after if changed else groups)


def test_pieces_are_held_together_by_inputs_as_well_as_by_edges():
    program = toy("A:0 B:1 C:0 D:B E:2")
    assert spelled(program, Dataflow(program).pieces(frozenset(range(5)))) == ["AC", "BD", "E"]
