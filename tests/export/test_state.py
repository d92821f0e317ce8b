"""A stream in exported C gives what passing the state by hand gives, in the caller's buffers."""

from contextlib import ExitStack, closing

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import stateful
from support.exported import GCC, ExportedStreams
from support.onnx_text import floats, parse
from support.random_streams import check_stream
from support.stateful import decoded, follow, placed, step, tokens, zeros

import tenfuse

pytestmark = pytest.mark.slow


@pytest.fixture
def in_c(tmp_path):
    with ExitStack() as stack:
        yield lambda model: stack.enter_context(closing(ExportedStreams(model, tmp_path)))


def test_a_cache_grows_survives_a_failure_and_goes_back(in_c, tmp_path):
    calls = [tokens([3, 1], [4, 1]), tokens([25], [1]), tokens([5], [9], last=2), tokens([1])]
    calls += [tokens([9] * 40, [2] * 40), tokens([2], [6])]
    start = {"past": np.zeros((2, 0, 8), np.float32)}
    model, stream = follow(stateful.attending(), calls, start, through=in_c)
    past = stream.state()["past"]
    for length in (44, -1):
        with pytest.raises(tenfuse.InputError, match=f"cannot keep {length} rows of the state"):
            stream.truncate(length)
    stream.truncate(2)
    expected = model.run(calls[-1] | {"past": past[:, :2]})
    assert_allclose(stream.run(calls[-1])["y"], expected["y"], 1e-5)
    assert_allclose(stream.state()["past"], expected["present"], 1e-5)
    assert "past differs by 0" in GCC.make(tmp_path, "check", "ARGS=-n 2")


def test_recurrent_state_starts_as_zeros_and_cannot_be_truncated(in_c):
    calls = [{"x": floats(3, 4, seed=n), "pick": [n]} for n in (0, 1, 7, 2)]
    start = {"past": np.zeros((3, 4), np.float32)}
    _, stream = follow(stateful.recurrent(), calls, start, through=in_c)
    with pytest.raises(tenfuse.InputError, match="changes in each call without growing"):
        stream.truncate(0)


def test_rows_that_a_failed_call_overwrote_are_restored(in_c):
    calls = [placed(0, 1, 2), placed(3), placed(1, pick=9), placed(-1, 2), placed(12), placed(4, 0)]
    start = {"past": floats(2, 12, 4)}
    follow(stateful.static_cache(), calls, start, initial=start, through=in_c)


def test_a_merged_decoder_keeps_its_cross_attention(in_c, tmp_path):
    calls = [decoded(3, False), decoded(1, True), decoded(2, True)]
    calls += [decoded(2, False, source=7), decoded(1, True, source=7)]
    _, stream = follow(stateful.merged(), calls, zeros(stateful.merged(), (2, 0, 4)), through=in_c)
    stream.truncate(1)
    assert [x.shape for x in stream.state().values()] == [(2, 1, 4), (2, 7, 4)]
    assert "passed" in GCC.make(tmp_path, "check")


def test_a_padded_batch_goes_on_in_the_general_variant(in_c):
    calls = [step(5, 5, 5), step(1, 6, 6), step(1, 7, 4, last=3), step(1, 7, 4), step(1, 8, 8)]
    calls += [step(1, 4, 20), step(2, 5, 5), step(1, 6, 6, width=9)]
    source = stateful.grouped()
    follow(source, calls, zeros(source, (2, 1, 0, 16)), through=in_c)


def test_state_that_grows_by_what_a_call_finds(in_c):
    source = parse(
        """(float[n] x, float[rows] past) => (float[m] present) {
          keep = Greater(x, zero)
          found = Compress(x, keep)
          present = Concat<axis=0>(past, found)
        }""",
        zero=np.float32(0),
    )
    calls = [{"x": np.float32(x)} for x in ([-1], [1, -2, 3], [-4], [5])]
    _, stream = follow(source, calls, {"past": np.zeros(0, np.float32)}, through=in_c)
    stream.truncate(2)
    assert_array_equal(stream.state()["past"], [1, 3])


@pytest.mark.parametrize("seed", range(2))
def test_a_random_stream_gives_what_numpy_gives(in_c, seed):
    check_stream(seed, through=in_c)
