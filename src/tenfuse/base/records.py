"""Quicker forms of helpers from the standard library, for the records that the passes make."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform, overload

__all__ = ["cached_property", "record", "replace"]

Class = TypeVar("Class", bound=type)


@overload
def record(cls: Class, /) -> Class: ...
@overload
def record(*, eq: bool = True, kw_only: bool = False) -> Callable[[Class], Class]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: Any = None, /, *, eq: bool = True, kw_only: bool = False) -> Any:
    """A dataclass that only the type checker keeps frozen.

    A frozen one compiles six methods when it is defined, a tenth of a short compile in all, and is
    three times as slow to make.
    """
    if cls is None:
        return partial(record, eq=eq, kw_only=kw_only)
    cls.__doc__ = cls.__doc__ or cls.__name__  # or it would be made from the signature
    cls = dataclass(cls, eq=False, repr=False, kw_only=kw_only)
    if eq:
        values = attrgetter("__class__", *(x.name for x in fields(cls)))
        cls.__eq__ = lambda a, b: type(a) is type(b) and values(a) == values(b)
        cls.__hash__ = lambda self: hash(values(self))
    if cls.__repr__ is object.__repr__:
        cls.__repr__ = _spelled
    return cls


def _spelled(self: Any) -> str:
    parts = (f"{x.name}={getattr(self, x.name)!r}" for x in fields(self))
    return f"{type(self).__name__}({', '.join(parts)})"


if TYPE_CHECKING:
    from dataclasses import replace
    from functools import cached_property
else:

    class cached_property:
        """Python 3.11's takes a lock, which costs more than most facts about an expression."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            value = instance.__dict__[self.name] = self.compute(instance)
            return value

    def replace(original: Any, /, **changes: Any) -> Any:
        """For a dataclass with no `__post_init__`."""
        new, old = object.__new__(type(original)), original.__dict__
        new.__dict__.update({name: old[name] for name in original.__dataclass_fields__}, **changes)
        return new
