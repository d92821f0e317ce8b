"""Sorting and selecting rows in C, against NumPy's stable sort."""

import numpy as np
import pytest
from support.c_programs import platforms
from support.edge_values import samples

from tenfuse.backends.cpu.prelude import prelude
from tenfuse.backends.cpu.sorting import sorting_code
from tenfuse.base.dtypes import DType

TYPES = [DType.BOOL, DType.INT8, DType.UINT32, DType.INT64, DType.UINT64]
TYPES += [DType.FLOAT32, DType.FLOAT64]
MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#define CASE(n, T) case n: tf_sort_##T(order, keys, job[2], job[3], job[4]); break;
int main(void) {
  for (i64 job[5]; fread(job, sizeof job, 1, stdin);) {
    void *keys = malloc(job[1] * job[2]);
    i64 *order = malloc(8 * job[2] + 8);
    if (fread(keys, job[1], job[2], stdin) != (size_t)job[2]) return 1;
    order[job[2]] = -7;
    switch (job[0]) { CASES }
    if (order[job[2]] != -7) return 2;
    fwrite(order, 8, job[3], stdout);
    free(keys), free(order);
  }
}"""


def rows(dtype, count, random):
    mixed = random.choice(samples(dtype)[0], count)
    yield from (mixed, np.sort(mixed), np.sort(mixed)[::-1], np.repeat(mixed[:1], count))
    if dtype is DType.BOOL:
        return
    yield np.frombuffer(random.bytes(count * dtype.bytes), dtype.numpy)
    # Keys that differ only in their last bits, among others that span the whole range.
    close = (np.ones(count, dtype.numpy).view(f"u{dtype.bytes}") + mixed.argsort() % 100).astype(
        f"u{dtype.bytes}"
    )
    yield np.where(random.random(count) < 0.1, mixed, close.view(dtype.numpy))
    # Every pivot that is sampled at first is among the smallest keys.
    spiked = random.integers(1, 100, count).astype(dtype.numpy)
    spiked[count // 32 :: max(count // 16, 1)] = 0
    yield spiked


def stable_order(keys, descending):
    if descending:
        return len(keys) - 1 - np.argsort(keys[::-1], kind="stable")[::-1]
    return np.argsort(keys, kind="stable")


@pytest.mark.parametrize("platform", platforms())
def test_rows_of_every_length_and_their_first_positions(platform, tmp_path):
    random, given, jobs = np.random.default_rng(0), [], []
    for number, dtype in enumerate(TYPES):
        for count in (0, 1, 2, 3, 8, 9, 16, 17, 71, 129, 515, 2048, 2049, 7001):
            for keys in rows(dtype, count, random):
                for descending in (False, True):
                    order = stable_order(keys, descending)
                    for wanted in {min(count, k) for k in (1, 8, 70, count // 5, count)}:
                        job = [number, dtype.bytes, count, wanted, descending]
                        given += [np.array(job, np.int64).tobytes(), keys.tobytes()]
                        jobs.append((job, order[:wanted]))
    source = [prelude(set(TYPES)), *sorting_code(set(TYPES), set())]
    cases = " ".join(f"CASE({number}, {x.value})" for number, x in enumerate(TYPES))
    source.append(MAIN.replace("CASES", cases))
    found = np.frombuffer(platform.run("\n".join(source), tmp_path, b"".join(given)), np.int64)
    for job, expected in jobs:
        assert np.array_equal(found[: len(expected)], expected), job
        found = found[len(expected) :]


KEYS = r"""
#include <stdio.h>
#include <stdlib.h>
#define CASE(n, T) case n: \
  tf_sorted_##T(sorted, keys, job[2], job[3], job[4]); \
  if (job[5]) tf_quicksort_##T(sorted, job[2], 0, job[2], 0); \
  break;
int main(void) {
  for (i64 job[6]; fread(job, sizeof job, 1, stdin);) {
    void *keys = malloc(job[1] * job[2]), *sorted = malloc(job[1] * job[2] + 1);
    char *after = (char *)sorted + job[1] * job[2];
    if (fread(keys, job[1], job[2], stdin) != (size_t)job[2]) return 1;
    *after = 7;
    switch (job[0]) { CASES }
    if (*after != 7) return 2;
    fwrite(sorted, job[1], job[2], stdout);
    free(keys), free(sorted);
  }
}"""


@pytest.mark.slow
@pytest.mark.parametrize("platform", platforms())
def test_keys_come_out_bit_for_bit_as_from_a_stable_sort(platform, tmp_path):
    types = [DType.INT32, *TYPES[2:]]
    random, given, jobs = np.random.default_rng(0), [], []
    for number, dtype in enumerate(types):
        for count in (0, 1, 7, 16, 17, 129, 256, 257, 513, 600, 7001):
            for keys in rows(dtype, count, random):
                parts = [(0, count, 0), (count // 2, count // 2 + 2, 0), (0, count // 5, 0)]
                # Nothing is sorted at first, and then all by the heap.
                for first, last, heap in parts + [(0, 0, 1)] * dtype.is_integer:
                    job = [number, dtype.bytes, count, first, last, heap]
                    given += [np.array(job, np.int64).tobytes(), keys.tobytes()]
                    wanted = slice(None) if heap else slice(first, last)
                    jobs.append((job, keys[np.argsort(keys, kind="stable")], wanted))
    cases = " ".join(f"CASE({number}, {x.value})" for number, x in enumerate(types))
    source = [prelude(set(types)), *sorting_code(set(), set(types)), KEYS.replace("CASES", cases)]
    found, start = platform.run("\n".join(source), tmp_path, b"".join(given)), 0
    for job, expected, wanted in jobs:
        row = np.frombuffer(found, expected.dtype, len(expected), start)
        assert row[wanted].tobytes() == expected[wanted].tobytes(), job
        start += expected.nbytes
