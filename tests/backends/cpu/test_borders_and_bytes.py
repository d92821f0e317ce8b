"""Steps that have a second, faster form give the same results in both."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenfuse
from tenfuse.system.target import runnable_targets

SIZES = 700, 2, 5, 63, 64, 65, 130, 4097, 70_001


def stencil(x):
    y = x.copy()
    y[1:-1] += x[2:] - x[:-2]
    return y


def agrees(function, dtype, cpu):
    """Returns the page, which has the C."""
    compiled, random = tenfuse.jit(function, cpu=cpu), np.random.default_rng(0)
    for size in SIZES:
        x = random.integers(-9, 9, size).astype(dtype)
        assert_array_equal(compiled(x), function(x), strict=True)
    return compiled.explain(np.ones(SIZES[0], dtype)).to_html()


@pytest.mark.parametrize("cpu", runnable_targets()[:2])
@pytest.mark.parametrize(
    "function", [stencil, lambda x: np.roll(x, 5), lambda x: np.pad(x, 3).max()]
)
def test_masks_are_needed_only_at_a_border(function, cpu):
    assert "else {" in agrees(function, np.float32, cpu)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: abs(x * 50 - x[0]),
        lambda x: np.maximum(x > 3, x < 1),
        lambda x: np.maximum((x > 3).astype(x.dtype), (x < 1).astype(x.dtype)),
        lambda x: np.where(x == 2, x >> 1, ~x),
    ],
)
def test_a_map_of_bytes_is_a_plain_loop(function, dtype):
    assert "TF_INDEPENDENT for" in agrees(function, dtype, "native")
