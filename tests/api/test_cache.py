import numpy as np
import onnx
import pytest
from support.small_models import check_dense, dense, weights

import tenfuse
from tenfuse import pipeline
from tenfuse.api import cache
from tenfuse.system.toolchain import cache_folder


@pytest.fixture(autouse=True)
def compiles(monkeypatch):
    """Has an item for each time that the passes have run."""
    monkeypatch.delenv("TENFUSE_VERIFY")
    found, compile_graph = [], pipeline.compile_graph
    monkeypatch.setattr(pipeline, "compile_graph", lambda *x: found.append(1) or compile_graph(*x))
    for entry in entries():
        entry.unlink()
    return found


@pytest.fixture
def path(tmp_path):
    onnx.save(dense(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def entries():
    return list(cache_folder().glob("models/*.tenfuse"))


def test_a_second_compile_runs_no_pass(path, compiles):
    first = tenfuse.compile(path)
    check_dense(first.run, biases=1)
    second = tenfuse.compile(path)
    check_dense(second.run)
    check_dense(second.run, biases=1)
    assert second.explain().to_dict() == first.explain().to_dict()
    assert len(compiles) == 2


def test_whatever_decides_the_result_is_in_the_key(path, compiles, monkeypatch):
    tenfuse.compile(path)
    onnx.save(dense(weights() + 1), path)
    check_dense(tenfuse.compile(path).run, w=weights() + 1)
    for pick in (0, 1):
        model = tenfuse.compile(path, constants={"pick": np.array([pick])}, outputs=["picked"])
        assert model.run({"x": np.eye(8, dtype="f")})["picked"][0, 0] == weights()[pick, 0] + 1
    tenfuse.compile(path, memory="none")
    monkeypatch.setattr(cache, "_release", lambda: "another release")
    tenfuse.compile(path)
    assert len(compiles) == 6


def test_weights_in_another_file_are_watched(path, compiles):
    onnx.save(dense(), path, save_as_external_data=True, location="w", size_threshold=0)
    tenfuse.compile(path)
    earlier = tenfuse.compile(path)
    assert len(compiles) == 1
    path.with_name("w").write_bytes((weights() + 1).tobytes())
    check_dense(tenfuse.compile(path).run, w=weights() + 1, biases=1)
    check_dense(earlier.run)
    with pytest.raises(tenfuse.ModelError, match="has changed"):
        check_dense(earlier.run, biases=1)


def test_a_damaged_entry_is_made_again(path, compiles):
    tenfuse.compile(path)
    (entry,) = entries()
    entry.write_bytes(entry.read_bytes()[:4000])
    for _ in range(2):
        check_dense(tenfuse.compile(path).run)
    assert len(compiles) == 2


def test_a_full_disk_costs_only_the_entry(path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(cache.ArchiveWriter, "write", fail)
    check_dense(tenfuse.compile(path).run)
    assert not list(cache_folder().glob("models/*"))


def test_old_entries_make_room(path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 10_000)
    for step in range(3):
        tenfuse.compile(dense(weights() + step).SerializeToString())
    assert len(entries()) == 1


def test_a_model_digested_during_its_compile_is_found_again(path, compiles, monkeypatch):
    monkeypatch.setattr(cache, "_QUICK_BYTES", 0)
    for _ in range(2):
        check_dense(tenfuse.compile(path).run)
    assert len(compiles) == 1
    onnx.save(dense(weights() + 1), path)
    check_dense(tenfuse.compile(path).run, w=weights() + 1)
