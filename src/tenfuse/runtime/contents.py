"""Notice writes to arrays whose values were built into a model.

    contents = Contents([w, b], threads=2); w[2, 1234] = 9; contents.changed()   ->   [0]

Every byte is read, on the pool, and compared with a digest of its block. A copy would take as much
memory again and twice the time. The digests' keys are random, so that any one change is missed
with a chance of 2^-64 at most.
"""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tenfuse.base.dtypes import Array
from tenfuse.runtime.artifact import interface_header
from tenfuse.runtime.blocks import Block, address
from tenfuse.runtime.libraries import function_address, load_library
from tenfuse.runtime.pool import HOST, pool_run
from tenfuse.system.target import default_threads, named_target, usable_targets

BLOCK_BYTES = 8192
# Up to here a copy is compared sooner than C is called, and a second thread is not worth waking.
_FEW_BYTES = 32 << 10
_BYTES_FOR_THREADS = 1 << 20
_UNSAMPLED_BYTES = 4096
_SAMPLES = 32

_Outcome = ctypes.c_int64 * 3


class Contents:
    """With `sampled`, only a few elements of a large array are compared."""

    def __init__(self, arrays: Sequence[Array], threads: int | None, sampled: bool = False) -> None:
        # Views of their own, which keep their shapes and keep the memory alive.
        views = [_without_repeats(np.ndarray.view(x, np.ndarray)) for x in arrays]
        many = not sampled and sum(x.nbytes for x in views) > _FEW_BYTES
        self._hashed = [n for n, x in enumerate(views) if many and _is_dense(x)]
        self._copied = sorted(set(range(len(views))) - set(self._hashed))
        self._views = [_sample(views[n]) if sampled else views[n] for n in self._copied]
        self._copies = list(map(np.ndarray.tobytes, self._views))
        self._digests = _Digests([views[n] for n in self._hashed], threads) if many else None

    def changed(self) -> list[int]:
        """The positions of the arrays that differ from what they were."""
        found = [self._hashed[n] for n in self._digests.changed()] if self._digests else []
        if (now := list(map(np.ndarray.tobytes, self._views))) != self._copies:
            pairs = zip(self._copied, now, self._copies, strict=True)
            found += [n for n, new, old in pairs if new != old]
        return found


def _without_repeats(array: Array) -> Array:
    """A broadcast array has each of its elements once, and the axes are in the order of memory."""
    view: Array = array[(*(slice(None if step else 1) for step in array.strides), ...)]
    return view.transpose(np.argsort([-abs(step) for step in view.strides]))


def _is_dense(array: Array) -> bool:
    """Whether the bytes from its lowest address to its highest are all its own."""
    backwards = tuple(axis for axis, step in enumerate(array.strides) if step < 0)
    return bool(np.flip(array, backwards).flags.c_contiguous) if array.ndim else True


def _sample(array: Array) -> Array:
    """A view, which shows later writes."""
    if array.nbytes <= _UNSAMPLED_BYTES:
        return array
    # An odd step does not stay in one column of a matrix whose width is even.
    if array.flags.c_contiguous:
        return array.reshape(-1)[:: array.size // _SAMPLES | 1]
    return array[tuple(slice(None, None, n // _SAMPLES | 1) for n in array.shape)]


class _Digests:
    def __init__(self, arrays: Sequence[Array], threads: int | None) -> None:
        spans, blocks = [], 0
        for low, high in map(byte_bounds, arrays):
            spans.append((low, high - low, blocks))
            blocks += -(-(high - low) // BLOCK_BYTES)
        self._arrays, self._spans = arrays, np.array(spans, np.uint64)
        self._digests = np.empty((blocks, 2), np.uint64)
        self._dims = np.array([len(spans), blocks, True], np.int64)
        (self._run, self._keys), self._pool_run = _program(), pool_run()
        cores = default_threads()
        threads = (threads or cores) if blocks * BLOCK_BYTES >= _BYTES_FOR_THREADS else 1
        # The `tf_request` of `pool.h`, up to its last tensor.
        self._request = struct.pack(
            "14Q",
            *(self._run, ctypes.addressof(HOST), address(self._dims), 0, threads, cores, 2),
            *(0, 0, 0, 0, address(self._spans), self._keys.address, address(self._digests)),
        )
        self.changed()
        self._dims[-1] = False

    def changed(self) -> list[int]:
        flags = np.zeros(len(self._spans), bool)
        self._pool_run(self._request + struct.pack("Q", address(flags)), _Outcome())
        return list(flags.nonzero()[0].tolist())


@cache
def _program() -> tuple[int, Block]:
    """The address of the function that `digests.c` has, and its keys."""
    from tenfuse.system.toolchain import build_library

    target = named_target(usable_targets()[0])
    source = files("tenfuse.runtime").joinpath("digests.c").read_text(encoding="utf-8")
    flags = [*target.flags, f"-DBLOCK_BYTES={BLOCK_BYTES}", f"-DVECTOR_BYTES={4 * target.lanes}"]
    built = build_library({"digests.c": source, "interface.h": interface_header()}, flags)
    keys = Block(2 * BLOCK_BYTES)
    keys.bytes()[:] = np.frombuffer(os.urandom(keys.size), np.uint8)
    return function_address(load_library(built).tf_run), keys
