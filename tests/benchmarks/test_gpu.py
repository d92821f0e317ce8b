"""The GPU benchmarks' own logic, with torch on the CPU and tenfuse on OpenCL or the mock."""

import pytest
from support import gpus

from benchmarks.workloads import WORKLOADS

pytestmark = [pytest.mark.gpu, pytest.mark.models]


@pytest.fixture
def gpu(monkeypatch):
    from benchmarks import gpu

    monkeypatch.setattr(gpu, "ROUNDS", 2)
    monkeypatch.setattr(gpu, "QUEUED", 2)
    gpus.ready("opencl")
    return gpu


def test_right_engines_are_raced_and_a_wrong_one_is_not(gpu, monkeypatch, capsys):
    monkeypatch.setattr("torch.compile", lambda module, dynamic: module)
    assert gpu.compare([WORKLOADS["swiglu"]], "cpu", "opencl")
    ratios = capsys.readouterr().out.splitlines()[-1].split()[2:]
    assert [float(x) > 0 for x in ratios] == [True] * 3
    monkeypatch.setattr("torch.compile", lambda module, dynamic: lambda x: module(x) + 1)
    assert not gpu.compare([WORKLOADS["swiglu"]], "cpu", "opencl")
    assert "wrong: compiled" in capsys.readouterr().out


def test_each_memory_mode_gets_a_row(gpu, monkeypatch, capsys):
    monkeypatch.setattr(gpu, "SCAN_SHAPES", [(8, 256)])
    assert gpu.compare_memory("cpu", "opencl")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert [row[3] for row in rows] == ["none", "color", "pack"]
    assert int(rows[0][5]) > int(rows[1][5]) > int(rows[2][5])


def test_the_hosts_time_is_taken_on_the_mock_both_ways(monkeypatch):
    from benchmarks import gpu_host

    gpus.ready("cuda")
    monkeypatch.setattr(gpu_host, "ROUNDS", 1)
    monkeypatch.setattr(gpu_host, "CALLS", 2)
    for *_, before, after in gpu_host.compare([WORKLOADS["minilm:1x16"]]):
        assert int(before) > int(after) + 30
