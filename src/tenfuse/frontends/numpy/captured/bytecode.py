"""The names that one code object uses, and whose code it is.

    def f(self, x): log.append(1); return x * self.gain   ->   reads ".gain", appends to "log"

An attribute's name has a dot before it, and a variable's has none.
"""

from __future__ import annotations

import dis
import os
import site
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from types import CodeType
from typing import Any

_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())
_LIBRARY = os.path.dirname(dis.__file__)

_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
_APPENDS = ("append", "appendleft", "extend", "add")
# Through these, code reads attributes that it does not name.
_REFLECTIVE = frozenset(
    (
        *("getattr", "hasattr", "vars", "dir", "attrgetter", "methodcaller", "dumps", "__dict__"),
        *("__getattribute__", "__getstate__", "__reduce__", "__reduce_ex__"),
    )
)


class Origin(Enum):
    TENFUSE = auto()
    STANDARD = auto()  # Python's library and NumPy
    INSTALLED = auto()
    USER = auto()


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def origin_of(namespace: Mapping[str, Any]) -> Origin:
    """Of the module with these globals."""
    package, file = package_of(namespace.get("__name__")), namespace.get("__file__")
    if package == "tenfuse":
        return Origin.TENFUSE
    # A user's module may have the name of one of Python's.
    is_pythons = package in sys.stdlib_module_names and str(file or _LIBRARY).startswith(_LIBRARY)
    if is_pythons or package in ("numpy", "ml_dtypes"):
        return Origin.STANDARD
    return Origin.INSTALLED if str(file).startswith(_INSTALLED) else Origin.USER


@dataclass
class Uses:
    reads: set[str] = field(default_factory=set)
    appends_to: set[str] = field(default_factory=set)
    assigns: set[str] = field(default_factory=set)
    globals: set[str] = field(default_factory=set)
    # As they are spelled, with a dot for each level of a relative import.
    imports: set[str] = field(default_factory=set)
    reflects: bool = False


@lru_cache(maxsize=4096)
def uses_of(code: CodeType) -> Uses:
    uses = Uses()
    steps = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    for number, step in enumerate(steps):
        kind, name, after = step.opname, step.argval, steps[number + 1 : number + 9]
        if kind in _GLOBALS:
            uses.globals.add(name)
        if kind in ("STORE_ATTR", "DELETE_ATTR"):
            uses.assigns.add(f".{name}")
        elif kind in ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "DELETE_DEREF"):
            uses.assigns.add(name)
        elif kind in (*_ATTRIBUTES, *_GLOBALS, "LOAD_DEREF", "LOAD_CLASSDEREF"):
            appends = after[0].opname in _ATTRIBUTES and after[0].argval in _APPENDS
            (uses.appends_to if appends else uses.reads).add("." * (kind in _ATTRIBUTES) + name)
            if name in ("getattr", "hasattr") and (asked := _constant_name(after)):
                uses.reads.add(f".{asked}")
            else:
                uses.reflects |= name in _REFLECTIVE
        elif kind == "IMPORT_NAME":
            uses.imports.add("." * steps[number - 2].argval + name)
        uses.reflects |= kind == "MATCH_CLASS"
    return uses


def _constant_name(steps: Sequence[dis.Instruction]) -> str | None:
    """From what follows `getattr`, if that is a variable, its attributes and a whole string."""
    rest = [step for step in steps if step.opname != "PUSH_NULL"]
    if not rest[0].opname.startswith("LOAD_") or not isinstance(rest[0].argval, str):
        return None
    rest = rest[1:]
    while rest and rest[0].opname == "LOAD_ATTR":
        rest = rest[1:]
    if len(rest) < 3 or rest[0].opname != "LOAD_CONST" or not isinstance(rest[0].argval, str):
        return None
    has_default = rest[1].opname.startswith("LOAD_") and rest[1].opname not in _ATTRIBUTES
    return rest[0].argval if rest[1 + has_default].opname in ("PRECALL", "CALL") else None
