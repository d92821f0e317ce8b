"""Random operators draw afresh in each call, however the model is called, kept or shipped."""

import os
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.exported import GCC, Exported
from support.small_models import drawing, parse, weights

import tenfuse
from tenfuse.frontends.onnx import import_onnx
from tenfuse.ir.evaluate import evaluate

X = {"x": np.zeros((2, 8), np.float32), "bias": np.zeros((2, 1), np.float32)}
NOISE = parse("""noise (float[n, 8] x, float[n, 1] bias) => (float[n, 8] seeded, float[8] free) {
    draws = RandomUniformLike <seed = 3.0> (x)
    seeded = Add(draws, bias)
    free = RandomUniform <shape = [8]> ()
}""")


@pytest.fixture(scope="module")
def pickled():
    return pickle.dumps(tenfuse.compile(NOISE))


def draws(model, name, calls=4, feeds=X):
    return [model.run(feeds)[name].tobytes() for _ in range(calls)]


def test_a_seed_gives_one_sequence_and_no_seed_gives_none(pickled, tmp_path):
    first, second = pickle.loads(pickled), pickle.loads(pickled)
    assert [x.name for x in first.inputs] == list(first.explain().to_dict()["shapes"]) == [*X]
    sequence = draws(first, "seeded")
    assert len(set(sequence)) == 4
    first.save(tmp_path / "model")
    assert draws(tenfuse.load(tmp_path / "model"), "seeded") == sequence
    assert len({*draws(second, "free"), *draws(pickle.loads(pickled), "free")}) == 8


def test_the_general_variant_goes_on_with_the_sequence(pickled):
    broadcast = X | {"bias": X["bias"][:1]}
    general = draws(pickle.loads(pickled), "seeded", feeds=broadcast)
    assert general == draws(pickle.loads(pickled), "seeded")


def test_concurrent_calls_take_each_key_once(pickled):
    model = pickle.loads(pickled)
    with ThreadPoolExecutor(8) as pool:
        found = [x for own in pool.map(draws, [model] * 8, ["seeded"] * 8, [50] * 8) for x in own]
    assert sorted(found) == sorted(set(draws(pickle.loads(pickled), "seeded", 400)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_draws_its_own_numbers(pickled):
    model, (reading, writing) = pickle.loads(pickled), os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writing, draws(model, "free", 1)[0])
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        theirs = pipe.read()
    assert len(theirs) == 32
    assert theirs != draws(model, "free", 1)[0]


@pytest.mark.slow
def test_a_session_draws_afresh():
    session = tenfuse.InferenceSession(NOISE.SerializeToString())
    assert [x.name for x in session.get_inputs()] == [*X]
    assert len({session.run(["seeded"], X)[0].tobytes() for _ in range(3)}) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "sliced"), [("<shape = [64], seed = 1.0> ()", True), ("Like <seed = 1.0> (h)", False)]
)
def test_slices_of_a_batch_do_not_show_in_the_draws(noise, sliced):
    text = f"""g (float[n, 64] x) => (float[n, 64] y) {{
        h = MatMul(x, w) noise = RandomUniform{noise} y = Add(h, noise) }}"""
    source, feeds = parse(text, w=weights(64, 64)), {"x": weights(300, 64)}
    limit = 20_000 if sliced else None
    model = tenfuse.compile(source, max_ops=1, workspace_limit=limit)
    assert (model._first.best.artifact.slicing is not None) == sliced
    assert (model.explain({"x": (300, 64)}).to_dict()["slices"] > 1) == sliced
    for call in range(2):
        assert_array_equal(model.run(feeds)["y"], evaluate(import_onnx(source), feeds, call)["y"])


def test_each_iteration_of_each_loop_draws_afresh():
    text = """g (int64 n) => (float[n, n, 4] seeded, float[n, n, 4] free, float[12] unrolled) {
        seeded, free = Loop(n, "") <body = outer (int64 i, bool c) => (bool c, a, b) {
            a, b = Loop(n, "") <body = inner (int64 j, bool d) => (bool d, p, q) {
                p = RandomUniform <shape = [4], seed = 1.0> ()
                q = RandomUniform <shape = [4]> ()
            }>
        }>
        first = RandomUniform <shape = [4]> ()
        one = SequenceConstruct(first)
        both = Loop(two, "", one) <body = each (int64 k, bool e, some) => (bool e, more) {
            r = RandomUniform <shape = [4], seed = 2.0> ()
            more = SequenceInsert(some, r)
        }>
        unrolled = ConcatFromSequence <axis = 0> (both)
    }"""
    graph = import_onnx(parse(text, two=np.array(2)))
    calls = [evaluate(graph, {"n": np.array(3)}, key) for key in range(3)]
    found = np.concatenate([x.reshape(-1, 4) for outputs in calls for x in outputs.values()])
    assert len(np.unique(found, axis=0)) == len(found) == 3 * (9 + 9 + 3)


@pytest.mark.slow
def test_a_loop_that_a_draw_ends_gives_the_rows_that_ended_it():
    """It runs twice, first to count its rows."""
    text = """g (bool go) => (float[n] tries) {
        tries = Loop("", go) <body = again (int64 i, bool c) => (bool more, float draw) {
            one = RandomUniform <shape = [1]> ()
            draw = Squeeze(one)
            more = Less(draw, most)
        }>
    }"""
    model = tenfuse.compile(parse(text, most=np.array(0.75, np.float32)))
    runs = [model.run({"go": True})["tries"] for _ in range(2000)]
    assert all((x[:-1] < 0.75).all() and x[-1] >= 0.75 for x in runs)
    assert np.mean([len(x) for x in runs]) == pytest.approx(4, abs=0.6)


def test_a_draw_is_not_taken_for_a_setting():
    text = """g (float[2, 3] x) => (float[m] y) {
        coin = Bernoulli <dtype = 7> (half) y = ReduceSum <keepdims = 0> (x, coin) }"""
    with pytest.raises(tenfuse.UnsupportedError, match="depends on values"):
        import_onnx(parse(text, half=np.float32([0.5])))


def check_drawing(model):
    """The first call outgrows its workspace, and must start again with the same draws."""
    graph, feeds = import_onnx(drawing()), {"steps": np.array(5), "wanted": np.array(True)}
    for call in range(3):
        np.testing.assert_equal(model.run(feeds), evaluate(graph, feeds, call))


@pytest.mark.slow
def test_draws_may_decide_sizes():
    check_drawing(tenfuse.compile(drawing()))


@pytest.mark.gpu
@pytest.mark.slow
def test_a_gpu_draws_the_same_bits(target):
    check_drawing(tenfuse.compile(drawing(), target=target))


@pytest.mark.slow
def test_exported_c_draws_afresh(tmp_path):
    model = tenfuse.compile(NOISE)
    model.export_c(tmp_path)
    assert "passed" in GCC.make(tmp_path, "check")
    first, second = (Exported(tmp_path, model).run(X) for _ in range(2))
    assert_array_equal(first["seeded"], model.run(X)["seeded"])
    assert_array_equal(first["seeded"], second["seeded"])
    assert (first["free"] != second["free"]).all()


@pytest.mark.slow
def test_exported_c_keeps_its_key_until_it_has_room(tmp_path):
    tenfuse.compile(drawing()).export_c(tmp_path)
    assert "passed" in GCC.make(tmp_path, "check", "ARGS=-n 2")
    command = GCC.link(Path(__file__).with_name("drawing.c"), tmp_path)
    graph, feeds = import_onnx(drawing()), {"steps": np.array(5), "wanted": np.array(True)}
    wanted = b"".join(evaluate(graph, feeds, key)["places"].tobytes() for key in (0, 1, 77, 2))
    assert subprocess.check_output(command, timeout=60) == wanted
