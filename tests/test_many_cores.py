"""A file saved for two threads fills many, and gives each row the same bits on any number."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.small_models import parse

import tenfuse

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def layers():
    graph = """
    layers (float[n, 256] x) => (float[n, 200] y) {
        hidden = MatMul(x, up)
        normed = LayerNormalization(hidden, gain)
        active = Tanh(normed)
        y = MatMul(active, down)
    }"""
    model = parse(graph, up=normal(256, 384), gain=normal(384), down=normal(384, 200))
    return model, {"x": (301, 256)}


def attention(queries=150, keys=700):
    graph = f"""
    attention (float[n, 3, {queries}, 32] q, float[n, 3, 32, s] k, float[n, 3, s, 32] v)
        => (float[n, 3, {queries}, 32] y) {{
        scores = MatMul(q, k)
        weights = Softmax(scores)
        y = MatMul(weights, v)
    }}"""
    return parse(graph), {"q": (2, 3, queries, 32), "k": (2, 3, 32, keys), "v": (2, 3, keys, 32)}


def convolutions():
    graph = """
    convolutions (float[n, 64, 28, 28] x) => (float[n, 48, 1, 1] y) {
        first = Conv <pads = [1, 1, 1, 1]> (x, w)
        active = Relu(first)
        second = Conv <strides = [2, 2]> (active, u)
        y = GlobalAveragePool(second)
    }"""
    return parse(graph, w=normal(64, 64, 3, 3), u=normal(48, 64, 3, 3)), {"x": (3, 64, 28, 28)}


def long_sums():
    graph = """
    sums (float[n, m] x) => (float[n, m] y) {
        total = ReduceSum(x, last)
        running = CumSum(x, one)
        y = Div(running, total)
    }"""
    return parse(graph, last=np.array([1]), one=np.array(1)), {"x": (3, 300_001)}


CASES = {
    "layers": layers,
    "attention": attention,
    "one query": lambda: attention(1, 5000),
    "convolutions": convolutions,
    "long sums": long_sums,
}


def loaded(path, threads):
    model = tenfuse.load(path, threads=threads)
    model._resources.cores = threads  # so that they all take part, on any machine
    return model


@pytest.mark.parametrize("precision", [None, pytest.param("bfloat16", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_a_rows_bits_depend_neither_on_threads_nor_on_other_rows(name, precision, tmp_path):
    source, shapes = CASES[name]()
    feeds = {name: normal(*shape) for name, shape in shapes.items()}
    tenfuse.compile(source, threads=2, precision=precision).save(path := tmp_path / "model")
    expected = loaded(path, 1).run(feeds)["y"]
    assert np.isfinite(expected).all()
    for threads in (2, 3, 7, 64):
        assert_array_equal(loaded(path, threads).run(feeds)["y"], expected)
    for other in (0, 1e30, np.inf, np.nan):
        for x in feeds.values():
            x[:-1] = other
        assert_array_equal(loaded(path, 3).run(feeds)["y"][-1], expected[-1])


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min, -1e4])
def test_a_query_does_not_see_what_the_mask_hides_from_others(hidden):
    graph = """
    masked (float[t, 32] q, float[32, s] k, float[s, 32] v, float[t, s] mask) => (float[t, 32] y) {
        scores = MatMul(q, k)
        masked = Add(scores, mask)
        weights = Softmax(masked)
        y = MatMul(weights, v)
    }"""
    model = tenfuse.compile(parse(graph))
    assert "skips hidden blocks" in model.explain().kernels[-1].notes
    mask = np.zeros((100, 900), np.float32)
    mask[0, :300] = mask[0, 500:] = mask[1] = hidden
    feeds = {"q": normal(100, 32), "k": normal(32, 900), "v": normal(900, 32), "mask": mask}
    expected = model.run(feeds)["y"][:2]
    for row in (0, 1):
        mask[2:] = mask[row]
        assert_array_equal(model.run(feeds)["y"][:2], expected)


@pytest.mark.parametrize("rows", [1, "batch"])
def test_one_row_has_tiles_for_sixteen_threads(rows, tmp_path):
    graph = f"row (float[{rows}, 576] x) => (float[{rows}, 576] y) {{ y = MatMul(x, w) }}"
    tenfuse.compile(parse(graph, w=normal(576, 576)), threads=2).save(tmp_path / "model")
    (launch,) = loaded(tmp_path / "model", 16).explain({"x": (1, 576)}).kernels
    assert launch.tiles >= 16


@pytest.mark.parametrize("name", ["layers", "convolutions"])
def test_a_file_saved_for_two_threads_has_tiles_for_many(name, tmp_path):
    source, shapes = CASES[name]()
    tenfuse.compile(source, shapes=shapes, threads=2).save(tmp_path / "model")
    launches = loaded(tmp_path / "model", 64).explain().kernels
    assert max(launches, key=lambda launch: launch.flops).tiles >= 48


def test_attention_for_one_query_is_one_kernel_on_any_number_of_threads():
    source, shapes = attention(1, 5000)
    (launch,) = tenfuse.compile(source, threads=64).explain(shapes).kernels
    assert launch.tiles >= 32
