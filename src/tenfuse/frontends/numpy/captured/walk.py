"""Find the objects that some code can read, and take a reading of each.

    return scaled(x @ self.weights)   ->   the slots `scaled` and `self.weights`, and that array

Containers are followed whole. Of attributes, globals and cells, only those are followed that the
code names, so a counter beside the weights costs nothing. Where code may read attributes that it
does not name, as by `getattr`, the walk is *wide* and follows all. It runs none of the user's code.
"""

from __future__ import annotations

import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from importlib.util import resolve_name
from operator import attrgetter, methodcaller
from threading import local
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.frontends.numpy.borrowed import holds_arrays, real
from tenfuse.frontends.numpy.captured import native
from tenfuse.frontends.numpy.captured.bytecode import Origin, origin_of, uses_of
from tenfuse.frontends.numpy.captured.readings import (
    ABSENT,
    PLAIN,
    Listing,
    Reading,
    Slot,
    State,
    look,
)
from tenfuse.frontends.numpy.stand_in_types import own_type
from tenfuse.frontends.numpy.trace import Traced
from tenfuse.runtime.blocks import address

# With cheap checks, a longer container is known by its length.
_MOST_ITEMS = 256
# C code reads these.
_IMPLICIT = (".__wrapped__", ".__array_interface__", ".__array_struct__")
_MUTABLE = (list, set, deque)
_PARTS_OF_FUNCTIONS = attrgetter("__code__", "__defaults__", "__kwdefaults__")

# The id of an object, and which part of it.
Key = tuple[int, Hashable]


@dataclass
class _Owner:
    """An object with attributes. `slot` gives the functions that read and write one.

    Only a class or a module has an `origin`.
    """

    place: str
    holder: Any
    attributes: Mapping[str, Any]
    slot: Callable[[str], tuple[Callable[[], Any], Callable[[Any], None]]]
    wide: bool
    origin: Origin | None = None
    asked: set[str] = field(default_factory=set)


class Walk:
    """It grows with each piece of code that it is told of, and `finish` brings it up to date.

    With `writes`, it also follows what the code only assigns or appends to.
    It does not look into the slots of `skipped`.
    """

    def __init__(self, *, cheap: bool, writes: bool, skipped: Iterable[Key] = ()) -> None:
        self.readings: dict[Key, Reading] = {}
        self.arrays: list[tuple[str, Array]] = []
        # Random generators, which matter only if the trace draws from them.
        self.generators: list[Reading] = []
        self.unwatchable: list[str] = []
        self.stand_ins: list[str] = []
        self._cheap, self._writes, self._skipped = cheap, writes, set(skipped)
        self._reads, self._names = set(_IMPLICIT), set(_IMPLICIT)
        self._seen: dict[int, tuple[str, Any, bool]] = {}
        self._exposed: dict[int, Any] = {}
        self._all_wide = False
        self._owners: dict[Key, _Owner] = {}
        self._ran: set[types.CodeType] = set()
        self._dormant = defaultdict[types.CodeType, list[types.FunctionType]](list)
        self._variables: list[tuple[str, Key, Callable[[], Any], Callable[[Any], None]]] = []
        self._pending: list[tuple[str, Any, bool]] = []

    def add_root(self, place: str, value: Any) -> None:
        self._pending.append((place, value, False))

    def add_code(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        uses, origin = uses_of(code), origin_of(namespace)
        self._reads |= uses.reads
        self._names |= uses.reads | uses.appends_to | (uses.assigns if self._writes else set())
        self._ran.add(code)
        for function in self._dormant.pop(code, ()):
            self._function(function)
        # Of the standard modules' own state, only the environment reaches results.
        if origin is Origin.STANDARD and namespace["__name__"] != "os":
            return
        if "type" in uses.globals:
            self._slot("type", (id(namespace), "type"), partial(own_type, namespace))
        for name in uses.globals - {"type"}:
            for scope in (namespace, _builtins(namespace))[: 1 + (name not in namespace)]:
                self._variables.append((name, (id(scope), name), *_in_dict(scope, name)))
        for name in uses.imports:
            with suppress(ImportError):
                whole = resolve_name(name, namespace.get("__package__"))
                for module in (whole, whole.partition(".")[0]):
                    self.add_root(module, sys.modules.get(module))
        if origin is Origin.USER and {"sys", ".modules"} <= uses.reads:
            for name, loaded in [*sys.modules.items()]:
                if origin_of(native.own_dict(loaded)) is Origin.USER or name in code.co_consts:
                    self.add_root(name, loaded)
        if "globals" in uses.globals:
            slot = partial(_in_dict, namespace)
            self._own(_Owner("globals()", namespace, namespace, slot, True, origin))
        if uses.reflects and origin is Origin.USER:
            self._expose_all()
        elif uses.reflects:
            self.expose(map(namespace.get, uses.globals))

    def expose(self, values: Iterable[Any]) -> None:
        """Any attribute of these may be read, and of what they hold."""
        for value in values:
            self._exposed[id(value)] = value
            if id(value) in self._seen:
                self._pending.append((self._seen[id(value)][0], value, True))

    def finish(self) -> None:
        while True:
            while self._variables:
                name, key, read, write = self._variables.pop()
                self._named(name, name, key, read, write, False)
            for owner in list(self._owners.values()):
                self._attributes(owner)
            if not self._pending:
                return
            while self._pending:
                self._visit(*self._pending.pop())

    def _expose_all(self) -> None:
        self._all_wide = True
        self._pending += [(place, x, True) for place, x, wide in self._seen.values() if not wide]

    def _visit(self, place: str, value: Any, wide: bool) -> None:
        if (kind := type(value := real(value))) in PLAIN or value is ABSENT:
            return
        if value is sys.modules:  # Libraries look there to see which others are loaded.
            return
        wide = wide or self._all_wide or id(value) in self._exposed
        before = self._seen.get(id(value))
        if before and before[2] >= wide:
            return
        self._seen[id(value)] = place, value, wide
        if issubclass(kind, Traced):
            self.stand_ins.append(place)
        elif issubclass(kind, type):
            self._class(place, value, wide)
        elif issubclass(kind, types.ModuleType):
            self._module(place, value, wide)
        elif native.origin_of_class(kind) is Origin.TENFUSE:  # as a function under `jit` is
            self._pending.append((place, native.own_dict(value).get("__wrapped__"), wide))
        elif native.is_generator(value):
            read = partial(native.pickled, value)
            self.generators += [] if before else [State(place, read, read())]
        elif not native.is_ignored(value):
            self._instance(place, value, wide)
            self._inside(place, value, wide, is_new=not before)

    def _class(self, place: str, kind: type, wide: bool) -> None:
        self._pending.append((place, type(kind), False))
        for base in kind.__mro__:
            if (origin := native.origin_of_class(base)) in (Origin.USER, Origin.INSTALLED):
                self._own(_Owner(place, base, vars(base), partial(_in_class, base), wide, origin))

    def _module(self, place: str, module: types.ModuleType, wide: bool) -> None:
        if (origin := origin_of(vars(module))) is not Origin.TENFUSE:
            wide = wide and origin is not Origin.STANDARD
            slot = partial(_in_dict, vars(module))
            self._own(_Owner(place, module, vars(module), slot, wide, origin))
            self._pending.append((place, type(module), False))

    def _instance(self, place: str, value: Any, wide: bool) -> None:
        kind = type(value)
        if kind.__dictoffset__ and not issubclass(kind, (local, np.ufunc, type(np.sum))):
            own = native.own_dict(value)
            self._own(_Owner(place, value, own, partial(_in_dict, own), wide))
            if kind is not types.FunctionType:
                self._add(Slot, place, (id(value), "vars"), partial(native.read_dict, value))
        if native.is_native(kind):
            return
        self._add(Slot, place, (id(value), "type"), partial(type, value))
        self._pending.append((place, kind, wide))
        if members := native.members(kind):
            slot = partial(_in_member, value, members)
            self._own(_Owner(place, value, members, slot, wide), "slots")

    def _inside(self, place: str, value: Any, wide: bool, is_new: bool) -> None:
        """What an object holds apart from its attributes."""
        kind, key = type(value), (id(value), None)
        if kind is types.FunctionType:
            if value.__code__ in self._ran:
                self._function(value)
            else:
                self._dormant[value.__code__].append(value)
        elif issubclass(kind, dict | list | tuple | set | frozenset | deque):
            self._container(place, value, wide)
        elif issubclass(kind, np.ndarray) and not value.dtype.hasobject:
            self._array(place, value, is_new)
        elif issubclass(kind, np.ndarray) and value.dtype == object:
            self._listed(place, key, lambda: [*value.shape, *value.flat], wide)
        elif issubclass(kind, local):
            self._listed(place, key, lambda: [*vars(value), *vars(value).values()], wide)
        elif kind is ContextVar or issubclass(kind, weakref.ref):
            read = value.get if kind is ContextVar else partial(weakref.ref.__call__, value)
            self._slot(place, key, read, None, wide)
        elif (parts := native.parts(value)) is not None:
            self._pending += [(place, part, wide) for part in parts]
            if kind in (attrgetter, methodcaller):
                self._expose_all()
        elif is_new:
            self._opaque(place, value)

    def _array(self, place: str, array: Array, is_new: bool) -> None:
        if is_new:
            self.arrays.append((place, array))
            self._add(State, place, (id(array), None), partial(_layout, array))

    def _opaque(self, place: str, value: Any) -> None:
        if (tensor := native.tensor_memory(value)) is not None:
            self.arrays.append((place, tensor))
            self._add(State, place, (id(value), None), partial(native.tensor_layout, value))
        elif (reader := native.state_reader(value)) is None:
            self.unwatchable.append(f"{place}, a {type(value).__name__}")
        elif not self._cheap:
            self._add(State, place, (id(value), None), reader)

    def _function(self, function: types.FunctionType) -> None:
        code = function.__code__
        read = partial(_PARTS_OF_FUNCTIONS, function)
        self._add(Listing, function.__name__, (id(function), None), read)
        for defaults in (function.__defaults__, function.__kwdefaults__):
            self._pending.append((f"the defaults of {function.__name__}", defaults, False))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            access = (partial(each, cell, "cell_contents") for each in (getattr, setattr))
            self._variables.append((name, (id(cell), None), next(access), next(access)))

    def _container(self, place: str, container: Any, wide: bool) -> None:
        kind, key = type(container), (id(container), None)
        base: Any = next(x for x in (dict, tuple, frozenset, *_MUTABLE) if issubclass(kind, x))
        if self._cheap and base.__len__(container) > _MOST_ITEMS:
            self._add(State, place, key, partial(base.__len__, container))
            return
        values = dict.values if base is dict else base.__iter__
        keys: Iterable[Any] = range(base.__len__(container))
        if base is dict:
            order: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
            self._listed(place, (id(container), "keys"), lambda: [*order.keys(container)], wide)
            keys = [*dict.keys(container)]
        if issubclass(kind, defaultdict):
            self._slot(place, (id(container), "factory"), lambda: container.default_factory)
        items = [
            x for x in zip(keys, [*values(container)], strict=False) if type(x[1]) not in PLAIN
        ]
        if base in (dict, list) and any(holds_arrays(item) for _, item in items):
            # Each item has its own slot, through which an array can be borrowed.
            self._add(Listing, place, key, lambda: [None] * base.__len__(container))
            for number, at in enumerate(keys):
                read = partial(dict.get if base is dict else list.__getitem__, container, at)
                write = partial(base.__setitem__, container, at)
                self._slot(_item(place, at), (id(container), number), read, write, wide)
            return
        if base in (dict, *_MUTABLE):
            self._add(Listing, place, key, lambda: [*values(container)])
        self._pending += [(_item(place, at), item, wide) for at, item in items]

    def _own(self, owner: _Owner, part: str = "attributes") -> None:
        key = id(owner.holder), part
        if key in self._owners and self._owners[key].wide >= owner.wide:
            return
        self._owners[key] = owner
        if part == "attributes" and owner.origin is not Origin.STANDARD:
            listing = self._add(Listing, owner.place, key, partial(list, owner.attributes))
            if not issubclass(type(owner.holder), type):  # A class may gain a special method.
                listing.counts = partial(_counts, self._names, owner.wide, owner.origin is not None)

    def _attributes(self, owner: _Owner) -> None:
        is_class = issubclass(type(owner.holder), type)
        for name in [x for x in [*owner.attributes] if type(x) is str and x not in owner.asked]:
            value = owner.attributes.get(name)
            is_special = owner.origin is not None and _is_special(name)
            if is_special:  # Python calls those of a class by itself.
                is_implied = is_class and (callable(value) or type(value) is classmethod)
            else:
                is_code = owner.origin is Origin.INSTALLED and native.is_definition(value)
                is_implied = owner.wide and not is_code
            if is_implied or f".{name}" in self._names:
                owner.asked.add(name)
                place, key = f"{owner.place}.{name}", (id(owner.holder), name)
                wide = owner.wide and is_implied and not is_special
                self._named(None if is_implied else f".{name}", place, key, *owner.slot(name), wide)

    def _named(
        self,
        name: str | None,
        place: str,
        key: Key,
        read: Callable[[], Any],
        write: Callable[[Any], None],
        wide: bool,
    ) -> None:
        """What the code only writes to, as it does to a log, cannot reach its result."""
        if (
            name is None
            or self._writes
            or name in self._reads
            or (name in self._names and type(look(read)) not in _MUTABLE)
        ):
            self._slot(place, key, read, write, wide)

    def _slot(
        self,
        place: str,
        key: Key,
        read: Callable[[], Any],
        write: Callable[[Any], None] | None = None,
        wide: bool = False,
    ) -> None:
        if key not in self._skipped:
            slot = self._add(Slot, place, key, read)
            slot.write = write
            self._pending.append((place, slot.value, wide))

    def _listed(self, place: str, key: Key, read: Callable[[], Any], wide: bool) -> None:
        items = self._add(Listing, place, key, read).value
        self._pending += [(place, item, wide) for item in items if type(item) not in PLAIN]

    def _add(self, kind: type[Reading], place: str, key: Key, read: Callable[[], Any]) -> Any:
        if key not in self.readings:
            value = look(read)
            self.readings[key] = kind(
                place, partial(look, read) if value is ABSENT else read, value
            )
        return self.readings[key]


def _counts(names: Container[str], wide: bool, is_module: bool, name: Any) -> bool:
    return f".{name}" in names or (wide and not (is_module and _is_special(str(name))))


def _is_special(name: str) -> bool:
    """Of a class or a module. While a trace runs, `stand_in_types` may give one a `type`."""
    return name == "type" or (name.startswith("__") and name.endswith("__"))


def _builtins(namespace: dict[str, Any]) -> dict[str, Any]:
    found = namespace.get("__builtins__", {})
    return found if isinstance(found, dict) else vars(found)


def _item(place: str, key: Any) -> str:
    return f"{place}[{repr(key) if type(key) in PLAIN else '...'}]"


def _layout(array: Array) -> Any:
    return array.shape, array.strides, array.dtype, address(array)


def _in_dict(scope: dict[str, Any], name: str) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    return partial(dict.get, scope, name, ABSENT), partial(dict.__setitem__, scope, name)


def _in_class(kind: type, name: str) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    return partial(vars(kind).get, name, ABSENT), partial(type.__setattr__, kind, name)


def _in_member(
    holder: Any, members: Mapping[str, Any], name: str
) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    return partial(members[name].__get__, holder), partial(members[name].__set__, holder)
