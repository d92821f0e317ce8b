import sys
import zlib

import pytest
from support.toy_stages import every_plan, fused, kernels, random_toy, toy, toy_check

from tenfuse import ResourceError
from tenfuse.fusion import exact
from tenfuse.fusion.search import search


def erratic(names):
    code = zlib.crc32(names.encode())
    return False if code % 3 == 0 else code % 1500


@pytest.fixture
def poor_start(monkeypatch):
    """The solver starts from single stages, so that the answer is its own work."""
    monkeypatch.setattr(exact, "search", lambda check, thorough: exact.Partition(check.flow))


@pytest.mark.parametrize("seed", range(24))
def test_exact_agrees_with_brute_force(seed, poor_start):
    fusion = fused(random_toy(seed, 7), "exact", erratic, max_ops=(None, 2, 3)[seed % 3])
    assert fusion.proven is True
    assert fusion.seconds == min(map(fusion.check.seconds, every_plan(fusion.check)))


def test_groups_that_would_wait_for_each_other_are_not_both_taken(poor_start):
    program = toy("A:0 B:1 C:A,B D:A,B")
    judge = {"AD": 0, "BC": -10}
    assert kernels(program, "exact", lambda names: judge.get(names, False)) == ["A", "BC", "D"]


def test_a_large_graph_is_solved_by_regions_and_is_unproven(monkeypatch, caplog):
    monkeypatch.setattr(exact, "WHOLE_STAGES", 1000)
    program = random_toy(1, 60)
    fusion = fused(program, "exact", erratic, max_ops=6)
    assert fusion.proven is False
    assert "region by region" in caplog.text
    assert fusion.seconds < fused(program, "search", erratic, max_ops=6).seconds


def test_when_time_runs_out_the_best_so_far_is_unproven(caplog):
    check = toy_check(random_toy(1, 12), erratic)
    partition, proven = exact.solve_exactly(check, time_limit=0)
    assert proven is False
    assert "ran out" in caplog.text
    assert partition.ordered() == search(toy_check(check.program, erratic)).ordered()


def test_a_missing_solver_names_its_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "highspy", None)
    with pytest.raises(ResourceError, match="pip install highspy"):
        fused(toy("A:0"), "exact")
