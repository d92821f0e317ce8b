"""The GPU benchmark's own logic, with torch on the CPU and tenfuse on OpenCL."""

import pytest
from support import gpus

from benchmarks.workloads import WORKLOADS

pytestmark = [pytest.mark.gpu, pytest.mark.models]


def test_right_engines_are_raced_and_a_wrong_one_is_not(monkeypatch):
    from benchmarks import gpu

    monkeypatch.setattr(gpu, "ROUNDS", 2)
    monkeypatch.setattr("torch.compile", lambda module, dynamic: module)
    text, right = gpu.compare([WORKLOADS["swiglu"]], "cpu", gpus.ready("opencl"))
    assert right
    assert all(float(ratio) > 0 for ratio in text.splitlines()[-1].split()[2:])
    monkeypatch.setattr("torch.compile", lambda module, dynamic: lambda x: module(x) + 1)
    text, right = gpu.compare([WORKLOADS["swiglu"]], "cpu", "opencl")
    assert not right
    assert "compiled wrong" in text
