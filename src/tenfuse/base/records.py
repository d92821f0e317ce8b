"""Quicker forms of two helpers from the standard library, for the records that planning makes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property", "replace"]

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

    def replace(record: Any, /, **changes: Any) -> Any:
        """For a dataclass with no `__post_init__`. A frozen one's `__init__` is slow."""
        new, old = object.__new__(type(record)), record.__dict__
        new.__dict__.update({name: old[name] for name in record.__dataclass_fields__}, **changes)
        return new
