"""Pickles of earlier releases still load. `support/stored_objects.py` says how they are made."""

import pickle
import platform
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support import gpus, stored_objects
from support.small_models import dense, weights

import tenfuse

X = weights(2, 3)
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it names an x86 processor")


def stored(name):
    with tarfile.open(Path(__file__).with_name("objects1.tar.xz")) as tar:
        return tar.extractfile(name).read()


def load(name):
    return pickle.loads(stored(name))


def test_plain_data():
    assert load("dim") == tenfuse.Dim("n", max=9, typical=4)
    assert [(x.name, x.dtype, x.shape) for x in load("ports")[:1]] == [("x", np.float32, ("n", 8))]
    assert [(x.name, x.type, x.shape) for x in load("node_args")[2:]] == [
        ("pick", "tensor(int64)", [2])
    ]
    assert load("metadata").graph_name == "dense"
    assert (type(error := load("error")), str(error)) == (tenfuse.InputError, "why")


def test_a_report():
    report = load("report")
    assert [op for x in report.to_dict()["kernels"] for op in x["op_kinds"]].count("MatMul") == 1
    assert "MatMul" in str(report) and "MatMul" in report.to_html()


@on_x86
def test_a_session_and_its_options():
    options = load("session_options")
    assert (options.intra_op_num_threads, options.get_session_config_entry("key")) == (1, "value")
    assert options.graph_optimization_level.name == "ORT_ENABLE_BASIC"
    assert options.execution_mode.name == "ORT_PARALLEL"

    feeds = {"x": weights(3, 8), "bias": weights(3, 1), "pick": np.array([2, 0])}
    for session in (
        load("session"),
        tenfuse.InferenceSession(dense().SerializeToString(), options),
    ):
        assert session.get_inputs()[2].shape == [2]
        (picked,) = session.run(["picked"], feeds, load("run_options"))
        np.testing.assert_array_equal(picked, (feeds["x"] @ weights())[[2, 0]])


@on_x86
@pytest.mark.parametrize("name", ["jit", "jit_native"])
def test_a_jit_function_runs_and_pickles_again(name):
    for function in (load(name), pickle.loads(pickle.dumps(load(name)))):
        np.testing.assert_array_equal(function(X, 2), stored_objects.scaled_sums(X, 2))


@on_x86
def test_a_jit_function_keeps_its_options():
    function = load("jit")
    assert len(function.explain(X, 2).kernels) == 2
    with pytest.raises(tenfuse.InputError, match="max=4"):
        function(weights(5, 3), 2)


def test_a_jit_function_that_has_a_name():
    assert load("jit_by_name") is stored_objects.decorated


@pytest.mark.gpu
@pytest.mark.slow
def test_a_jit_function_for_a_gpu():
    gpus.ready("opencl")
    function = load("jit_opencl")
    np.testing.assert_array_equal(function(X, 2), stored_objects.scaled_sums(X, 2))
    assert function.explain(X, 2).target == "opencl"


def test_loading_one_leaves_the_public_names_as_they_are():
    code = (
        "import pickle, sys; pickle.load(sys.stdin.buffer); import tenfuse, tenfuse.onnx_backend;"
        "assert callable(tenfuse.jit) and tenfuse.onnx_backend.prepare"
    )
    tests = str(Path(__file__).parents[1])
    command = [sys.executable, "-c", f"import sys; sys.path.append({tests!r}); {code}"]
    subprocess.run(command, input=stored("jit"), check=True)


@on_x86
def test_a_jit_function_from_a_better_processor_compiles_for_this_one(monkeypatch):
    monkeypatch.setenv("TENFUSE_CPU", "x86-64")
    np.testing.assert_array_equal(load("jit_native")(X, 2), stored_objects.scaled_sums(X, 2))
