import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.small_models import check_dense, dense, parse, summing, weights

import tenfuse
from tenfuse.runtime import executable
from tenfuse.runtime.archive import Archive
from tenfuse.system.target import runnable_targets

needs_x86 = pytest.mark.skipif("x86-64-v3" not in runnable_targets(), reason="needs AVX2")


@pytest.fixture(scope="module")
def model():
    return tenfuse.compile(dense())


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "dense.tenfuse"
    model.save(path)
    return path


def test_a_loaded_model_is_like_the_compiled_one(model, saved):
    loaded = tenfuse.load(saved)
    check_dense(loaded.run, 7)
    check_dense(loaded.run, 7, biases=1)
    assert (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs)
    assert loaded.explain({"x": (9, 8)}).to_dict() == model.explain({"x": (9, 8)}).to_dict()
    with pytest.raises(tenfuse.InputError, match="Gather"):
        loaded.run({"x": weights(1, 8), "bias": weights(1, 1), "pick": [1]})


def test_threads_and_limit_are_chosen_at_load(saved):
    check_dense(tenfuse.load(saved, threads=3).run, 500)
    with pytest.raises(tenfuse.ResourceError, match="workspace_limit"):
        check_dense(tenfuse.load(saved, workspace_limit=8).run, 500)
    with pytest.raises(tenfuse.InputError, match="threads"):
        tenfuse.load(saved, threads=-1)


def test_loading_needs_no_compiler_no_home_and_no_writable_folder(saved):
    code = f"""
import sys, tempfile, numpy, tenfuse
tempfile.tempdir = "/dev/null"
model = tenfuse.load({str(saved)!r}, threads=2)
y = model.run({{"x": numpy.ones((99, 8), "f"), "bias": [[9]], "pick": [0]}})["y"]
model.explain()
assert not {{"onnx", "ml_dtypes", "tenfuse.pipeline"}} & set(sys.modules)
print(y[98].tolist())
"""
    environment = {"PATH": "", "HOME": "/dev/null"}
    printed = subprocess.check_output([sys.executable, "-B", "-c", code], env=environment)
    assert printed.decode().strip() == str((weights().sum(0) + 9).tolist())


def test_bfloat16_is_known_to_a_process_that_only_loads(tmp_path):
    graph = "narrow (float[n] x) => (bfloat16[n] y) { y = Cast <to = 16> (x) }"
    tenfuse.compile(parse(graph)).save(tmp_path / "model")
    code = "import tenfuse; y = tenfuse.load('model').run({'x': [1.5]})['y']; print(y.dtype, y[0])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"bfloat16 1.5\n"


def test_saving_over_a_loaded_file_leaves_the_loaded_model_working(saved, tmp_path):
    path = shutil.copy(saved, tmp_path)
    loaded = tenfuse.load(path)
    loaded.save(path)
    check_dense(loaded.run)
    assert Path(path).read_bytes() == saved.read_bytes()


def test_a_model_pickles_with_its_settings(saved):
    copy = pickle.loads(pickle.dumps(tenfuse.load(saved, threads=3, workspace_limit=1 << 20)))
    check_dense(copy.run, biases=1)
    assert (copy._resources.threads, copy._resources.workspaces.limit) == (3, 1 << 20)


def test_damage_to_any_part_is_found(saved, tmp_path):
    data, path = saved.read_bytes(), tmp_path / "damaged"
    places = [*range(32), len(data) - 1]
    for variant in Archive(np.frombuffer(data, np.uint8), "").manifest["variants"]:
        (build,) = variant["builds"]
        parts = [build["library"], build["pool"], build["report"], *build["weights"]]
        places += [offset + length // 2 for offset, length, _ in parts]
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in places]
    for damaged in [*flipped, *(data[:end] for end in (0, 9, 64, 5000, -1)), data + b"\n"]:
        path.write_bytes(damaged)
        with pytest.raises(tenfuse.Error, match=r"damaged|not a saved|has format"):
            tenfuse.load(path)


def test_other_files_are_told_apart(saved, tmp_path):
    data = saved.read_bytes()
    (tmp_path / "newer").write_bytes(data[:8] + b"\x7f" + data[9:])
    (tmp_path / "onnx").write_bytes(dense().SerializeToString())
    for name, message in [("newer", "Upgrade"), ("onnx", "not a saved"), ("none", "cannot read")]:
        with pytest.raises(tenfuse.Error, match=message):
            tenfuse.load(tmp_path / name)
    with pytest.raises(tenfuse.InputError, match="already compiled"):
        tenfuse.compile(saved)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_load_can_load(saved, monkeypatch):
    inside, forked, load_library = threading.Event(), threading.Event(), executable.load_library

    def pausing(*arguments):
        if not inside.is_set():
            inside.set()
            forked.wait()
        return load_library(*arguments)

    monkeypatch.setattr(executable, "load_library", pausing)
    (other := threading.Thread(target=tenfuse.load, args=[saved])).start()
    assert inside.wait(60)
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            check_dense(tenfuse.load(saved).run)
            os._exit(0)
        finally:
            os._exit(1)
    forked.set()
    other.join()
    assert os.waitpid(child, 0)[1] == 0


@needs_x86
def test_load_picks_the_best_build_that_the_processor_has(tmp_path, monkeypatch):
    path, shapes = tmp_path / "model", {"x": (3, 8)}
    tenfuse.compile(dense(), shapes=shapes, cpu=["x86-64-v3", "x86-64-v4"]).save(path)
    for cpu in {"x86-64-v3", "x86-64-v4"} & set(runnable_targets()):
        monkeypatch.setenv("TENFUSE_CPU", cpu)
        loaded = tenfuse.load(path)
        check_dense(loaded.run)
        assert loaded._first.best.cpu == cpu
    monkeypatch.setenv("TENFUSE_CPU", "x86-64")
    with pytest.raises(tenfuse.UnsupportedError, match="this processor lacks"):
        tenfuse.load(path)


@needs_x86
@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="needs a cross compiler")
def test_one_file_serves_two_families(tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    path = tmp_path / "model"
    tenfuse.compile(dense(), shapes={"x": (3, 8)}, cpu=["armv8-a", "x86-64-v3"]).save(path)
    loaded = tenfuse.load(path)
    check_dense(loaded.run)
    arm = loaded._first.builds[0]
    assert arm.artifact.code()[18] == arm.pool[18] == 183  # ELF's number for AArch64


def test_a_file_has_the_values_that_the_model_has_met(tmp_path):
    model, x = tenfuse.compile(summing()), weights(2, 3)
    with pytest.raises(tenfuse.InputError, match="'axes', and has met none"):
        model.save(tmp_path / "model")
    assert not os.listdir(tmp_path)
    model.run({"x": x, "axes": [1]})
    model.save(tmp_path / "model")
    loaded = tenfuse.load(tmp_path / "model")
    assert_array_equal(loaded.run({"x": x.T, "axes": [1]})["y"], x.sum(0))
    with pytest.raises(tenfuse.InputError, match=r"no code for 'axes' = \[0\]"):
        loaded.run({"x": x, "axes": [0]})
