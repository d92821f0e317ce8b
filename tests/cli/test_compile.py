import json

import numpy as np
import onnx
import pytest
from support.onnx_text import floats, parse
from support.small_models import check_dense, dense

from tenfuse.cli import main
from tenfuse.system.target import portable_targets, runnable_targets


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense(), "model.onnx")


@pytest.mark.skipif(runnable_targets() == ("x86-64",), reason="needs AVX2")
def test_a_compiled_file_is_portable_and_the_other_commands_take_it(capsys):
    assert main(["compile", "model.onnx", "--output", "saved", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cpu"] == list(portable_targets())

    def run(feeds):
        np.savez("in.npz", **feeds)
        assert main(["run", "saved", "--input", "in.npz", "--output", "out.npz"]) == 0
        return dict(np.load("out.npz"))

    check_dense(run)
    assert main(["explain", "saved", "--shape", "x:2x8", "--threads", "1"]) == 0
    assert main(["run", "saved", "--fusion", "none"]) == 2
    assert "already compiled" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--output model.onnx", "would overwrite"),
        ("--output saved --cpu z80", "no cpu 'z80'"),
        ("--output missing/saved --cpu native", "cannot write"),
    ],
)
def test_a_mistake_is_a_message_and_loses_nothing(capsys, tmp_path, flags, message):
    assert main(["compile", "model.onnx", *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [dense().SerializeToString()]


@pytest.mark.slow
@pytest.mark.skipif("x86-64-v3" not in runnable_targets(), reason="needs AVX2")
@pytest.mark.parametrize(
    ("body", "dtype", "flags", "more"),
    [
        ("(uint8[n, 64] x) => (int32[n, 96] y) { y = MatMulInteger(x, w) }", np.int8, [], ["vnni"]),
        (
            "(float[n, 64] x) => (float[n, 96] y) { y = MatMul(x, w) }",
            np.float32,
            ["--precision", "bfloat16"],
            ["bf16", "amx"],
        ),
    ],
)
def test_a_file_carries_builds_for_the_units_that_it_can_use(capsys, body, dtype, flags, more):
    onnx.save(parse(body, w=(floats(64, 96) * 9).astype(dtype)), "model.onnx")
    assert main(["compile", "model.onnx", "--output", "saved", "--json", *flags]) == 0
    names = ["x86-64-v3", "x86-64-v4", *(f"x86-64-v4+{name}" for name in more)]
    assert json.loads(capsys.readouterr().out)["cpu"] == names
    assert main(["verify", "saved", "model.onnx", "--tolerance", "0.02"]) == 0
