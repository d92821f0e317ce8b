"""Traced functions as real compiled code."""

import numpy as np
import pytest
from support.numpy_cases import EXPRESSIONS, arguments, assert_same, function_of

import tenfuse

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, len(EXPRESSIONS), 6))
def test_expressions(first):
    function = function_of(", ".join(EXPRESSIONS[first : first + 6]))
    compiled = tenfuse.jit(function)
    for sizes in ((3, 4, 5), (5, 19, 35)):
        assert_same(compiled(*arguments(*sizes)), function(*arguments(*sizes)), 2e-4)


def test_three_prefix_sums_are_one_kernel():
    @tenfuse.jit
    def psum(x):
        return np.cumsum(np.cumsum(np.cumsum(x, 1), 1), 1)

    for shape in ((64, 100), (3, 17)):
        x = np.random.default_rng(0).integers(-9, 9, shape)
        assert_same(psum(x), psum.__wrapped__(x))
    assert len(psum.explain(np.zeros((64, 100), int)).to_dict()["kernels"]) == 1


def test_a_search_by_broadcasting_never_stores_its_differences():
    @tenfuse.jit(threads=2)
    def nearest(queries, points):
        return ((queries[:, None, :] - points[None, :, :]) ** 2).sum(-1).argmin(1)

    random = np.random.default_rng(0)
    queries, points = (random.random((count, 32), np.float32) for count in (200, 1000))
    assert_same(nearest(queries, points), nearest.__wrapped__(queries, points))
    distances = 200 * 1000 * 4
    assert nearest.explain(queries, points).to_dict()["workspace_bytes"] <= distances


def test_a_stencil_is_one_kernel():
    def relax(u):
        u[1:-1, 1:-1] += (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) // 4

    compiled = tenfuse.jit(relax)
    for shape in ((100, 90), (3, 17), (2, 2)):
        ours, theirs = (np.random.default_rng(0).integers(-99, 99, shape) for _ in range(2))
        compiled(ours), relax(theirs)
        assert_same(ours, theirs)
    assert len(compiled.explain(np.zeros((100, 90), int)).kernels) == 1


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "float16", "float64"])
def test_sorts_and_quantiles_of_long_rows(dtype):
    def function(x):
        wide = x.astype(float)
        return np.sort(x), np.sort(x[:, :9], 0), np.median(x, 1), np.percentile(wide, [40, 45])

    x = np.random.default_rng(0).uniform(-99, 99, (3, 5000)).astype(dtype)
    assert_same(tenfuse.jit(function)(x), function(x))


def test_a_sort_finds_no_positions():
    x = np.zeros((2, 100_000))
    assert tenfuse.jit(np.sort).explain(x).workspace_bytes < x[0].nbytes


def test_repeated_small_calls_see_every_change_and_own_their_results():
    scale = 2

    def function(x, places, shift):
        return {"picked": np.sort(x * scale)[places] + shift, "x": x, "size": x.size}

    compiled, places = tenfuse.jit(function), np.array([0, 4])
    arrays = [np.arange(5.0), -np.arange(5.0), np.arange(10.0)[::2], np.arange(6.0)]
    calls = [(x, places, shift) for x in arrays for shift in (1.0, 1.0, 3.0, 3.0)] * 2
    assert_same([compiled(*call) for call in calls], [function(*call) for call in calls])
    assert any(compiled._shortcuts.values())
    with pytest.raises(tenfuse.InputError, match="out of range"):
        compiled(arrays[0], places + 1, 1.0)
    scale = 3
    assert_same(compiled(*calls[0]), function(*calls[0]))


def test_an_index_out_of_range_fails_the_call_and_changes_nothing():
    @tenfuse.jit
    def put(x, places, value):
        x[places] = value

    x = np.zeros(4)
    for value in (1.0, 2.0):
        put(x, np.array([0, -1]), value)
    with pytest.raises(tenfuse.InputError, match="out of range"):
        put(x, np.array([1, 4]), 3.0)
    assert x.tolist() == [2, 0, 0, 2]
