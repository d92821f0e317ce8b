"""Arguments and results nest in tuples, lists and dicts. This takes them apart and back together.

flatten({"a": x, "b": (y, 2)}, leaves, type)   ->   a hashable layout; leaves is [x, y, 2]
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple


class Branch(NamedTuple):
    kind: type
    keys: tuple[Hashable, ...] | None
    children: tuple[Hashable, ...]


def flatten(value: Any, leaves: list[Any], describe: Callable[[Any], Hashable]) -> Hashable:
    """The layout, with each leaf's description in its place."""
    kind = type(value)
    if kind is dict:
        children = tuple([flatten(x, leaves, describe) for x in value.values()])
        return Branch(kind, tuple(value), children)
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return Branch(kind, None, tuple([flatten(x, leaves, describe) for x in value]))
    leaves.append(value)
    return describe(value)


def rebuild(layout: Hashable, leaves: Iterator[Any]) -> Any:
    if not isinstance(layout, Branch):
        return next(leaves)
    children = [rebuild(child, leaves) for child in layout.children]
    if layout.keys is not None:
        return dict(zip(layout.keys, children, strict=True))
    return getattr(layout.kind, "_make", layout.kind)(children)


def paths(layout: Hashable, name: str) -> Iterator[str]:
    """How Python spells each leaf, as in `weights['query'][0]`."""
    if not isinstance(layout, Branch):
        yield name
        return
    for key, child in zip(layout.keys or range(len(layout.children)), layout.children, strict=True):
        yield from paths(child, f"{name}[{key!r}]")
