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


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("function", [np.max, np.min, lambda x: x.sum(dtype=x.dtype)])
def test_a_reduction_of_bytes_is_a_plain_loop(function, dtype):
    assert "TF_INDEPENDENT for" in agrees(function, dtype, "native")
    x, compiled = np.full(100_003, 5, dtype), tenfuse.jit(function)
    for place in (0, 4095, 4096, 98_303, 98_304, 100_002):
        for value in (2, 9):
            x[place] = value
            assert compiled(x) == function(x)
        x[place] = 5


def test_a_long_sum_that_reads_a_scalar_keeps_its_lanes_along_the_data():
    x, compiled = np.random.default_rng(0).random(100_003), tenfuse.jit(np.std)
    assert compiled(x) == pytest.approx(x.std(), 1e-12)
    assert "tf_gather" not in compiled.explain(x).to_html()


@pytest.mark.parametrize("cpu", dict.fromkeys([*runnable_targets()[:1], *runnable_targets()[-2:]]))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_of_floats_are_exact_beside_whole_quotients(dtype, cpu):
    random, digits = np.random.default_rng(0), np.finfo(dtype).nmant
    scales = 2.0 ** random.integers(np.finfo(dtype).minexp - 9, 60, 20_000)
    b = (random.normal(size=20_000) * scales).astype(dtype)
    # In rising order, so that whole vectors have quotients that are small enough.
    times = np.floor(2 ** np.linspace(-1, digits + 3, b.size)) * random.choice([-1, 1], b.size)
    whole, compiled = b * times.astype(dtype), tenfuse.jit(np.fmod, cpu=cpu)
    for a in (whole, np.nextafter(whole, 0), np.nextafter(whole, np.inf), whole * dtype(1.37)):
        assert compiled(a, b).tobytes() == np.fmod(a, b).tobytes()


@pytest.mark.parametrize("width", [64, 200, 70_001])
def test_rows_of_bytes_that_are_gathered_or_padding_are_a_plain_loop(width):
    def function(table, at):
        return table[at], np.pad(table, [(2, 1), (0, 0)], constant_values=114)

    table = np.random.default_rng(0).integers(0, 256, (9, width), np.uint8)
    compiled, at = tenfuse.jit(function), np.array([8, 0, -3, 8, 5])
    for got, wanted in zip(compiled(table, at), function(table, at), strict=True):
        assert_array_equal(got, wanted, strict=True)
    assert compiled.explain(table, at).to_html().count("TF_INDEPENDENT for") == 2
    with pytest.raises(tenfuse.InputError, match="9"):
        compiled(table, at + 1)
