"""Load machine code into the process, from a file or from bytes."""

from __future__ import annotations

import _ctypes
import ctypes
import itertools
import os
import tempfile
import weakref
from pathlib import Path

from tenfuse.base.errors import ResourceError

_serial_numbers = itertools.count()


def load_library(code: Path | bytes, user: object = None) -> ctypes.PyDLL:
    """Its functions are called with the GIL held. It is unloaded when `user` is gone, if given."""
    try:
        library = ctypes.PyDLL(str(code)) if isinstance(code, Path) else _load_bytes(code)
    except OSError as error:
        raise ResourceError(
            f"cannot load the model's machine code: {error}. It needs a C library as new as the "
            "one that it was built with, and a file system that allows programs to run"
        ) from error
    if user is not None:
        weakref.finalize(user, _ctypes.dlclose, library._handle).atexit = False
    return library


def _load_bytes(code: bytes) -> ctypes.PyDLL:
    number = next(_serial_numbers)
    if not hasattr(os, "memfd_create") or not os.path.isdir("/proc/self/fd"):
        with tempfile.NamedTemporaryFile(prefix=f"tenfuse-{number}-", suffix=".so") as named:
            named.write(code)
            named.flush()
            return ctypes.PyDLL(named.name)
    with open(os.memfd_create("tenfuse"), "wb") as file:
        file.write(code)
        file.flush()
        # Given a name that it has seen, the loader returns the earlier library, and descriptors
        # are reused. So each load spells the path in its own way.
        detour = f"{number:b}".replace("0", "/").replace("1", "./")
        return ctypes.PyDLL(f"/proc/self/fd/{detour}{file.fileno()}")


def function_address(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
