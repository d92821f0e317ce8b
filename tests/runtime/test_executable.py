import resource

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.handwritten import executable, feeds

import tenfuse
from tenfuse import InputError, ResourceError
from tenfuse.runtime.blocks import address
from tenfuse.runtime.executable import AssumptionFailed


@pytest.fixture
def model():
    return executable()[0]


def unaligned(array):
    view = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype)
    view[...] = array
    return view


@pytest.mark.parametrize(
    "disguise",
    [
        lambda x: np.repeat(x, 2)[::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.frombuffer(x.tobytes(), x.dtype),
        lambda x: x.astype(">f4"),
        lambda x: x.view(np.recarray),
        lambda x: x.tolist(),
        unaligned,
    ],
)
def test_any_form_of_an_array_gives_what_a_copy_does(model, disguise):
    given = feeds(9)
    assert_array_equal(model.run(given | {"x": disguise(given["x"])})["y"], given["x"] + 1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([1, 2], "expected a dict keyed by input name"),
        ({"x": feeds(3)["x"]}, "'settings' is missing"),
        ({"z": 1, "settings": [1, 0]}, "no input 'z'; it has 'x', 'settings'"),
        (feeds(3) | {"z": 1}, "no input 'z'"),
        (feeds(3) | {"x": np.zeros(3)}, "'x' must be float32, not float64"),
        (feeds(3) | {"x": None}, "'x' must be float32"),
        (feeds(3) | {"x": [[1], []]}, "'x' is no array"),
        (feeds(3) | {"x": np.zeros((3, 1), "f")}, r"'x' has rank 2 .* takes \[n\]"),
        (feeds(3) | {"settings": [1.5, 0]}, "must be int64"),
        (feeds(3) | {"settings": [2**63, 2**63]}, "is no array of int64"),
        (feeds(3) | {"settings": [1, 0, 0]}, "axis 0 of the input 'settings' is 3"),
        (feeds(3, steps=-7), "cannot take -7 steps"),
    ],
)
def test_a_bad_input_is_named_and_the_next_call_works(model, given, message):
    with pytest.raises(InputError, match=message):
        model.run(given)
    assert model.run(feeds(3))["y"].tolist() == [1, 2, 3]


def test_a_failed_assumption_is_told_apart(model):
    with pytest.raises(AssumptionFailed, match="n is 13"):
        model.run(feeds(13))


def test_out_is_filled_and_returned_whatever_its_layout(model):
    for y in (np.empty(5, "f"), np.empty(10, "f")[::2], unaligned(np.empty(5, "f"))):
        outputs = model.run(feeds(5), {"y": y})
        assert outputs["y"] is y
        assert list(outputs) == ["y", "seats"]
        assert y.tolist() == [1, 2, 3, 4, 5]


def test_out_may_overlap_an_input(model):
    given = feeds(4, steps=3)
    y = given["settings"].view("f")
    model.run(given, {"y": y})
    assert y.tolist() == [3, 4, 5, 6]


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"z": np.empty(5, "f")}, "no output 'z'"),
        ({"y": np.empty(4, "f")}, r"float32 of shape \[5\], not float32 of shape \[4\]"),
        ({"y": np.empty(5)}, "not float64"),
        ({"y": np.frombuffer(bytes(20), "f")}, "writable"),
        ({"y": [0] * 5}, "writable"),
    ],
)
def test_a_bad_out_is_refused(model, out, message):
    with pytest.raises(InputError, match=message):
        model.run(feeds(5), out)


@pytest.mark.parametrize("n", [8, 1 << 20])
@pytest.mark.parametrize("hold", [lambda y: y, lambda y: y[1:][::2], memoryview, np.from_dlpack])
def test_a_held_result_or_view_is_never_touched(model, n, hold):
    held = hold(model.run(feeds(n))["y"])
    before = np.array(held)
    for _ in range(8):
        assert address(model.run(feeds(n, steps=2))["y"]) % 64 == 0
    assert_array_equal(held, before)


def test_dropped_results_and_the_workspace_cost_no_page_faults(model):
    given = feeds(300_000)
    for turn in range(23):
        if turn == 3:
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        outputs = model.run(given)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 100
    assert_array_equal(outputs["y"], given["x"] + 1)


def test_a_small_result_does_not_pin_a_large_block(model):
    model.run(feeds(1 << 20))
    assert model.run(feeds(4))["y"].base.nbytes < 1024


def test_the_workspace_is_the_largest_so_far_until_released():
    model, resources = executable()
    for n, held in [(100, 400), (1000, 4000), (10, 4000), (0, 4000)]:
        assert model.workspace_bytes({"x": (n,), "settings": (2,)}) == 4 * n
        model.run(feeds(n))
        assert resources.workspaces.held_bytes() == held
    resources.release()
    assert resources.workspaces.held_bytes() == 0
    assert model.run(feeds(2))["y"].tolist() == [1, 2]


def test_a_call_above_the_limit_is_refused_before_it_allocates():
    model, resources = executable(workspace_limit=4000)
    for _ in range(2):
        with pytest.raises(ResourceError, match=r"4,004 bytes, above .* 4,000"):
            model.run(feeds(1001))
    assert resources.workspaces.held_bytes() == 0
    model.run(feeds(1000))


def test_each_launch_can_be_timed(model):
    seconds = []
    model.run(feeds(1, steps=2, nap=3000), None, seconds)
    assert len(seconds) == 4
    assert min(seconds[1:3]) >= 0.003


def test_a_large_result_of_computed_size_keeps_the_workspace_and_is_never_overwritten():
    compiled, x = tenfuse.jit(lambda x, keep: x[keep]), np.arange(400_000.0).reshape(2000, 200)
    masks = [np.arange(2000) % n > 0 for n in (10, 11, 12, 13, 14, 15)]
    results = [compiled(x, keep) for keep in (*masks, np.arange(2000) < 3)]
    for result, keep in zip(results, masks, strict=False):
        np.testing.assert_array_equal(result, x[keep])
    assert all(x.base.nbytes <= 2 * x.nbytes + (2 << 20) for x in results)
    assert results[-1].base.nbytes < 10_000
    del results, result
    assert len({compiled(x, masks[0]).ctypes.data for _ in range(20)}) <= 4
