"""What the default policy makes of the benchmark's programs."""

import pytest

import tenfuse
from benchmarks.files import onnx_path
from benchmarks.workloads import GROUPS, WORKLOADS

pytestmark = pytest.mark.models


def explained(workload):
    model = tenfuse.compile(onnx_path(workload.source.name), threads=2)
    return model.explain(workload.shapes()).to_dict()


@pytest.mark.parametrize("workload", GROUPS["chains"] + GROUPS["held-out"], ids=lambda w: w.name)
def test_a_chain_is_one_kernel_in_a_small_workspace(workload):
    report = explained(workload)
    assert len(report["kernels"]) <= (2 if workload.source.flops else 1)
    assert report["workspace_bytes"] <= 8 << 20


@pytest.mark.parametrize("name", ["minilm", "minilm_old_exporter", "minilm_new_exporter"])
def test_minilm_takes_few_launches_whoever_exported_it(name):
    assert len(explained(WORKLOADS[f"{name}:1x128"])["kernels"]) <= 45
