import json

import onnx
import pytest
from support.onnx_text import parse

from tenfuse.cli import main


@pytest.fixture
def check(tmp_path, capsys):
    def run(nodes, *flags):
        model = parse(f"(float[n, 3] x, int64[1] axes) => (float[] y) {{ {nodes} }}")
        onnx.save(model, tmp_path / "model.onnx")
        return main(["check", str(tmp_path / "model.onnx"), *flags]), *capsys.readouterr()

    return run


def test_a_supported_model_needs_no_c_compiler(check, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    status, out, err = check("y = Relu(x)", "--shape", "x:2x3")
    assert (status, err) == (0, "")
    assert "everything is supported" in out


def test_all_that_is_unsupported_is_listed(check):
    nodes = "[one] a = local.Odd(x) b = Relu(a) [two] c = local.Odd(b) [three] y = Nonsense(c)"
    status, out, err = check(nodes)
    assert status == 2
    assert "cannot be compiled" in err
    assert [line.split(":")[1].strip() for line in out.splitlines()] == ["Odd", "Nonsense"]
    report = json.loads(check(nodes, "--json")[1])
    assert not report["supported"]
    assert [problem["nodes"] for problem in report["problems"]] == [["one", "two"], ["three"]]


def test_an_input_that_decides_an_axis_is_a_note_and_no_failure(check):
    status, out, _ = check("y = ReduceSum(x, axes)")
    assert status == 0
    assert "compiled for each call" in out
    assert "'axes' in constants=" in out


def test_a_bad_file_is_one_message(tmp_path, capsys):
    (tmp_path / "model.onnx").touch()
    assert main(["check", str(tmp_path / "model.onnx")]) == 2
    assert "is empty" in capsys.readouterr().err
