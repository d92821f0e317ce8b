"""The thread pool of `pool.c`, of which a process loads one.

It is built here if a model is compiled first, and comes from the file if one is loaded first.
An old file's pool may thus run a new model, so neither `tf_request` nor `tf_call` may change.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from tenfuse.base.errors import Error
from tenfuse.runtime.artifact import interface_header
from tenfuse.runtime.libraries import function_address, load_library
from tenfuse.system.target import baseline_target, openmp_may_bind, usable_cores, usable_targets

# The `tf_host` of `pool.h`. Through it a run releases the GIL, and takes it back now and then to
# let signal handlers run; ctypes then raises what a handler raised.
HOST = (ctypes.c_void_p * 3)(
    function_address(ctypes.pythonapi.PyEval_SaveThread),
    function_address(ctypes.pythonapi.PyEval_RestoreThread),
    function_address(ctypes.pythonapi.PyErr_CheckSignals),
)

_loaded: list[ctypes.PyDLL] = []


def pool_sources() -> dict[str, str]:
    folder = files("tenfuse.runtime")
    own = {name: folder.joinpath(name).read_text(encoding="utf-8") for name in ("pool.c", "pool.h")}
    return own | {"interface.h": interface_header()}


def build_pool(cpu: str) -> Path:
    from tenfuse.system.toolchain import build_library

    return build_library(pool_sources(), [*baseline_target(cpu).flags, "-pthread"])


@contextmanager
def pool_built_meanwhile() -> Iterator[None]:
    """Into the cache, on a core that the passes leave idle. A failure shows when it is loaded."""

    def build() -> None:
        with suppress(Error):
            build_pool(usable_targets()[0])

    if _loaded:
        yield
        return
    with ThreadPoolExecutor(1) as helper:
        with suppress(RuntimeError):  # no thread can start
            helper.submit(build)
        yield


def pool_run(built: bytes | None = None) -> Callable[[bytes, Any], int]:
    """The function `tf_pool_run`. Of threads that race here, all get the first one's."""
    if not _loaded:
        _loaded.append(load_library(built or build_pool(usable_targets()[0])))
    pool = _loaded[0]
    if openmp_may_bind() and hasattr(pool, "tf_pool_cores"):  # The first release's pool has none.
        mask, cores = (ctypes.c_uint64 * 16).in_dll(pool, "tf_pool_cores"), usable_cores()
        mask[:] = [sum(1 << x % 64 for x in cores if x // 64 == word) for word in range(len(mask))]
    return pool.tf_pool_run
