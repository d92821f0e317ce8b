import gc
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from support.small_models import check_dense, dense, parse, summing, weights

import tenfuse
from tenfuse.api import variants

X = weights(2, 3)


@pytest.fixture(scope="module")
def model():
    return tenfuse.compile(dense(), shapes={"x": (tenfuse.Dim("n", max=64, typical=4), 8)})


def test_importing_tenfuse_imports_no_frontend_and_no_pass():
    code = "import sys, tenfuse; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    phases = ("frontends", "ir", "expr", "pipeline", "lower", "fusion", "kernel", "backends")
    assert not {"onnx", "torch", *(f"tenfuse.{name}" for name in phases)} & set(loaded)


def test_ports_have_names_types_and_dims(model):
    assert [(x.name, x.dtype, x.shape) for x in (*model.inputs, *model.outputs)] == [
        ("x", np.float32, ("n", 8)),
        ("bias", np.float32, ("n", 1)),
        ("pick", np.int64, ("k",)),
        ("y", np.float32, ("n", 5)),
        ("picked", np.float32, ("k", 5)),
    ]


def test_shapes_left_out_follow_named_dims_and_then_typical_sizes(model):
    assert model._resolve_shapes(None)["bias"] == (4, 1)
    assert model._resolve_shapes({"x": (9, 8)})["bias"] == (9, 1)


def test_workspace_bytes_is_what_a_call_holds_and_what_explain_shows(model):
    shapes = {"x": (33, 8), "pick": (2,)}
    model.release()
    check_dense(model.run, 33)
    held = model._resources.workspaces.held_bytes()
    assert 0 < held == model.workspace_bytes(shapes)
    assert model.explain(shapes).to_dict()["workspace_bytes"] == held


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"z": (1,)}, "no input 'z'"),
        ({"x": (2, 9)}, "axis 1 of the input 'x' is 9"),
        ({"x": (2,)}, "rank 1"),
        ({"x": (-1, 8)}, "no array has the shape"),
        ({"x": (2**62, 8)}, "no array has the shape"),
        ({"x": "2x8"}, "whole numbers"),
        ({"x": (65, 8)}, "maximum of 64"),
    ],
)
def test_shapes_that_do_not_suit_are_refused(model, shapes, message):
    for ask in (model.workspace_bytes, model.explain):
        with pytest.raises(tenfuse.InputError, match=message):
            ask(shapes)


@pytest.mark.parametrize(
    "options",
    [{"target": "tpu"}, {"cpu": "z80"}, {"cpu": []}, {"cpu": 3}, {"threads": 0}, {"fusion": "?"}],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(tenfuse.InputError, match=next(iter(options))):
        tenfuse.compile(dense(), **options)


def test_a_broken_assumption_compiles_the_general_variant_once(tmp_path):
    onnx.save(dense(), tmp_path / "model.onnx")
    model = tenfuse.compile(tmp_path / "model.onnx")
    check_dense(model.run)
    assert len(model._variants.made) == 1
    (tmp_path / "model.onnx").unlink()
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(lambda n: check_dense(model.run, n, biases=1), range(2, 8)))
    assert len(model._variants.made) == 2
    with pytest.raises(tenfuse.InputError, match="Add"):
        check_dense(model.run, 3, biases=2)


def test_a_later_variant_never_comes_from_a_changed_source(tmp_path):
    proto, path = dense(), tmp_path / "model.onnx"
    onnx.save(proto, path)
    from_proto, from_path = tenfuse.compile(proto), tenfuse.compile(path)
    proto.CopyFrom(dense(weights() + 1))
    onnx.save(proto, path)
    check_dense(from_proto.run, biases=1)
    with pytest.raises(tenfuse.ModelError, match="has changed"):
        check_dense(from_path.run, biases=1)


def test_a_model_from_a_pipe_is_read_once(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as writer:
        writer.submit(path.write_bytes, dense().SerializeToString())
        model = tenfuse.compile(path)
    check_dense(model.run, biases=1)


def test_weights_are_held_once_by_all_variants(model):
    def resident():
        gc.collect()
        return 1024 * int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    w = weights(4096, 2560)
    before = resident()
    large = tenfuse.compile(dense(w).SerializeToString())
    check_dense(large.run, biases=1, w=w)
    assert resident() - before < 1.6 * w.nbytes


def test_a_value_that_decides_a_shape_gets_a_bounded_number_of_variants(monkeypatch):
    monkeypatch.setattr(variants, "_MOST_SPECIALIZED", 2)
    model = tenfuse.compile(summing())
    assert [x.name for x in (*model.inputs, *model.outputs)] == ["x", "axes", "y"]
    for axis in (0, 1, -1, 0):
        assert_array_equal(model.run({"x": X, "axes": [axis]})["y"], X.sum(axis))
    assert len(model._variants.made) == 2
    with pytest.raises(tenfuse.InputError, match="values of 'axes'"):
        model.workspace_bytes()


@pytest.mark.slow
def test_saving_loses_no_variant(monkeypatch):
    monkeypatch.setattr(variants, "_MOST_SPECIALIZED", 2)
    graph = """g (float[n, m] x, float[n, m] z, int64[1] axes) => (float[r] y) {
        both = Add(x, z) y = ReduceSum <keepdims = 0> (both, axes) }"""
    model = tenfuse.compile(parse(graph))
    for _ in range(3):
        for axis in (0, 1):
            assert_array_equal(model.run({"x": X, "z": X, "axes": [axis]})["y"], 2 * X.sum(axis))
        pickle.dumps(model)
        model = pickle.loads(pickle.dumps(model))


def test_an_open_rank_gets_a_variant_for_each_shape():
    model = tenfuse.compile(parse("negate (float[] x) => (float[] y) { y = Neg(x) }"))
    for x in (X, X[0]):
        assert_array_equal(model.run({"x": x})["y"], -x, strict=True)
    with pytest.raises(tenfuse.InputError, match="rank of 'x' open"):
        model.workspace_bytes()
