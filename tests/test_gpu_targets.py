"""Whole programs on the GPU targets: random graphs, ONNX's operators, the chains and two models."""

from dataclasses import replace

import pytest
from support import gpus, mock_cuda, node_cases
from support.fuzz import check, random_case

import tenfuse
from benchmarks.race import relative_error
from benchmarks.workloads import GROUPS, WORKLOADS, at, onnx_path

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


@pytest.mark.parametrize("seed", range(14))
def test_a_random_graph_gives_what_numpy_gives(seed, target):
    check(replace(random_case(seed + 14 * (target == "cuda")), cpu=target))


def test_oclgrind_finds_nothing_in_random_graphs():
    printed = gpus.under_oclgrind("-m", "support.fuzz", "28", "42", "--target", "opencl")
    assert printed.splitlines() == ["14 of 14 seeds passed"]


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
