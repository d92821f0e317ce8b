import numpy as np
import pytest
from support.programs import stages_of

import tenfuse
from benchmarks.policies import fuse, timer_for
from tenfuse.base.dtypes import DType
from tenfuse.base.options import Options
from tenfuse.frontends.builder import Builder
from tenfuse.fusion import timing


def plans(**options):
    """Twelve cheap operators on 8 MiB, as one kernel and as twelve."""
    builder = Builder()
    x = builder.input("x", DType.FLOAT32, (2048, 1024))
    y = x
    for number in range(12):
        with builder.operator(f"step_{number}", "Step"):
            y = y * x if number % 2 else y + x
    program = stages_of(builder.finish({"y": y}), Options())
    together, apart = (fuse(program, Options(policy, **options)) for policy in ("greedy", "none"))
    assert (len(together.groups), len(apart.groups)) == (1, 12)
    return timer_for(together.check.scheduler), together.groups, apart.groups


def test_the_clock_prefers_one_pass_over_memory_to_twelve():
    timer, together, apart = plans()
    assert timer(together, apart) > 1 > timer(apart, together)


def test_a_plan_over_the_workspace_limit_never_wins():
    timer, together, apart = plans(workspace_limit=1 << 20)
    assert timer(together, apart) == np.inf
    assert timer(apart, together) is None


def test_measure_times_once_and_gives_the_right_values(tmp_path, monkeypatch):
    monkeypatch.setenv("TENFUSE_CACHE", str(tmp_path / "cache"))
    ratios, compare = [], timing.DeviceTimer.__call__

    def recorded(*arguments):
        ratios.append(compare(*arguments))
        return ratios[-1]

    monkeypatch.setattr(timing.DeviceTimer, "__call__", recorded)
    random = np.random.default_rng(0)
    x, w = random.standard_normal((2, 192, 192), np.float32) / 8

    def layers(x):
        return np.tanh(x @ w) @ w.T

    assert tenfuse.jit(layers, fusion="measure")(x) == pytest.approx(layers(x), abs=1e-4)
    assert ratios and all(0 < ratio < np.inf for ratio in ratios)
    ratios.clear()
    assert tenfuse.jit(layers, fusion="measure")(x) == pytest.approx(layers(x), abs=1e-4)
    assert not ratios
