"""Let a child compile and load, though another thread was doing so when the process forked.

In Python 3.11 each `cached_property` has one lock for all instances, which is held while a value is
computed. The thread that holds it is gone in the child, so the child gets new locks.

A module that is half imported stays so in the child, and locked. tenfuse imports its compiler only
when that is needed, so a fork waits for such an import to end. Handlers run latest first, so the
modules that take locks for a fork, `logging` and `concurrent.futures`, are imported before.
"""

from __future__ import annotations

import _imp
import concurrent.futures.thread  # noqa: F401
import os
import sys
import threading
import time
import traceback
from functools import cached_property
from itertools import pairwise
from types import FrameType

_MOST_SECONDS = 60
# These import further modules of their own on demand.
_CALLED_BY_TENFUSE = frozenset((*sys.stdlib_module_names, "numpy", "onnx"))


def _renew_property_locks() -> None:
    modules = (x for name, x in list(sys.modules.items()) if name.startswith("tenfuse.") and x)
    classes = {x for module in modules for x in vars(module).values() if isinstance(x, type)}
    for member in (x for kind in classes for x in vars(kind).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = threading.RLock()


def _is_importing(innermost: FrameType) -> bool:
    """Whether a thread is in an import that was started under tenfuse's own code."""
    names = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(innermost)]
    names = [name.partition(".")[0] for name in names]
    own = [name for name in names if name == "importlib" or name not in _CALLED_BY_TENFUSE]
    return ("importlib", "tenfuse") in pairwise(own)


def _finish_imports() -> None:
    """It ends with the lock held without which no import begins."""
    deadline = time.monotonic() + _MOST_SECONDS
    while True:
        _imp.acquire_lock()
        others = (
            x for thread, x in sys._current_frames().items() if thread != threading.get_ident()
        )
        if not any(map(_is_importing, others)) or time.monotonic() > deadline:
            return
        _imp.release_lock()
        time.sleep(0.005)


os.register_at_fork(
    before=_finish_imports, after_in_parent=_imp.release_lock, after_in_child=_imp.release_lock
)
if sys.version_info < (3, 12):
    os.register_at_fork(after_in_child=_renew_property_locks)
