from support.toy_stages import fused, spelled, toy, toy_check

from tenfuse.base.options import Options
from tenfuse.fusion.boundaries import boundaries
from tenfuse.fusion.partition import Partition
from tenfuse.fusion.refusals import NoCommonTensor


def reasons(program, policy, judge=None, **options):
    fusion = fused(program, policy, judge, **options)
    names = spelled(program, fusion.groups)
    found = boundaries(program, fusion.check.scheduler, Options(policy, **options), fusion)
    return {(names[b.producer], names[b.consumer]): str(b.reason) for b in found}


def test_a_cycle_names_the_operators_in_the_way():
    found = reasons(toy("A:0 B:A C:A,B"), "greedy", lambda names: "B" not in names)
    assert found.keys() == {("A", "B"), ("A", "C"), ("B", "C")}
    assert found["A", "C"] == "B must run between them"
    assert "share no axis" in found["A", "B"]


def test_the_cap_is_named_with_its_value():
    found = reasons(toy("A:0 B:A C:B"), "greedy", max_ops=2)
    assert found == {("AB", "C"): "together they hold 3 operators, over max_ops=2"}


def test_a_slower_fusion_says_by_how_much():
    [reason] = reasons(toy("A:0 B:A"), "search", lambda names: 1000).values()
    assert reason.startswith("one kernel would not be faster")
    assert "the cost model gives 1,801,000.0000 ms fused and 1,602,000.0000 ms apart" in reason


def test_a_policy_that_ignores_the_model_takes_the_blame():
    [reason] = reasons(toy("A:0 B:A"), "none").values()
    assert reason.startswith("fusion='none' left them apart")


def test_strangers_are_refused():
    check = toy_check(toy("A:0 B:1"))
    partition = Partition(check.flow)
    assert check.refusal(partition, *partition.ordered()) == NoCommonTensor()
