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
