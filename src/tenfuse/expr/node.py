"""Interned expression nodes, and the walks that work on all of them.

Equal expressions are one object, so comparing and hashing take constant time however much
of a tree is shared.
"""

from __future__ import annotations

import gc
import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from tenfuse.base.records import cached_property

_LONGEST_TEXT = 400

_living: WeakValueDictionary[tuple[object, ...], Any] = WeakValueDictionary()
_references: dict[Any, Any] = _living.data  # type: ignore[attr-defined]  # read without a call
# Its `setdefault` is not atomic, and two compiles at once must not each get a node of their own.
_adding = threading.RLock()


def _renew_lock() -> None:
    global _adding
    _adding = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)

_caches: list[Any] = []
Function = TypeVar("Function", bound=Callable[..., Any])


def remembered(function: Function) -> Function:
    """Keeps the results of a function of expressions, until `forget`."""
    _caches.append(lru_cache(maxsize=1 << 17)(function))
    return cast(Function, _caches[-1])


def forget() -> None:
    """Let go of the expressions of past compiles."""
    for cache in _caches:
        cache.cache_clear()


_collector_paused = threading.Event()


def collect() -> None:
    """Do now what the end of `short_lived_objects` would."""
    forget()
    if _collector_paused.is_set():
        gc.collect(0)


def _resume_collector() -> None:
    if _collector_paused.is_set():
        gc.enable()
        _collector_paused.clear()


# The thread that paused it does not live on in a child.
os.register_at_fork(after_in_child=_resume_collector)


@contextmanager
def short_lived_objects() -> Iterator[None]:
    """The passes make few cycles but very many objects, which each collection would go through.

    So the collector pauses, and at the end the caches let go of them.
    """
    was_on = gc.isenabled()
    if was_on:
        _collector_paused.set()
    gc.disable()
    try:
        yield
    finally:
        forget()
        if was_on:
            _resume_collector()


class _Interned(type):
    def __call__(cls, *fields: object) -> Any:
        key = (cls, *fields)
        if (reference := _references.get(key)) and (node := reference()) is not None:
            return node
        made: Any = object.__new__(cls)  # type: ignore[arg-type]
        made.__init__(*fields)
        with _adding:
            return _living.setdefault(key, made)


class Node(metaclass=_Interned):
    """Subclasses are records, built with every field given by position."""

    @property
    def children(self) -> tuple[Node, ...]:
        return ()

    def rebuild(self, *children: Any) -> Node:
        """The same operation on other children, simplified."""
        return self

    @cached_property
    def variables(self) -> frozenset[Any]:
        """Each is an `index.Var`."""
        return frozenset().union(*[child.variables for child in self.children])

    @cached_property
    def reads_data(self) -> bool:
        """Whether this is a value, or an index that depends on one."""
        return True in [child.reads_data for child in self.children]

    @cached_property
    def height(self) -> int:
        """The length of the longest path to a leaf."""
        return 1 + max((child.height for child in self.children), default=-1)

    @cached_property
    def brief(self) -> str:
        """The text, with a digest for each long part: shared parts double it at every level.

        Atoms are sorted by it.
        """
        text = self.spell(lambda child: child.brief)
        if len(text) <= _LONGEST_TEXT:
            return text
        return f"#{hashlib.blake2s(text.encode(), digest_size=12).hexdigest()}"

    def spell(self, text: Text) -> str:
        """With `text` for each child."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        return self.spell(str)


Text = Callable[[Node], str]
AnyNode = TypeVar("AnyNode", bound=Node)


def walk(*roots: Node) -> Iterator[Node]:
    """Each node once, children first."""
    seen: set[Node] = set()
    path: list[Node] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                pending.append(iter(node.children))
                break
        else:
            pending.pop()
            if path:
                yield path.pop()


def rewrite(root: AnyNode, rule: Callable[[Any], Node | None]) -> AnyNode:
    """Rebuild from the leaves up, replacing each node for which `rule` has an answer."""
    done: dict[Node, Node] = {}
    for node in walk(root):
        children = tuple(map(done.__getitem__, node.children))
        rebuilt = node if children == node.children else node.rebuild(*children)
        replacement = rule(rebuilt)
        done[node] = rebuilt if replacement is None else replacement
    return cast(AnyNode, done[root])


def substitute(root: AnyNode, values: Mapping[Any, Node]) -> AnyNode:
    """Replace variables, all at once, by indices."""
    done: dict[Node, Node] = dict(values.items())

    def visit(node: Node) -> Node:
        if node not in done:
            if node.variables.isdisjoint(values):
                return node
            done[node] = node.rebuild(*map(visit, node.children))
        return done[node]

    return cast(AnyNode, visit(root))
