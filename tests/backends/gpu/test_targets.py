"""Whole programs on the GPU targets: random graphs, ONNX's operators, the chains and two models."""

from dataclasses import replace
from itertools import count, islice

import pytest
from support import gpus, mock_cuda, node_cases
from support.fuzz import check, random_case

import tenfuse
from benchmarks.files import onnx_path
from benchmarks.race import relative_error
from benchmarks.workloads import GROUPS, WORKLOADS, at
from tenfuse.expr import product

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


@pytest.mark.parametrize("seed", range(14))
def test_a_random_graph_gives_what_numpy_gives(seed, target):
    case = replace(random_case(seed + 14 * (target == "cuda")), cpu=target)
    if case.options.fusion == "exact" and mock_cuda.use_card():  # whose machine may lack the solver
        case = replace(case, options=replace(case.options, fusion="search"))
    check(case)


def is_small(case):
    """Oclgrind interprets each thread's every instruction."""
    signature = case.graph.signature
    calls = (signature.bind({name: x.shape for name, x in feeds.items()}) for feeds in case.calls)
    counts = (product(node.shape).evaluate(sizes) for sizes in calls for node in case.graph.nodes)
    return case.options.fusion != "measure" and max(counts) <= 4000


def test_oclgrind_finds_nothing_in_random_graphs():
    seeds = list(islice((seed for seed in count(28) if is_small(random_case(seed))), 16))
    script = (
        "from support.fuzz import check, random_case, replace\n"
        f"for seed in {seeds}:\n"
        "    print(seed, flush=True)\n"
        "    check(replace(random_case(seed), cpu='opencl'))"
    )
    assert gpus.under_oclgrind("-c", script).split() == list(map(str, seeds))


def test_every_operator_of_onnx_passes_a_case_on_opencl():
    """Under oclgrind, which builds a kernel much faster than PoCL does."""
    listed, chosen = set(node_cases.PASSING.read_text().split()), {}
    for case in node_cases.cases():
        if case.name in listed and len(case.model.graph.node) == 1:
            chosen.setdefault(case.model.graph.node[0].op_type, case.name)
    pattern = f"^({'|'.join(chosen.values())})$"
    printed = gpus.under_oclgrind(
        "-m", "support.node_cases", "--compiled", "--target=opencl", pattern
    )
    assert printed.splitlines() == [str({"passed": len(chosen)})]


@pytest.mark.models
@pytest.mark.parametrize("name", [*(x.name for x in GROUPS["chains"]), "minilm:1x16", "resnet50"])
def test_a_workload_agrees_with_the_cpu(name, target):
    workload = WORKLOADS[name]
    path = onnx_path(workload.source.name)
    model = tenfuse.compile(path, target=target)
    if workload in GROUPS["chains"]:
        assert len(model.explain().kernels) == 1
    if target == "cuda" and not mock_cuda.use_card():
        return  # NVRTC has built it. The mock would take minutes over sizes like these.
    reference = tenfuse.compile(path)
    for each in (workload, at("minilm", 3, 70)) if "minilm" in name else (workload,):
        actual, expected = (list(x.run(each.feeds()).values()) for x in (model, reference))
        assert relative_error(actual, expected) <= workload.source.tolerance
