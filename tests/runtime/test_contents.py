from importlib.resources import files

import numpy as np
import pytest
from support.c_programs import platforms

from tenfuse.runtime.artifact import interface_header
from tenfuse.runtime.contents import BLOCK_BYTES, Contents


@pytest.mark.parametrize("threads", [1, 2])
def test_any_bit_of_any_array_counts(threads):
    random = np.random.default_rng(0)
    lengths = [0, 1, 63, 64, 65, BLOCK_BYTES - 1, 0, BLOCK_BYTES, BLOCK_BYTES + 1, 3 << 20, 0]
    arrays = [np.zeros(length + 1, np.uint8)[1:] for length in lengths]
    contents = Contents(arrays, threads)
    for number, array in enumerate(arrays):
        for place in (0, -1, *random.integers(array.size, size=20)) if array.size else ():
            array[place] = 1 << random.integers(8)
            assert contents.changed() == [number]
            array[place] = 0
    assert contents.changed() == []


def test_elements_that_trade_places_count():
    array = np.arange(100_000, dtype=np.float32)
    contents = Contents([array], 1)
    for gap in (1, 2, 16, BLOCK_BYTES // 8, BLOCK_BYTES // 4):
        array[[0, gap]] = array[[gap, 0]]
        assert contents.changed() == [0]
        array[[0, gap]] = array[[gap, 0]]


VIEWS = {
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "with gaps": lambda x: x[:, 1::2],
    "broadcast": lambda x: np.broadcast_to(x, (1 << 30, *x.shape)),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, 1)[::5],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_is_watched_where_it_shows(view):
    base = np.full((200, 100), np.nan)
    contents = Contents([view(base)], 1)
    assert contents.changed() == []
    base[125, 51] = 0
    assert contents.changed() == [0]


def test_what_lies_between_the_elements_does_not_count():
    base = np.zeros((200, 100))
    contents = Contents([base[:, 1::2]], 1)
    base[:, ::2] = 1
    assert contents.changed() == []


def test_a_sample_sees_small_arrays_and_whole_writes():
    arrays = [np.zeros(512), np.zeros((100, 100)), np.zeros((100, 100))[:, ::2]]
    contents = Contents(arrays, 1, sampled=True)
    arrays[0][77] = arrays[1][0, 1] = 1
    assert contents.changed() == [0]
    arrays[1][:] = arrays[2][:] = 2
    assert contents.changed() == [0, 1, 2]


MAIN = """
#include <stdio.h>
int main(void) {
  static char given[3 * BLOCK_BYTES];
  uint64_t digest[2];
  if (!fread(given, sizeof given, 1, stdin)) return 1;
  hash(given, BLOCK_BYTES, given + BLOCK_BYTES, digest);
  return !fwrite(digest, sizeof digest, 1, stdout);
}
"""


@pytest.mark.parametrize("where", platforms())
def test_the_digest_is_nh_on_every_processor(where, tmp_path):
    given = np.random.default_rng(0).integers(1 << 32, size=(3, BLOCK_BYTES // 4), dtype=np.uint32)
    keyed = (given[0] + given[1:]).astype(np.uint64)
    (tmp_path / "interface.h").write_text(interface_header())
    source = files("tenfuse.runtime").joinpath("digests.c").read_text() + MAIN
    flags = [f"-DBLOCK_BYTES={BLOCK_BYTES}", f"-DVECTOR_BYTES={4 * where.lanes}"]
    found = where.run(source, tmp_path, given.tobytes(), flags)
    assert found == (keyed[:, ::2] * keyed[:, 1::2]).sum(1).tobytes()
