import sys

import numpy as np
import pytest

import tenfuse
from tenfuse.runtime.pool import build_pool
from tenfuse.system.compilers import find_compiler


@pytest.fixture(autouse=True)
def no_system_compiler(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)


def test_the_error_for_a_missing_compiler_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(tenfuse.ResourceError, match=r"pip install 'tenfuse\[compiler\]'"):
        find_compiler([])


def test_a_compiler_that_was_asked_for_is_not_replaced(monkeypatch):
    monkeypatch.setenv("CC", "missing")
    with pytest.raises(tenfuse.ResourceError, match="'missing' was not found"):
        find_compiler([])


@pytest.mark.slow
def test_the_extra_builds_code_that_needs_no_runtime_of_a_compiler():
    """Half floats, long divisions and libm are where a compiler would call one."""
    weights = np.random.default_rng(0).standard_normal((64, 48)).astype(np.float32)

    def function(x):
        y = np.tanh(x @ weights)
        wide = y.astype(np.float64)
        return y, wide.astype(np.float16), np.fmod(wide, 7), (x * 1e6).astype(np.int64) // 7

    x = np.random.default_rng(1).standard_normal((40, 64)).astype(np.float32)
    for ours, theirs in zip(tenfuse.jit(function)(x), function(x), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3 if ours.dtype == np.float16 else 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("cpu", "machine"), [("x86-64", 62), ("armv8-a", 183)])
def test_the_extra_builds_for_both_families(cpu, machine):
    assert build_pool(cpu).read_bytes()[18] == machine
