"""A stream gives what passing the state by hand gives, in place, and survives any failure."""

import linecache
import pickle
import signal
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import stateful
from support.onnx_text import floats, parse
from support.random_streams import assert_same_state, check_stream
from support.stateful import CACHE, decoded, follow, placed, step, tokens, zeros

import tenfuse
from tenfuse.runtime.stepper import Stepper

MODULES = "tenfuse.api", "tenfuse.runtime.st", "tenfuse.runtime.bu", "tenfuse.runtime.sizer"
EMPTY = {"past": np.zeros((1, 0, 8), np.float32)}


@pytest.fixture(scope="module")
def attending():
    return tenfuse.compile(stateful.attending(), state=CACHE)


def slots(model, general=False):
    (variant,) = (x for case, x in model._variants.made.items() if case.general == general)
    return variant.best.artifact.state.slots


def prepared():
    """Counts the calls that look at each state."""
    return mock.patch.object(Stepper, "_prepare", autospec=True, side_effect=Stepper._prepare)


@pytest.mark.parametrize(
    "memory", ["pack", *(pytest.param(x, marks=pytest.mark.slow) for x in ("none", "color"))]
)
def test_a_cache_grows_in_place(memory):
    calls = [tokens([3, 1, 4]), tokens([1]), tokens([25]), tokens([5], last=2), tokens([9] * 300)]
    model, _ = follow(stateful.attending(), [*calls, tokens([2])], EMPTY, memory=memory)
    assert [(x.axis, x.spare) for x in slots(model)] == [(1, True)]
    assert len(model._variants.made) == 1


def test_a_token_copies_no_cache_and_looks_at_no_state(attending):
    reports = [attending.explain({"tokens": (1, 1), "past": (1, n, 8)}) for n in (1000, 2000)]
    assert reports[1].workspace_bytes - reports[0].workspace_bytes < 1000 * 8 * 4 / 2
    stream = attending.start()
    stream.run(tokens([1, 2]))
    with prepared() as prepare:
        for n in range(1000):
            stream.run(tokens([n % 20]))
    assert 0 < prepare.call_count < 5
    assert not attending._first.executable._plans


def test_ports_are_as_without_state(attending):
    plain = tenfuse.compile(stateful.attending())
    assert (attending.inputs, attending.outputs) == (plain.inputs, plain.outputs)
    assert list(attending.explain().shapes) == ["tokens", "last", "past"]
    report = attending.explain({"past": (2, 5, 8)})
    assert report.state_bytes == 320
    assert "state      320 bytes" in str(report)
    assert attending.workspace_bytes() == attending.explain().workspace_bytes
    with pytest.raises(tenfuse.InputError, match="has no state"):
        plain.start()


def test_recurrent_state_takes_turns_in_two_buffers():
    calls = [{"x": floats(3, 4, seed=n), "pick": [n]} for n in (0, 1, 7, 2, 3)]
    model, stream = follow(stateful.recurrent(), calls, {"past": np.zeros((3, 4), np.float32)})
    with prepared() as prepare:
        for _ in range(5):
            stream.run(calls[0])
    assert not prepare.called
    with pytest.raises(tenfuse.InputError, match="changes in each call without growing"):
        stream.truncate(0)
    with pytest.raises(
        tenfuse.InputError, match=r"size of 1 for axis 0 of the state 'past'.* at 3"
    ):
        stream.run({"x": floats(1, 4), "pick": [0]})
    assert model.start().state()["past"].shape == (0, 4)


def test_a_static_cache_is_written_in_place_and_restored():
    calls = [placed(0, 1, 2), placed(3), placed(1, pick=9), placed(-1, 2), placed(12), placed(-13)]
    start = {"past": floats(2, 12, 4)}
    model, _ = follow(stateful.static_cache(), [*calls, placed(4, 0)], start, initial=start)
    assert [(x.axis, x.spare) for x in slots(model)] == [(1, False)]


def test_a_merged_decoder_writes_its_cross_attention_once():
    calls = [decoded(3, False), decoded(1, True), decoded(1, True), decoded(2, True)]
    calls += [decoded(2, False, source=7), decoded(1, True, source=7)]
    model, stream = follow(stateful.merged(), calls, zeros(stateful.merged(), (2, 0, 4)))
    assert [(x.axis is None, x.growing, x.once) for x in slots(model)] == [
        (False, 1, False),
        (False, None, True),
    ]
    with prepared() as prepare:
        stream.run(calls[-1])
    assert not prepare.called
    stream.truncate(1)
    assert [x.shape for x in stream.state().values()] == [(2, 1, 4), (2, 7, 4)]


def test_grouped_attention_without_padding_stays_in_the_first_variant():
    calls = [
        step(5, 5, 5),
        step(1, 6, 6),
        step(1, 7, 7, last=3),
        step(3, 9, 9),
        step(200, 209, 209),
    ]
    calls += [step(2, 4, 4, last=5), step(2, 4, 4), step(1, 5, 5), step(3, 3, 3), step(1, 4, 4)]
    source = stateful.grouped()
    model, _ = follow(source, calls, zeros(source, (2, 1, 0, 16)))
    assert len(model._variants.made) == 1
    assert {(x.axis, x.reads_saved) for x in slots(model)} == {(2, False)}


@pytest.mark.slow
@pytest.mark.parametrize("total", ["total", "given"])
def test_a_padded_batch_is_updated_in_place_too(total):
    calls = [step(5, 5, 2), step(1, 6, 3), step(1, 7, 4, last=3), step(1, 7, 4), step(1, 8, 8)]
    calls += [step(1, 3, 9), step(1, 4, 20), step(2, 5, 5), step(1, 6, 6, width=9)]
    source = stateful.grouped(total=total)
    model, _ = follow(source, calls, zeros(source, (2, 1, 0, 16)))
    assert {(x.axis, x.reads_saved) for x in slots(model, general=True)} == {(2, True)}


@pytest.mark.slow
@pytest.mark.parametrize("rows", ["rows", 10])
def test_a_shared_buffer_keeps_its_length(rows):
    source = stateful.grouped(rows)
    start = zeros(source, (1, 1, 10, 16))
    calls = [step(4, 4), step(1, 5), step(1, 8), step(1, 3, last=1), step(1, 3), step(7, 10)]
    _, stream = follow(source, calls, start, initial=start if rows == "rows" else None)
    if rows == 10:
        with pytest.raises(tenfuse.InputError, match="'present_k0' cannot replace its input"):
            stream.run(step(1, 11))


@pytest.mark.slow
@pytest.mark.parametrize(
    "features",
    [{"attributes": ", local_window_size=3, smooth_softmax=1"}, {"sinks": "sinks"}],
    ids=str,
)
def test_windows_and_sinks_give_what_onnxruntime_gives(features):
    source = stateful.grouped(**features)
    stream = tenfuse.compile(source, state=CACHE).start()
    peer, past = (
        onnxruntime.InferenceSession(source.SerializeToString()),
        zeros(source, (1, 1, 0, 16)),
    )
    for feeds in (step(6, 6), step(1, 7), step(40, 47), step(1, 48)):
        expected, *present = peer.run(None, feeds | past)
        past = dict(zip(past, present, strict=True))
        assert_allclose(stream.run(feeds)["y"], expected, 1e-4, 1e-5)


def test_state_that_grows_by_what_a_call_finds():
    source = parse(
        """(float[n] x, float[rows] past) => (float[m] present) {
          keep = Greater(x, zero)
          found = Compress(x, keep)
          present = Concat<axis=0>(past, found)
        }""",
        zero=np.float32(0),
    )
    calls = [{"x": np.float32(x)} for x in ([-1], [1, -2, 3], [-4], [5])]
    _, stream = follow(source, calls, {"past": np.zeros(0, np.float32)})
    stream.truncate(2)
    assert_array_equal(stream.state()["past"], [1, 3])


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 20))]
)
def test_a_random_stream_gives_what_numpy_gives(seed):
    check_stream(seed)


def test_truncating_goes_back(attending):
    stream, other = attending.start(), attending.start()
    stream.run(tokens([1, 2, 3, 4]))
    other.run(tokens([1, 2]))
    for length in (5, -1, 1.0):
        with pytest.raises(tenfuse.InputError):
            stream.truncate(length)
    assert stream.state()["past"].shape == (1, 4, 8)
    stream.truncate(2)
    assert_allclose(stream.run(tokens([7]))["y"], other.run(tokens([7]))["y"], 1e-5)
    assert_allclose(stream.state()["past"], other.state()["past"], 1e-5)


def test_start_and_state_copy(attending):
    initial = {"past": floats(2, 3, 8)}
    stream = attending.start(initial)
    initial["past"][:] = 0
    stream.state()["past"][:] = 0
    stream.truncate(2)
    stream.run(tokens([1], [2]))
    assert_array_equal(stream.state()["past"][:, :2], floats(2, 3, 8)[:, :2])
    swapped = attending.start({"past": stream.state()["past"][::-1]})
    assert_allclose(swapped.run(tokens([4], [3]))["y"], stream.run(tokens([3], [4]))["y"][::-1])
    assert attending.start(attending.start().state()).run(tokens([1], [2]))["y"].shape == (2, 1, 8)


def test_run_fills_out_and_leaves_the_past_alone(attending):
    past, y = floats(1, 2, 8), np.empty((1, 1, 8), np.float32)
    present = np.empty((1, 3, 8), np.float32)
    outputs = attending.run(tokens([1]) | {"past": past}, out={"present": present})
    assert outputs["present"] is present
    assert_array_equal(present[:, :2], past)
    assert attending.start({"past": past}).run(tokens([1]), out={"y": y})["y"] is y
    assert_array_equal(y, outputs["y"])


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"pst": "present"}, "no such input. Did you mean 'past'"),
        ({"past": "presen"}, "no such output. Did you mean 'present'"),
        ({"cache.*": "present.*"}, "no such input"),
        ({"p*s*": "present"}, r"one \*"),
        ({"tokens": "y"}, r"the output 'y', float32\[.*replace the input 'tokens', int64"),
        ({"past": "present", "tokens": "present"}, "replace both"),
        (["past"], "must be a dict"),
    ],
)
def test_wrong_state_is_refused_when_compiling(state, message):
    with pytest.raises(tenfuse.InputError, match=message):
        tenfuse.compile(stateful.attending(), state=state)


def test_wrong_calls_are_refused(attending):
    for initial, message in (
        ({"present": floats(1, 1, 8)}, "no state 'present'"),
        ({"past": floats(1, 1, 9)}, "axis 2 of the input 'past' is 9"),
        ({"past": np.zeros((1, 1, 8))}, "must be float32"),
    ):
        with pytest.raises(tenfuse.InputError, match=message):
            attending.start(initial)
    stream = attending.start()
    for _ in range(2):
        for feeds, out, message in (
            (tokens([1]) | EMPTY, None, "no input 'past'"),
            (tokens(1), None, "has rank 1"),
            (tokens([1]), {"present": floats(1, 1, 8)}, "no output 'present'"),
        ):
            with pytest.raises(tenfuse.InputError, match=message):
                stream.run(feeds, out)
        stream.run(tokens([1]))
    assert stream.state()["past"].shape == (1, 2, 8)


def test_a_failed_first_call_fixes_nothing(attending):
    stream = attending.start()
    with pytest.raises(tenfuse.InputError, match="index 99"):
        stream.run(tokens([99]))
    assert stream.run(tokens([1], [2]))["y"].shape == (2, 1, 8)


def test_a_maximum_holds_for_the_state():
    shapes = {"past": ("batch", tenfuse.Dim("rows", max=3), 8)}
    stream = tenfuse.compile(stateful.attending(), shapes=shapes, state=CACHE).start()
    stream.run(tokens([1, 2, 3, 4]))
    with pytest.raises(tenfuse.InputError, match="is 4, above its declared maximum of 3"):
        stream.run(tokens([1]))
    stream.truncate(3)
    stream.run(tokens([1]))


def test_a_dim_that_no_feed_tells_must_be_given():
    source = parse("(float x, float[n] past) => (float[n] present) { present = Add(past, x) }")
    model = tenfuse.compile(source, state=CACHE)
    with pytest.raises(tenfuse.InputError, match="size of axis 0 of the state"):
        model.start().run({"x": 1.0})
    assert model.start({"past": floats(3)}).run({"x": 1.0}) == {}


@pytest.mark.parametrize("kind", ["growing", "overwriting"])
def test_an_interrupt_at_any_line_changes_nothing(kind, attending):
    if kind == "growing":
        model, first, second = attending, tokens([1, 2]), tokens([3] * 200)
    else:
        model = tenfuse.compile(stateful.static_cache(), state=CACHE)
        first, second = placed(0, 1, 2), placed(1, 5)
    whole = model.start()
    whole.run(first)
    before, expected, lines = whole.state(), whole.run(second), 0

    def interrupt(frame, event, _):
        nonlocal left
        # After the last line of `run` that can fail, the call has succeeded.
        if frame.f_code is tenfuse.api.stream.Stream.run.__code__:
            if "return results" in linecache.getline(frame.f_code.co_filename, frame.f_lineno):
                return None
        elif not frame.f_globals["__name__"].startswith(MODULES):
            return None
        if event == "line" and (left := left - 1) < 0:
            raise KeyboardInterrupt
        return interrupt

    while True:
        stream, left = model.start(), lines
        stream.run(first)
        tracing = sys.gettrace()
        try:
            sys.settrace(interrupt)
            stream.run(second)
            break
        except KeyboardInterrupt:
            lines += 1
        finally:
            sys.settrace(tracing)
        if lines % 2:
            assert_same_state(stream.state(), before)
        assert_array_equal(stream.run(second)["y"], expected["y"])
        assert_same_state(stream.state(), whole.state())
    assert lines > 100


def test_a_signal_in_the_middle_of_a_call_changes_nothing():
    source = parse(
        """(float[1, 2] x, int64 trips, float[rows, 2] past) => (float y, float[all, 2] present) {
          kept = Slice(past, zero, one)
          present = Concat<axis=0>(kept, x)
          total = ReduceSum<keepdims=0>(present)
          y = Loop(trips, "", total) <body = g (int64 i, bool go, float a) => (bool on, float b) {
            on = Identity(go)
            b = Sin(a)
          }>
        }""",
        zero=[0],
        one=[1],
    )
    model, initial = tenfuse.compile(source, state=CACHE), {"past": floats(3, 2)}
    assert slots(model)[0].axis == 0
    stream, previous = (
        model.start(initial),
        signal.signal(signal.SIGALRM, signal.default_int_handler),
    )
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            stream.run({"x": floats(1, 2), "trips": 1 << 40})
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert_same_state(stream.state(), initial)


def test_streams_run_at_once_and_one_takes_turns(attending):
    def generate(first, stream=None):
        stream = stream or attending.start()
        return [stream.run(tokens([(first + n) % 20]))["y"] for n in range(200)]

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(generate, range(4))), list(map(generate, range(4))))
        list(pool.map(generate, range(4), [shared := attending.start()] * 4))
    assert shared.state()["past"].shape == (1, 800, 8)


def test_only_a_file_with_state_is_of_the_second_format(attending, tmp_path):
    attending.save(tmp_path / "state")
    tenfuse.compile(stateful.attending()).save(tmp_path / "plain")
    versions = [struct.unpack_from("<8xI", (tmp_path / x).read_bytes()) for x in ("plain", "state")]
    assert versions == [(1,), (2,)]
    for model in (tenfuse.load(tmp_path / "state"), pickle.loads(pickle.dumps(attending))):
        assert (model.inputs, model.outputs) == (attending.inputs, attending.outputs)
        streams = model.start(), attending.start()
        for feeds in (tokens([1, 2]), tokens([3])):
            assert_array_equal(*(x.run(feeds)["y"] for x in streams))


@pytest.mark.slow
def test_one_compile_shares_out_the_products_of_a_single_row():
    """Without state, the layers are one kernel, whose tiles are rows."""
    source = parse(
        """(float[sequence, 256] x, float[rows, 256] past)
            => (float[sequence, 256] y, float[total, 256] present) {
          present = Concat<axis=0>(past, x)
          wide = MatMul(x, up)
          active = Relu(wide)
          y = MatMul(active, down)
        }""",
        up=floats(256, 1024),
        down=floats(1024, 256),
    )
    report = tenfuse.compile(source, state=CACHE, threads=2).explain({"x": (1, 256)})
    assert [x.tiles > 1 for x in report.kernels if "contract" in x.name] == [True, True]
