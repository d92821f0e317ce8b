import io
import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import gpus

from tenfuse.cli import main

LOOKUP = """
lookup (float[n, 3] x, int64[n] index) => (float[n, 3] file) <float[2, 3] table = {1,2,3,4,5,6}> {
    rows = Gather(table, index)
    grown = Exp(x)
    file = Add(grown, rows)
}
"""
X = np.array([[0, 1, -1], [0.5, 2, -3]], np.float32)
EXPECTED = np.exp(X) + np.array([[4, 5, 6], [1, 2, 3]])


def save_model(path, graph):
    header = '<ir_version: 9, opset_import: ["" : 18, "custom" : 1]>'
    onnx.save(onnx.parser.parse_model(header + graph), path)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model("model.onnx", LOOKUP)
    np.savez("inputs.npz", x=X, index=[1, 0])
    np.save("x.npy", X)
    np.save("index.npy", [1, 0])


@pytest.fixture
def tenfuse(capsys):
    """Run a command line that must succeed silently, and give what it printed."""

    def run(line):
        status = main(line.split())
        printed = capsys.readouterr()
        assert (status, printed.err) == (0, "")
        return printed.out

    return run


@pytest.mark.parametrize("inputs", ["inputs.npz", "x=x.npy --input index=index.npy"])
def test_run_saves_the_outputs(tenfuse, inputs):
    printed = tenfuse(f"run model.onnx --input {inputs} --output outputs.npz")
    assert printed.startswith("file: float32 2x3, from 2.64872 to 9.38906")
    with np.load("outputs.npz") as outputs:
        assert_allclose(outputs["file"], EXPECTED, rtol=1e-6)


def test_seeded_inputs_follow_the_shape_and_repeat(tenfuse):
    line = "run model.onnx --shape x:50x3 --json --output "
    (output,) = json.loads(tenfuse(line + "first.npz"))["outputs"]
    tenfuse(line + "second.npz")
    assert (output["name"], output["shape"], output["not_finite"]) == ("file", [50, 3], 0)
    assert Path("first.npz").read_bytes() == Path("second.npz").read_bytes()


def test_a_shape_is_typical_and_not_fixed(tenfuse):
    assert "2x3" in tenfuse("run model.onnx --shape x:50x3 --input inputs.npz")


def test_constants_and_inner_values(tenfuse):
    for constant in ("index=[1,0]", "index=index.npy"):
        tenfuse(f"run model.onnx --constant {constant} --input x=x.npy --output outputs.npz")
        assert_allclose(np.load("outputs.npz")["file"], EXPECTED, rtol=1e-6)
    assert tenfuse("run model.onnx --keep grown --fixed-shape x:5x_").startswith(
        "grown: float32 5x3"
    )


def test_a_computed_size_takes_a_maximum(tenfuse):
    save_model(
        "find.onnx",
        "g (float[n] x) => (int64[1, k] y) { places = NonZero(x) y = Add(places, places) }",
    )
    report = json.loads(tenfuse("explain find.onnx --max-shape places:1x500 --json"))
    assert report["computed_sizes"] == {"places[1]": 500}


@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_a_file_on_standard_output_has_it_alone_and_replaces_nothing(mode):
    line = "-m tenfuse run model.onnx --input inputs.npz --output /dev/stdout"
    with open("log", mode, buffering=0) as log:
        log.write(b"before")
        done = subprocess.run([sys.executable, *line.split()], stdout=log, stderr=subprocess.PIPE)
        log.write(b"after")
    written = Path("log").read_bytes()
    assert (written[:6], written[-5:], done.stderr[:5]) == (b"before", b"after", b"file:")
    assert_allclose(np.load(io.BytesIO(written[6:-5]))["file"], EXPECTED, rtol=1e-6)


def test_values_that_json_cannot_hold_are_counted(tenfuse):
    np.savez("inputs.npz", x=np.array([[np.nan, np.inf, 0]], np.float32), index=[0])
    (output,) = json.loads(tenfuse("run model.onnx --input inputs.npz --json"))["outputs"]
    assert (output["min"], output["max"], output["not_finite"]) == (4, 4, 2)


def test_bfloat16_comes_back_from_a_file(tenfuse):
    save_model("widen.onnx", "g (bfloat16[2] x) => (float[2] y) { y = Cast<to = 1>(x) }")
    np.save("x.npy", np.array([1.5, -2], ml_dtypes.bfloat16))
    tenfuse("run widen.onnx --input x=x.npy --output outputs.npz")
    with np.load("outputs.npz") as outputs:
        assert_array_equal(outputs["y"], [1.5, -2])


def test_explain_follows_the_options_and_the_shape(tenfuse):
    def explain(flags):
        return json.loads(tenfuse(f"explain model.onnx --json {flags}"))

    apart = explain("--fusion none --memory none --shape x:1000x3")
    assert apart["workspace_bytes"] >= 2 * 1000 * 3 * 4
    assert len(explain("--scratch-limit 64K --threads 1")["kernels"]) < len(apart["kernels"])
    assert apart["kernels"][0]["name"] in tenfuse("explain model.onnx --fusion none")


def test_bench_reports_times_and_a_profile(tenfuse):
    result = json.loads(tenfuse("bench model.onnx --input inputs.npz --seconds 0 --json"))
    assert (result["shapes"], result["calls"]) == ({"x": [2, 3], "index": [2]}, 3)
    assert "profile" not in result
    kernel = json.loads(tenfuse("explain model.onnx --json"))["kernels"][0]["name"]
    assert kernel in tenfuse("bench model.onnx --seconds 0 --profile")
    profile = json.loads(tenfuse("bench model.onnx --seconds 0 --profile --json"))["profile"]
    assert min(profile["limits"]["gflops"], profile["kernels"][0]["seconds"]) > 0


def test_explain_saves_a_page_with_times_if_profiled(tenfuse):
    tenfuse("explain model.onnx --html plain.html")
    assert " ms " in tenfuse("explain model.onnx --html timed.html --profile --input inputs.npz")
    plain, timed = Path("plain.html").read_text(), Path("timed.html").read_text()
    assert "Gather" in plain and ">Time<" not in plain
    assert "x[2, 3]" in timed and ">Time<" in timed and "% of limit" in timed


def test_a_saved_model_is_profiled_without_a_compiler_but_has_no_limits(tenfuse):
    tenfuse("compile model.onnx --cpu native --output model.tenfuse")
    line = "-m tenfuse explain model.tenfuse --profile --html timed.html"
    gpus.python(*line.split(), CC="missing", TENFUSE_CACHE=str(Path("cache").resolve()))
    timed = Path("timed.html").read_text()
    assert ">Time<" in timed and "% of limit" not in timed


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run missing.onnx", ["missing.onnx"]),
        ("run missing.onnx --shape x:1x3", ["missing.onnx"]),
        ("run damaged.onnx", ["damaged.onnx"]),
        ("run damaged.onnx --shape x:1x3", ["damaged.onnx"]),
        ("run unknown.onnx", ["Frobnicate", "Twiddle"]),
        ("run model.onnx --input missing.npz", ["missing.npz"]),
        ("run model.onnx --input x=x.npy", ["index"]),
        ("run model.onnx --input x=wide.npy --input index=index.npy", ["x", "3"]),
        ("run model.onnx --input x=x.npy --input index=far.npy", ["range"]),
        ("run model.onnx --shape y:1", ["'y'", "x, index"]),
        ("run model.onnx --max-shape x:1x3 --input inputs.npz", ["maximum of 1"]),
        ("run model.onnx --max-shape y:1", ["'y'"]),
        ("run model.onnx --constant index=[0.5]", ["index", "int64"]),
        ("run model.onnx --constant index=one", ["cannot read one", "--constant"]),
        ("run model.onnx --threads 0", ["threads"]),
        ("run model.onnx --fusion none --shape x:1000x3 --workspace-limit 1", ["workspace"]),
    ],
)
def test_a_mistake_exits_with_2_and_keeps_the_output_file(capsys, line, words):
    Path("damaged.onnx").write_bytes(Path("model.onnx").read_bytes()[:60])
    save_model(
        "unknown.onnx",
        "g (float[2] x) => (float[2] z) { y = custom.Frobnicate(x) z = custom.Twiddle(y) }",
    )
    np.save("wide.npy", np.zeros((2, 5), np.float32))
    np.save("far.npy", [0, 7])
    Path("outputs.npz").write_bytes(b"earlier results")
    assert main([*line.split(), "--output", "outputs.npz"]) == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert all(word in printed.err for word in words), printed.err
    assert Path("outputs.npz").read_bytes() == b"earlier results"


@pytest.mark.parametrize("path", ["model.onnx", "inputs.npz"])
@pytest.mark.parametrize("line", ["run --output", "explain --profile --html"])
def test_the_output_never_replaces_what_is_read(capsys, line, path):
    before = Path(path).read_bytes()
    assert main([*line.split(), f"./{path}", "model.onnx", "--input", "inputs.npz"]) == 2
    assert "overwrite" in capsys.readouterr().err
    assert Path(path).read_bytes() == before


def test_an_archive_is_not_saved_under_the_name_of_one_array(capsys):
    assert main(["run", "model.onnx", "--output", "y.npy"]) == 2
    assert ".npz" in capsys.readouterr().err


def test_a_missing_c_compiler_is_a_message(tmp_path):
    environment = {"PATH": str(tmp_path), "TENFUSE_CACHE": str(tmp_path / "cache")}
    without_extra = "import sys; sys.modules['ziglang'] = None; import tenfuse.__main__"
    command = [sys.executable, "-c", without_extra, "run", "model.onnx"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 2
    assert "tenfuse[compiler]" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "",
        "run",
        "run model.onnx --thr 1",
        "run model.onnx --fusion best",
        "run model.onnx --scratch-limit much",
    ],
)
def test_a_malformed_command_line_exits_with_2(capsys, line):
    with pytest.raises(SystemExit) as stopped:
        main(line.split())
    assert stopped.value.code == 2
    assert "usage: tenfuse" in capsys.readouterr().err
