"""A stream on a GPU gives what passing the state by hand gives, and its state stays there."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import mock_cuda, stateful
from support.cuda_arrays import to_device
from support.onnx_text import floats
from support.random_streams import check_stream
from support.stateful import CACHE, decoded, follow, placed, step, tokens, zeros

import tenfuse

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


@pytest.mark.parametrize("batch", [1, 70])
def test_a_cache_grows_and_goes_back(target, batch):
    rows = [3, 1, 4], [1], [25], [9] * (140 if batch == 1 else 2), [2]
    calls = [tokens(*[row] * batch) for row in rows]
    start = {"past": floats(batch, 2, 8)}
    model, stream = follow(stateful.attending(), calls, start, initial=start, target=target)
    stream.truncate(2)
    assert_array_equal(stream.state()["past"], start["past"])
    other = pickle.loads(pickle.dumps(model)).start(start)
    there = {name: to_device(x, kind=target) for name, x in calls[1].items()}
    assert_allclose(np.asarray(stream.run(there)["y"]), other.run(calls[1])["y"], 1e-5)


def test_rows_that_a_failed_call_overwrote_are_restored(target):
    calls = [placed(0, 1, 2), placed(1, pick=9), placed(-1, 2), placed(12), placed(4, 0)]
    start = {"past": floats(2, 12, 4)}
    follow(stateful.static_cache(), calls, start, initial=start, target=target)


def test_a_merged_decoder_keeps_its_cross_attention(target):
    calls = [decoded(3, False), decoded(1, True), decoded(2, False, source=7), decoded(1, True, 7)]
    follow(stateful.merged(), calls, zeros(stateful.merged(), (2, 0, 4)), target=target)


def test_grouped_attention_goes_on_to_a_padded_batch(target):
    calls = [step(5, 5, 5), step(1, 6, 6), step(1, 7, 4, last=3), step(1, 7, 4), step(1, 8, 5)]
    source = stateful.grouped()
    follow(source, calls, zeros(source, (2, 1, 0, 16)), target=target)


@pytest.mark.skipif(mock_cuda.use_card(), reason="the mock counts the bytes")
@pytest.mark.parametrize("kind", ["growing", "recurrent"])
def test_no_state_crosses_the_bus(cuda, kind):
    if kind == "growing":
        source, feeds, past = stateful.attending(), tokens([1]), floats(1, 50, 8)
    else:
        feeds = {"x": floats(50, 4), "pick": np.array([0])}
        source, past = stateful.recurrent(), floats(50, 4)
    stream = tenfuse.compile(source, state=CACHE, target="cuda").start({"past": past})
    stream.run(feeds)
    counters = [mock_cuda.variable(f"bytes_to_{x}") for x in ("device", "host")]
    before = sum(x.value for x in counters)
    moved = sum(x.nbytes for _ in range(4) for x in (feeds | stream.run(feeds)).values())
    assert 0 <= sum(x.value for x in counters) - before - moved < past.nbytes / 2


def test_a_random_stream_gives_what_numpy_gives(target):
    check_stream(1, target)
