"""Let a child compile and load, though another thread was doing so when the process forked.

In Python 3.11 each `cached_property` has one lock for all instances, which is held while a value is
computed. The thread that holds it is gone in the child, so the child gets new locks.
"""

from __future__ import annotations

import os
import sys
import threading
from functools import cached_property


def _renew_property_locks() -> None:
    modules = (x for name, x in list(sys.modules.items()) if name.startswith("tenfuse.") and x)
    classes = {x for module in modules for x in vars(module).values() if isinstance(x, type)}
    for member in (x for kind in classes for x in vars(kind).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = threading.RLock()


if sys.version_info < (3, 12):
    os.register_at_fork(after_in_child=_renew_property_locks)
