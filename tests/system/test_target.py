import math
import os

import pytest

from tenfuse import InputError
from tenfuse.system import target


@pytest.mark.parametrize(
    ("files", "memberships", "cores"),
    [
        ({"a/b/cpu.max": "max 100000"}, "0::/a/b", math.inf),
        ({"a/b/cpu.max": "400000 100000", "a/cpu.max": "150000 100000"}, "0::/a/b", 1.5),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, "3:cpu:/pod", 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "3:cpu:/", math.inf),
        *(
            (
                {f"{x}/cpu.cfs_quota_us": "200", f"{x}/cpu.cfs_period_us": "100"},
                "4:cpu,cpuacct:/",
                2,
            )
            for x in ("cpu,cpuacct", "cpuacct,cpu", "cpu")
        ),
        (
            {"cpu/a/cpu.cfs_quota_us": "200", "cpu/a/cpu.cfs_period_us": "100"},
            "3:pids:/a",
            math.inf,
        ),
    ],
)
def test_the_tightest_control_group_sets_the_quota(tmp_path, files, memberships, cores):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert target._cpu_quota(tmp_path, memberships) == cores


@pytest.mark.parametrize(("quota", "threads"), [(math.inf, 6), (2.5, 2), (0.1, 1)])
def test_default_threads_follow_affinity_and_quota(monkeypatch, quota, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.setattr(target, "_cpu_quota", lambda *_: quota)
    assert target.default_threads() == threads


def test_a_target_that_is_named_sums_plainly(monkeypatch):
    best = target.runnable_targets()[0]
    monkeypatch.setenv("TENFUSE_CPU", best)
    assert not target.host_target().spare_adders
    assert not target.named_target(best).spare_adders


def test_the_environment_can_only_choose_a_target_that_runs(monkeypatch):
    least = target.runnable_targets()[-1]
    monkeypatch.setenv("TENFUSE_CPU", least)
    assert target.host_target().name == least
    monkeypatch.setenv("TENFUSE_CPU", "armv8-a" if least == "x86-64" else "x86-64")
    with pytest.raises(InputError, match="cannot run"):
        target.host_target()
