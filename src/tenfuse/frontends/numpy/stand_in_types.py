"""Let `type(k) is int` and `type(x) is np.ndarray` go the way that they go without a trace.

A stand-in can pass for its value in `isinstance`, but not in `type`. So while a trace runs, each
module whose code names `type` has a global of that name, which differs only for stand-ins.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import GenericAlias
from typing import Any

from tenfuse.frontends.numpy.trace import Number, Traced

# One entry for each trace that needs the global, by the id of the module's globals.
_users: dict[int, list[None]] = {}


class _AsType(type):
    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        if cls is not _Type:  # a metaclass that was derived meanwhile
            return super().__call__(*arguments, **options)
        kind = type(*arguments, **options)
        if len(arguments) == 1 and issubclass(kind, Traced | Number):
            return arguments[0].__class__
        return _Type if kind is type else kind

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, type) if cls is _Type else super().__instancecheck__(value)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, type) if cls is _Type else super().__subclasscheck__(kind)


class _Type(type, metaclass=_AsType):
    __class_getitem__: Any = staticmethod(partial(GenericAlias, type))


def own_type(namespace: dict[str, Any]) -> Any:
    """The module's own global named `type`, or None."""
    found = namespace.get("type")
    return None if found is _Type else found


@contextmanager
def true_types(namespace: dict[str, Any]) -> Iterator[None]:
    users = _users.setdefault(id(namespace), [])
    users.append(None)
    namespace.setdefault("type", _Type)
    try:
        yield
    finally:
        users.pop()
        if not users and namespace.get("type") is _Type:
            del namespace["type"]
