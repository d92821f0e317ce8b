"""What can be known of objects whose types are written in C.

Most keep nothing but references that never change. Any other shows its state as a buffer or a
pickle, or else cannot be watched. A function in C is taken to depend on its arguments alone.
"""

from __future__ import annotations

import datetime
import decimal
import functools
import gc
import logging
import operator
import pickle
import random
import re
import sys
import threading
import types
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.frontends.numpy.captured.bytecode import Origin, origin_of

_IMMUTABLE, _HEAP = 1 << 8, 1 << 9  # flags of a type
_VALUES = (
    *(int, float, complex, str, bytes, range, np.generic, np.dtype, re.Pattern, decimal.Decimal),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo, random.SystemRandom),
    *(types.CodeType, types.SimpleNamespace, types.GenericAlias, types.UnionType),
    *(type(threading.Lock()), type(threading.RLock())),
)
# These have no public name.
_HELPERS = ("_abc_data", "_lru_list_elem")
_WRAPPERS = (
    *(
        types.MethodType,
        types.MappingProxyType,
        types.CellType,
        property,
        staticmethod,
        classmethod,
    ),
    *(partial, type(functools.cache(abs)), slice, super, np.ufunc),
    *(operator.attrgetter, operator.itemgetter, operator.methodcaller),
    *map(type, ({}.keys(), {}.values(), {}.items())),
)
_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)


def is_native(kind: type) -> bool:
    has_own_constructor = type(vars(kind).get("__new__")) is types.BuiltinFunctionType
    return kind.__flags__ & (_IMMUTABLE | _HEAP) != _HEAP or has_own_constructor


def origin_of_class(kind: type) -> Origin:
    if is_native(kind):
        return Origin.STANDARD
    # One that was made by a call, or by `exec`, names a module that does not have it.
    module = getattr(sys.modules.get(str(vars(kind).get("__module__"))), "__dict__", {})
    return origin_of(module) if module.get(kind.__name__) is kind else Origin.USER


def is_ignored(value: Any) -> bool:
    """Output goes there, and nothing comes back."""
    streams = sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__
    return issubclass(type(value), logging.Logger) or any(value is x for x in streams)


def is_extension(function: Any) -> bool:
    """Whether a function in C belongs to an installed package."""
    module = function.__module__ or type(function.__self__).__module__
    return origin_of({"__name__": module}) is Origin.USER


def is_definition(value: Any) -> bool:
    kind = type(value)
    return callable(value) or hasattr(kind, "__get__") or issubclass(kind, types.ModuleType)


def is_generator(value: Any) -> bool:
    return issubclass(type(value), _GENERATORS)


def read_dict(value: Any) -> Any:
    return object.__getattribute__(value, "__dict__")


def own_dict(value: Any) -> dict[str, Any]:
    with suppress(AttributeError, TypeError):
        if isinstance(found := read_dict(value), dict):
            return found
    return {}


def members(kind: type) -> Mapping[str, Any]:
    """The descriptors of the `__slots__` of a class and its bases."""
    bases = (base for base in reversed(kind.__mro__) if "__slots__" in vars(base))
    entries = (entry for base in bases for entry in vars(base).items())
    return {name: x for name, x in entries if type(x) is types.MemberDescriptorType}


def parts(value: Any) -> list[Any] | None:
    """The objects that it refers to for good, or None if it has state of another kind."""
    kind = type(value)
    if issubclass(kind, _WRAPPERS):
        own = own_dict(value)
        return [x for x in gc.get_referents(value) if x is not own]
    if kind in weakref.ProxyTypes:
        with suppress(ReferenceError):
            return [value.__getattribute__.__self__]
        return []
    if (issubclass(kind, _VALUES) and kind is not np.void) or kind.__name__ in _HELPERS:
        return []
    is_function = is_native(kind) and callable(value) and hasattr(value, "__name__")
    if is_function or (is_native(kind) and hasattr(kind, "__get__")):
        return [getattr(value, "__self__", None)]
    bases = filter(is_native, kind.__mro__)
    return None if any(base.__basicsize__ > object.__basicsize__ for base in bases) else []


def tensor_memory(value: Any) -> Array | None:
    """The bytes of a dense torch tensor's storage."""
    if not issubclass(type(value), getattr(torch := sys.modules.get("torch"), "Tensor", ())):
        return None
    with suppress(RuntimeError, TypeError):
        whole = torch.empty(0, dtype=torch.uint8).set_(value.untyped_storage())  # type: ignore[union-attr]
        return np.asarray(whole)
    return None


def tensor_layout(tensor: Any) -> Any:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.data_ptr()


def pickled(value: Any) -> bytes | None:
    with suppress(Exception):  # Each type refuses in its own way.
        return pickle.dumps(value)
    return None


def _buffer(value: Any) -> Any:
    """A copy, since a view would keep a `bytearray` from growing."""
    with suppress(TypeError, ValueError, BufferError), memoryview(value) as view:
        return view.shape, view.format, view.tobytes()
    return None


def state_reader(value: Any) -> Callable[[], Any] | None:
    """A function whose result stays equal while the object stays the same, if there is one."""
    for read in (partial(_buffer, value), partial(pickled, value)):
        if (first := read()) is not None and read() == first:
            return read
    return None
