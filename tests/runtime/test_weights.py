import gc
import mmap
import re
import weakref
from pathlib import Path

import numpy as np
from support.onnx_text import parse

import tenfuse
from tenfuse.runtime.weights import WeightStore


def drawn(seed, count=5000):
    return np.random.default_rng(seed).standard_normal(count, np.float32)


def test_equal_weights_are_held_once_and_only_while_they_are_used():
    first = WeightStore(0).keep(drawn(0))
    assert WeightStore(0).keep(drawn(0)) is first and first.tobytes() == drawn(0).tobytes()
    reference, first = weakref.ref(first), None
    gc.collect()
    assert reference() is None


def test_weights_that_differ_between_the_samples_stay_apart():
    store, other = WeightStore(1 << 20), drawn(1)
    other[1] += 1
    kept = [store.keep(x) for x in (drawn(1), other, other[:0], other[:3], other)]
    assert [x.tobytes() for x in kept[:2]] == [drawn(1).tobytes(), other.tobytes()]
    assert all(x.ctypes.data % 64 == 0 for x in kept if x.size)


def test_a_part_of_a_kept_weight_is_a_weight_of_its_own():
    store = WeightStore(0)
    kept = store.keep(drawn(2))
    assert store.keep(kept.view(np.float32)) is kept
    for part in (kept[64:], kept[::-1]):
        assert store.keep(part).tobytes() == part.tobytes()


def test_two_programs_share_their_packed_weights():
    weights = drawn(3, 64 * 64).reshape(64, 64)
    header = "(float[8, 64] x) => (float[] y)"
    protos = (
        parse(f"{header} {{ p = MatMul(x, w)\n y = {op}(p) }}", w=weights) for op in ("Abs", "Neg")
    )
    first, second = (tenfuse.compile(proto)._first.best.artifact.weights for proto in protos)
    assert first[0] is second[0]


def test_the_pages_of_a_mapped_file_are_given_up(tmp_path):
    (path := tmp_path / "weights").write_bytes(drawn(4, 1 << 20).tobytes())
    with open(path, "rb") as file:
        mapped = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    kept = WeightStore(0).keep(mapped[1:-3].view(np.float32))
    mappings = Path("/proc/self/smaps").read_text()
    assert re.search(rf"{re.escape(str(path))}\n.*?Rss: +(\d+)", mappings, re.S)[1] == "0"
    assert kept.tobytes() == path.read_bytes()[1:-3]


def test_a_private_mapping_keeps_what_was_written_to_it(tmp_path):
    drawn(5).tofile(path := tmp_path / "weights")
    mapped = np.memmap(path, np.float32, "c")
    mapped[:] = 7
    WeightStore(0).keep(mapped)
    assert (mapped == 7).all()
