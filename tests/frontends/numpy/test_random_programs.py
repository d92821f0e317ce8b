"""Random programs under `jit`, against the same Python without it."""

import pytest
from support.evaluated import evaluated
from support.random_numpy import check


@pytest.mark.parametrize("seed", range(12))
def test_traced(seed):
    with evaluated():
        check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 110))
def test_compiled(seed):
    check(seed)
