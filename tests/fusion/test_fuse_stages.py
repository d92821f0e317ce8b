"""The policies through the real lowering, scheduler and cost model."""

import cProfile
import statistics

import pytest
from support.programs import stages_of
from support.toy_stages import every_plan

from benchmarks.graphs import random_program, transformer
from benchmarks.policies import excess_over_exact, fuse
from tenfuse.base.dtypes import DType
from tenfuse.base.options import Options
from tenfuse.expr import Op
from tenfuse.expr.node import forget
from tenfuse.frontends.builder import Builder
from tenfuse.frontends.primitives import cast, elementwise
from tenfuse.fusion.greedy import comparable_sizes, ranked_pairs
from tenfuse.fusion.partition import Partition


def fused(graph, policy, **options):
    options = Options(policy, **options)
    fusion = fuse(stages_of(graph, options), options)
    fusion.verify()
    return fusion


def chain(steps, rows):
    builder = Builder()
    x = builder.input("x", DType.FLOAT32, (rows, 4096))
    for name, step in zip("ABCD", steps, strict=True):
        with builder.operator(name, step.name):
            x = cast(x, step) if isinstance(step, DType) else elementwise(step, x)
    return builder.finish({"y": x})


def spelled(fusion, groups=None):
    return ["".join(fusion.check.names(group)) for group in groups or fusion.groups]


@pytest.mark.parametrize(
    ("steps", "order", "capped"),
    [
        ((Op.EXP, Op.SQRT, Op.TANH, Op.ERF), ["AB", "BC", "CD"], ["ABC", "D"]),
        ((Op.EXP, DType.FLOAT16, DType.FLOAT64, Op.SQRT), ["CD", "AB", "BC"], ["AB", "CD"]),
    ],
)
def test_greedy_on_a_chain(steps, order, capped):
    graph = chain(steps, "n")
    fusion = fused(graph, "greedy")
    pairs = ranked_pairs(Partition(fusion.check.flow), comparable_sizes(fusion.check.program))
    assert spelled(fusion, [first | second for first, second in pairs]) == order
    assert spelled(fusion) == ["ABCD"]
    assert spelled(fused(graph, "greedy", max_ops=3)) == capped
    assert spelled(fused(graph, "none")) == ["A", "B", "C", "D"]


def test_search_and_exact_cut_a_chain_where_it_is_narrow():
    graph = chain((DType.FLOAT16, DType.FLOAT32, Op.EXP, Op.SQRT), 4096)
    assert spelled(fused(graph, "greedy", max_ops=2)) == ["A", "BC", "D"]
    assert spelled(fused(graph, "search", max_ops=2)) == ["AB", "CD"]
    exact = fused(graph, "exact", max_ops=2)
    assert (spelled(exact), exact.proven) == (["AB", "CD"], True)


@pytest.mark.parametrize("seed", range(6))
def test_exact_agrees_with_brute_force(seed):
    fusion = fused(random_program(seed, 5), "exact", max_ops=(2, 3, None)[seed % 3])
    assert fusion.proven is True
    best = min(map(fusion.check.seconds, every_plan(fusion.check)))
    assert fusion.seconds == pytest.approx(best, rel=1e-9)


def test_a_mask_that_every_layer_reads_splits_no_attention():
    fusion = fused(transformer(2), "search")
    kinds = [[name.split("_")[0] for name in fusion.check.names(g)] for g in fusion.groups]
    attentions = [each for each in kinds if "Softmax" in each]
    assert len(attentions) == 2
    assert all(each.count("MatMul") >= 2 for each in attentions)


@pytest.mark.slow
def test_search_is_within_a_hundredth_of_exact_where_greedy_is_not():
    greedy, search, proven = zip(*map(excess_over_exact, range(200)), strict=True)
    assert all(proven)
    assert all(-1e-9 <= found <= first + 1e-9 for first, found in zip(greedy, search, strict=True))
    assert statistics.mean(search) < 0.01
    assert sum(excess >= 0.05 for excess in greedy) >= 40


@pytest.mark.slow
def test_the_work_of_fusing_grows_in_step_with_the_graph():
    def calls(layers):
        program, profile = stages_of(transformer(layers, width=32), Options()), cProfile.Profile()
        forget()
        profile.runcall(fuse, program, Options())
        return sum(entry.callcount for entry in profile.getstats())

    few, more, many = calls(4), calls(12), calls(36)
    assert many - more < 3 * 1.5 * (more - few)
