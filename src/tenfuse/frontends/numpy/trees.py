"""Take apart, and rebuild, the tuples, lists, dicts and dataclasses of arguments and results.

flatten({"a": x, "b": (y, 2)}, leaves, type)   ->   a hashable layout; leaves is [x, y, 2]
"""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

_DICTS = (dict, OrderedDict)


class Branch(NamedTuple):
    """`keys` are those of a dict, or the names of attributes."""

    kind: Any
    keys: tuple[Any, ...] | None
    children: tuple[Hashable, ...]
    key_types: tuple[type, ...] = ()  # since 1, 1.0 and True are equal


def flatten(value: Any, leaves: list[Any], describe: Callable[[Any], Hashable]) -> Hashable:
    """The layout, with each leaf's description in its place."""
    kind = type(value)
    if kind is not np.ndarray:
        if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            return Branch(kind, None, tuple([flatten(x, leaves, describe) for x in value]))
        if kind in _DICTS or kind is SimpleNamespace or _is_record(value):
            items = value if kind in _DICTS else _attributes(value)
            children = tuple([flatten(x, leaves, describe) for x in items.values()])
            return Branch(kind, tuple(items), children, tuple(map(type, items)))
    leaves.append(value)
    return describe(value)


def _is_record(value: Any) -> bool:
    """The stand-in for a number is a dataclass too, but passes for a number."""
    return dataclasses.is_dataclass(value.__class__)


def _attributes(record: Any) -> dict[str, Any]:
    fields = () if type(record) is SimpleNamespace else dataclasses.fields(record)
    declared = {x.name: getattr(record, x.name) for x in fields if hasattr(record, x.name)}
    return declared | getattr(record, "__dict__", {})


def rebuild(layout: Hashable, leaves: Iterator[Any]) -> Any:
    if not isinstance(layout, Branch):
        return next(leaves)
    kind, children = layout.kind, [rebuild(child, leaves) for child in layout.children]
    if layout.keys is None:
        return getattr(kind, "_make", kind)(children)
    items = zip(layout.keys, children, strict=True)
    if kind in _DICTS:
        return kind(items)
    record = kind.__new__(kind)  # Its `__post_init__` has had its turn.
    for name, child in items:
        object.__setattr__(record, name, child)
    return record


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    leaves: list[Any] = []
    layout = flatten(value, leaves, type)
    return rebuild(layout, map(function, leaves))


def parts(layout: Hashable) -> Iterator[Any]:
    """The classes and the keys of the branches."""
    if isinstance(layout, Branch):
        yield from (layout.kind, *(layout.keys or ()))
        for child in layout.children:
            yield from parts(child)


def paths(layout: Hashable, name: str) -> Iterator[str]:
    """How Python spells each leaf, as in `weights['query'][0]`."""
    if not isinstance(layout, Branch):
        yield name
        return
    by_attribute = layout.keys is not None and layout.kind not in _DICTS
    for key, child in zip(layout.keys or range(len(layout.children)), layout.children, strict=True):
        yield from paths(child, f"{name}.{key}" if by_attribute else f"{name}[{key!r}]")
