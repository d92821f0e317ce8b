import zlib

import pytest
from support.toy_stages import fused, kernels, random_toy, spelled, toy, toy_check

from benchmarks.synthetic import deep_mlp
from tenfuse.backends import backend_for
from tenfuse.base.options import Options
from tenfuse.expr import Op
from tenfuse.frontends.onnx import import_onnx
from tenfuse.fusion.check import Check
from tenfuse.fusion.partition import Partition
from tenfuse.fusion.recombine import recombine
from tenfuse.fusion.search import search
from tenfuse.fusion.subgroups import list_groups
from tenfuse.ir.stages import Reduce
from tenfuse.pipeline import to_stages
from tenfuse.system.target import host_target

SUM = Reduce(Op.ADD, ())


def capricious(names):
    """Refuses a third of all groups and slows another third, with no regard to their parts."""
    return (False, True, 2000)[zlib.crc32(names.encode()) % 3]


def test_search_escapes_the_local_optimum_of_greedy():
    program = toy("A:0 B:A C:B D:C", {"A": 80})
    assert kernels(program, "greedy", max_ops=2) == ["A", "BC", "D"]
    assert kernels(program, "search", max_ops=2) == ["AB", "CD"]


def test_a_slower_fusion_is_left_out():
    program = toy("A:0 B:A C:B")
    assert kernels(program, "search", lambda names: 5000 * ("C" in names)) == ["AB", "C"]


@pytest.mark.parametrize(("loss", "expected"), [(2, ["AB", "CD"]), (20, ["A", "B", "C", "D"])])
def test_a_tie_goes_to_fewer_kernels(loss, expected):
    # Each fusion saves 801 of 1,602 seconds before its extra cost.
    assert kernels(toy("A:0 B:A C:1 D:C"), "search", lambda names: 801 + loss) == expected


def test_a_kernel_is_found_though_all_of_its_parts_are_refused():
    # In each layer V and the shared mask M stand in the middle of the chain, by position.
    layer = "Q{n}:{x} S{n}:Q{n} {mask} A{n}:S{n},M X{n}:A{n} E{n}:A{n},X{n} Z{n}:E{n} "
    layer += "D{n}:E{n},Z{n} V{n}:{x} O{n}:D{n},V{n} "
    text = layer.format(n=1, x=0, mask="L:1 M:L") + layer.format(n=2, x="O1", mask="")
    program = toy(text, kinds={f"{name}{n}": SUM for name in "QSXZVO" for n in (1, 2)})
    wanted = {"".join(f"{name}{n}" for name in "SAXEZDO") for n in (1, 2)}
    assert not wanted & set(kernels(program, "greedy", wanted.__contains__))
    assert wanted <= set(kernels(program, "search", wanted.__contains__))


def test_siblings_far_apart_share_a_kernel():
    program = toy("A:0 B:1 C:B D:C E:0 F:A,D,E")
    assert "AE" in kernels(program, "search", lambda names: names == "AE")


@pytest.mark.parametrize("judge", [None, capricious])
def test_search_is_valid_and_never_slower_than_greedy(judge):
    for seed in range(30):
        program, cap = random_toy(seed, 30), (None, 2, 3, 5)[seed % 4]
        greedy = fused(program, "greedy", judge, max_ops=cap)
        assert fused(program, "search", judge, max_ops=cap).seconds <= greedy.seconds


def test_recombining_joins_changes_that_each_lose_alone():
    program = toy("A:0 B:A C:B D:C E:D F:E")
    check = toy_check(program, max_ops=2)
    plan = [frozenset(group) for group in ({0}, {1, 2}, {3, 4}, {5})]
    check.seconds(frozenset(group) for group in ({0, 1}, {2, 3}, {4, 5}))
    assert spelled(program, recombine(check, plan)) == ["AB", "CD", "EF"]


def test_recombining_makes_no_cycle_out_of_groups_that_each_make_none():
    for seed in range(40):
        check = toy_check(random_toy(seed, 16), capricious, max_ops=4)
        for group in list_groups(check, frozenset(range(16)), 10**6):
            check.verdict(group)
        assert check.fault(recombine(check, Partition(check.flow).ordered())) is None


def test_the_questions_to_the_scheduler_grow_linearly():
    def stages_seen(count):
        scheduler = fused(random_toy(0, count), "search", max_ops=6).check.scheduler
        return scheduler.stages_seen

    assert stages_seen(1000) < 13 * stages_seen(100)


@pytest.mark.parametrize("policy", ["none", "greedy", "search", "exact"])
def test_a_program_with_no_stage_has_no_kernel(policy):
    assert kernels(toy(""), policy) == []


def test_a_large_program_keeps_its_chains():
    layer = "Q{n}:{x} S{n}:Q{n} X{n}:S{n} E{n}:S{n},X{n} Z{n}:E{n} D{n}:E{n},Z{n} O{n}:D{n} "
    text = "".join(layer.format(n=n, x=f"O{n - 1}" if n else 0) for n in range(10))
    program = toy(text, kinds={f"{name}{n}": SUM for name in "QXZO" for n in range(10)})

    def within_a_layer(names):
        return len(set(filter(str.isdigit, names))) == 1

    hasty, thorough = (toy_check(program, within_a_layer) for _ in range(2))
    plan = search(hasty).ordered()
    assert hasty.fault(plan) is None and len(plan) == 10
    assert hasty.seconds(plan) == thorough.seconds(search(thorough, thorough=True).ordered())


def test_repeated_layers_are_planned_once_and_in_short_runs():
    def planned(layers):
        backend = backend_for(host_target(), Options(threads=2))
        program = to_stages(import_onnx(deep_mlp(layers)), backend)
        check = Check(program, backend.scheduler(program), None)
        assert len(search(check).ordered()) <= layers // 6
        return len(check.scheduler._answers)

    assert planned(96) < 2 * planned(24)
