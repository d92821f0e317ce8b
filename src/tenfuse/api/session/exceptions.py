"""Errors that are both tenfuse's and what a caller of onnxruntime catches.

onnxruntime picks a class by the operator that fails: `Fail` for a broadcast, `InvalidArgument` for
a gather. So an error here derives from each class that its cause could have there, and from
onnxruntime's own classes too if the program has imported those.
"""

from __future__ import annotations

import builtins
import sys
from functools import cache
from typing import Any

from tenfuse.base import errors
from tenfuse.base.errors import Error

HOME = "onnxruntime.capi.onnxruntime_pybind11_state"
_NAMES = """
    DeviceReset EPFail EngineError Fail InvalidArgument InvalidGraph InvalidProtobuf
    ModelLoadCanceled ModelLoaded ModelRequiresCompilation NoModel NoSuchFile NotFound
    NotImplemented RuntimeException
"""
EXCEPTIONS = {name: type(name, (Exception,), {"__module__": HOME}) for name in _NAMES.split()}

_COUNTERPARTS: dict[type, tuple[str, ...]] = {
    errors.InputError: ("InvalidArgument", "Fail", "RuntimeException"),
    errors.ModelError: ("InvalidProtobuf", "InvalidGraph", "Fail"),
    errors.UnsupportedError: ("NotImplemented", "InvalidGraph", "Fail"),
    Error: ("Fail", "RuntimeException"),
}


def failure(kind: type, message: str, *names: str) -> Error:
    """`names` are of onnxruntime's exceptions or of Python's."""
    theirs = [getattr(sys.modules.get(HOME), name, None) for name in names if name in EXCEPTIONS]
    bases = [EXCEPTIONS.get(name) or getattr(builtins, name) for name in names]
    return _joined(kind, names, tuple(dict.fromkeys(filter(None, bases + theirs))))(message)


def refusal(message: str, *names: str) -> Error:
    return failure(errors.InputError, message, *names)


def translated(error: Error, *more: str) -> Error:
    kind = next(x for x in type(error).__mro__ if x.__module__ == "tenfuse")
    names = getattr(error, "_also", None) or _COUNTERPARTS.get(kind, _COUNTERPARTS[Error])
    return failure(kind, str(error), *names, *more).with_traceback(error.__traceback__)


@cache
def _joined(kind: type, names: tuple[str, ...], bases: tuple[type, ...]) -> type[Error]:
    def reduce(error: Error) -> tuple[Any, ...]:
        return failure, (kind, str(error), *names)

    return type(kind.__name__, (kind, *bases), {"_also": names, "__reduce__": reduce})
