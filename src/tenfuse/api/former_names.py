"""Keep the module names that released pickles and programs hold. A name is never taken out.

They are entered at once: importing `tenfuse.jit` later would put a module in the function's place.
"""

import sys
from types import ModuleType

from tenfuse.api import jit, session, settings
from tenfuse.base import errors, options
from tenfuse.runtime import artifact
from tenfuse.system import target


def _module(**names: object) -> ModuleType:
    module = ModuleType("tenfuse.former")
    vars(module).update(names)
    return module


sys.modules.update(
    {
        "tenfuse.artifact": artifact,
        "tenfuse.errors": errors,
        "tenfuse.jit": jit,
        "tenfuse.model.settings": settings,
        "tenfuse.options": options,
        "tenfuse.session": session,
        "tenfuse.target": _module(Target=target.Cpu, Gpu=target.Gpu),
    }
)
