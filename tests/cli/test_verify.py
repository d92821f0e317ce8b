import json

import numpy as np
import onnx
import pytest
from support.onnx_text import floats, parse

import tenfuse
from tenfuse.api.model import Model
from tenfuse.cli import main
from tenfuse.cli.verify import compare
from tenfuse.expr import Op
from tenfuse.frontends.onnx.operators import elementwise

MODEL = """(float[n, 40] x) => (float[n, 40] y) {
    [shift] a = Add(x, w)
    [squash] b = Tanh(a)
    [grow] c = Exp(b)
    [turn] y = Neg(c)
}"""


@pytest.fixture
def verify(tmp_path, capsys):
    path = tmp_path / "model.onnx"
    onnx.save(parse(MODEL, w=floats(40)), path, save_as_external_data=True, size_threshold=0)
    return lambda *flags: (main(["verify", str(path), *flags]), capsys.readouterr().out)


@pytest.mark.parametrize("reference", ["onnxruntime", "onnx"])
def test_a_right_model_agrees(verify, reference):
    status, out = verify("--reference", reference)
    assert status == 0
    assert f"agrees with {reference}" in out


def test_a_saved_file_is_checked_against_its_source(verify, tmp_path, capsys):
    source, saved, other = (str(tmp_path / x) for x in ("model.onnx", "m.tenfuse", "other.onnx"))
    tenfuse.compile(source).save(saved)
    assert verify(saved)[0] == main(["verify", saved, source, "--shape", "x:3x40"]) == 0
    onnx.save(parse(MODEL, w=floats(40, seed=1)), other)
    assert main(["verify", saved, other]) == 1
    assert "made of another file" in capsys.readouterr().out
    onnx.save(parse("(float[n, 40] u) => (float[n, 40] y) { y = Neg(u) }"), other)
    for files, cause in (([saved], "came from"), ([saved, other], "'x'"), ([source] * 2, "saved")):
        assert main(["verify", *files]) != 0
        assert cause in capsys.readouterr().err


def test_a_saved_file_with_a_constant_and_an_inner_output(tmp_path, capsys):
    source, saved, feeds = (str(tmp_path / x) for x in ("model.onnx", "m.tenfuse", "feeds.npz"))
    onnx.save(parse(MODEL.replace("x)", "x, float[40] w)", 1)), source)
    tenfuse.compile(source, constants={"w": floats(40)}, outputs=["b"]).save(saved)
    assert main(["verify", saved, source]) != 0
    assert "does not take 'w'" in capsys.readouterr().err
    np.savez(feeds, x=floats(2, 40), w=floats(40))
    assert main(["verify", saved, source, "--input", feeds]) == 0


def test_the_first_wrong_operator_is_named(verify, monkeypatch):
    monkeypatch.setitem(elementwise._UNARY, "Tanh", Op.ERF)
    status, out = verify()
    assert status == 1
    assert "The first operator that departs is Tanh 'squash'" in out
    assert verify("--tolerance", "0.5")[0] == 0


def test_a_fault_that_shows_only_in_a_fusion_is_found_too(verify, monkeypatch):
    run = Model.run

    def wrong_when_fused(model, feeds):
        results = run(model, feeds)
        spoiled = set() if "b" in results else {"c", "y"}
        return {name: x + (name in spoiled) for name, x in results.items()}

    monkeypatch.setattr(Model, "run", wrong_when_fused)
    status, out = verify("--json")
    assert (status, json.loads(out)["first_departure"]["node"]) == (1, "grow")


@pytest.mark.parametrize(
    ("actual", "expected", "agrees"),
    [
        (np.float32([1000, 0.05]), np.float32([1000, 0]), True),
        (np.float32([1000, 0.5]), np.float32([1000, 0]), False),
        (np.float32([np.nan, np.inf]), np.float32([np.nan, np.inf]), True),
        (np.float32([np.nan, 1]), np.float32([1, 1]), False),
        (np.float32([np.inf, 2]), np.float32([np.inf, 1]), False),
        (np.float32([]), np.float32([]), True),
        (np.float32([1]), np.float32([[1]]), False),
        (np.int64([2**60]), np.int64([2**60 + 1]), False),
    ],
)
def test_what_counts_as_agreeing(actual, expected, agrees):
    assert compare("y", actual, expected, None).agrees == agrees


def test_the_error_of_a_permission_stands_beside_that_without(tmp_path, capsys):
    model = parse("(float[1, 256] x) => (float[1, 512] y) { y = MatMul(x, w) }", w=floats(256, 512))
    onnx.save(model, path := str(tmp_path / "model.onnx"))
    assert main(["verify", path, "--precision", "bfloat16", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["without_precision"][0]["error"] < 1e-5 < 1e-4 < report["outputs"][0]["error"]
