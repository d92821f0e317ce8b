"""Random graphs give NumPy's results under every option. `support/fuzz.py` shrinks a failure."""

import subprocess
import sys
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from support.fuzz import WrongResult, asan_environment, check, check_lowering, random_case
from support.random_extremes import extreme_case
from support.reference import expected_outputs
from support.shrink import shrink

from tenfuse.base.dtypes import DType
from tenfuse.base.options import FUSION_POLICIES, MEMORY_MODES
from tenfuse.expr import Op
from tenfuse.ir import graph as g
from tenfuse.ir.control import Loop
from tenfuse.ir.flow import Choose, Repeat, defined, segments
from tenfuse.lower.split_graph import split_graph
from tenfuse.system.target import runnable_targets

QUICK, SLOW, SANITIZED = range(14), range(14, 112), range(112, 124)
FLOWS = range(19, 33)
EXTREMES = {"empty": 8, "crowded": 3, "non-finite": 8}
PAIRED = 92, 142, 180, 198, 246, 366, 447, 742


@pytest.mark.parametrize("seed", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in SLOW)])
def test_a_random_graph_gives_what_numpy_gives(seed):
    check(random_case(seed))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "seed"),
    [(kind, seed) for kind, count in EXTREMES.items() for seed in range(count)],
)
def test_a_random_graph_at_the_edges_gives_what_numpy_gives(kind, seed):
    check(extreme_case(kind, seed))


@pytest.mark.slow
@pytest.mark.parametrize("seed", PAIRED)
def test_products_summed_in_pairs_give_what_numpy_gives(seed):
    compiled = check(replace(random_case(seed), pairs=True, cpu=runnable_targets()[-1]))
    assert any("sums in pairs" in kernel.notes for kernel in compiled.linked.kernels)


@pytest.mark.slow
@pytest.mark.parametrize("seed", FLOWS)
def test_random_branches_and_loops_give_what_numpy_gives(seed):
    check(random_case(seed, flow=True))


@pytest.mark.slow
def test_the_seeds_cover_every_kind_of_branch_and_loop():
    flows = [split_graph(random_case(seed, flow=True).graph) for seed in FLOWS]
    steps = [step for x in flows for segment in segments(x.main) for step in segment.steps]
    branches, loops = ([x for x in steps if isinstance(x, kind)] for kind in (Choose, Repeat))
    assert {isinstance(x.condition, int) for x in branches} == {False, True}
    assert {bool(defined(x)) for x in branches} == {False, True}
    assert {bool(defined(x)) for x in loops} == {False, True}
    assert {x.conditional for x in loops} == {False, True}
    assert {row.reverse for x in loops for row in x.rows} == {False, True}


@pytest.mark.parametrize("seed", range(200, 260))
def test_lowering_keeps_the_meaning_and_stays_in_bounds(seed):
    check_lowering(random_case(seed))


@pytest.mark.slow
def test_no_kernel_touches_memory_that_is_not_its_own():
    seeds = [str(SANITIZED.start), str(SANITIZED.stop)]
    command = [sys.executable, "-m", "support.fuzz", *seeds, "--no-shrink"]
    done = subprocess.run(command, env=asan_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[:4000]


@pytest.mark.slow
def test_the_seeds_cover_every_straight_primitive_and_option_with_tight_tolerances():
    cases = [random_case(seed) for seed in (*QUICK, *SLOW)]
    nodes = [node for case in cases for node in case.graph.nodes]
    straight = set(get_args(g.Primitive)) - {g.Control, g.Result, g.Overwrite}
    assert {type(node.primitive) for node in nodes} == straight
    assert {node.dtype for node in nodes} == set(DType)
    assert {case.cpu for case in cases} == set(runnable_targets())
    modes = {(case.options.fusion, case.options.memory) for case in cases}
    assert len(modes) == len(FUSION_POLICIES) * len(MEMORY_MODES)
    assert any(x.size == 0 for case in cases for feeds in case.calls for x in feeds.values())
    shares = [
        wanted.tolerance / largest
        for case in cases
        for wanted in expected_outputs(case.graph, case.calls[0]).values()
        if wanted.array.dtype == np.float32 and (largest := np.abs(wanted.array).max(initial=0)) > 0
    ]
    assert np.median(shares) < 2e-5


def has_exp(case):
    return any(node.primitive == g.Elementwise(Op.EXP) for node in case.graph.nodes)


def test_a_failure_shrinks_to_the_node_that_causes_it():
    case = next(case for case in map(random_case, range(99)) if has_exp(case))
    small = shrink(case, has_exp)
    small.graph.verify()
    assert [node.primitive for node in small.graph.nodes] == [g.Input(0), g.Elementwise(Op.EXP)]
    assert (len(small.calls), small.options.fusion) == (1, "none")


def test_a_failure_shrinks_to_the_loop_that_causes_it():
    def has_loop(case):
        return any(isinstance(node.primitive, Loop) for node in case.graph.nodes)

    cases = (random_case(seed, flow=True) for seed in range(99))
    case = next(case for case in cases if has_loop(case) and len(case.graph.nodes) > 30)
    small = shrink(case, has_loop)
    split_graph(small.graph).verify()
    assert len(small.graph.nodes) < len(case.graph.nodes) / 2


def test_a_slightly_wrong_function_is_caught(monkeypatch):
    case = shrink(next(case for case in map(random_case, range(99)) if has_exp(case)), has_exp)

    def off(graph, feeds):
        outputs = expected_outputs(graph, feeds)
        return {name: replace(x, array=x.array * 1.00001) for name, x in outputs.items()}

    monkeypatch.setattr("support.fuzz.expected_outputs", off)
    with pytest.raises(WrongResult):
        check(case)
