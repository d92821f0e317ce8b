"""Ways for a function to reach a value that is no argument, each with a way to change it.

Each line has three parts: the code that sets `A` or the number 2 in its place, an expression that
reads it, and a statement that puts `B` or 3 there.
"""

import sys
import types

import numpy as np

PRELUDE = """
import array, collections, contextvars, copy, ctypes, dataclasses, enum, fractions, functools
import importlib, io, itertools, operator, os, sys, threading, types, weakref
import numpy as np
import tenfuse
from types import SimpleNamespace as Space

class Plain:
    def __init__(self, w): self.w = w
class Base:
    def get(self): return self.w
class Derived(Base):
    def __init__(self, w): self.w = w
    def get(self): return super().get()
class Table:
    def __init__(self, w): self._items = {"w": w}
    def __getitem__(self, key): return self._items[key]
    def __getattr__(self, name):
        if name.startswith("_"): raise AttributeError(name)
        return self._items[name]
    def __iter__(self): yield from self._items.values()
    def __rmul__(self, other): return other * self._items["w"]
    def __array__(self, dtype=None, copy=None): return np.asarray(self._items["w"], dtype)
    def __enter__(self): return self._items["w"]
    def __exit__(self, *_): pass
class Slotted:
    __slots__ = ("w", "__hidden", "unset")
    def __init__(self, w): self.w = self.__hidden = w
    def hidden(self): return self.__hidden
class Stored:
    def __get__(self, owner, kind): return self.w
class Shared:
    w = A
    stored = Stored()
    @classmethod
    def get(cls): return cls.w
    @functools.cached_property
    def cached(self): return self.w
class Meta(type):
    w = A
class Dotted(dict):
    __getattr__ = dict.__getitem__
@dataclasses.dataclass
class Record:
    w: object
def pair(w):
    def put(new):
        nonlocal w
        w = new
    return (lambda: w), put
def with_default(w=A, *, named=A): return w * named
def module(name, **values):
    sys.modules[name] = made = types.ModuleType(name)
    vars(made).update(values)
    return made
def installed(source):
    made = module("some_library", __file__=np.__file__, w=A)
    exec(source, vars(made))
    return made
def imported():
    from some_settings import w
    return w
name = "w"
"""

# These hold a number or an array.
ANY = """
w = A | w | w = B
p = Plain(A) | p.w | p.w = B
p = Plain(A) | p.w | p.__dict__ = {"w": B}
p = Derived(A) | p.get() | p.w = B
p = Derived(A) | p.get() | Base.get = lambda self: B
p = Derived(A) | p.get() | p.get = lambda: B
p = Derived(A); get = p.get | get() | p.w = B
p = Derived(A) | p.get() | p.__class__ = type("Other", (Derived,), {"get": lambda self: B})
p = type("More", (Table,), {})(A) | p["w"] | type(p).__getitem__ = lambda *_: B
p = Table(A) | p["w"] | p._items["w"] = B
p = Table(A) | p.w | p._items = {"w": B}
p = Table(A) | next(iter(p)) | p._items["w"] = B
p = Table(A) | 1 * p | p._items["w"] = B
p = Table(A) | np.asarray(p) | p._items["w"] = B
p = Table(A) | p | p._items["w"] = B
p = Slotted(A) | p.w | p.w = B
p = Slotted(A) | p.hidden() | p._Slotted__hidden = B
p = Slotted(A) | getattr(p, "unset", p.w) | p.unset = B
p = Plain(A) | getattr(p, "other", p.w) | p.other = B
p = Plain(A) | B if hasattr(p, "flag") else A | p.flag = None
p = Plain(A) | getattr(p, name) | p.w = B
p = Plain(A) | getattr(p, "W".lower()) | p.w = B
p = Plain(Plain(A)) | functools.reduce(getattr, [name, name], p) | p.w.w = B
p = Plain(A) | vars(p)[name] | p.w = B
p = Plain(A) | sum(p.__dict__.values()) | p.more = B - A
p = Plain(A); get = operator.attrgetter("w") | get(p) | p.w = B
p = Record(A) | dataclasses.astuple(p)[0] | p.w = B
p = Record(A) | [*dataclasses.asdict(p).values()][0] | p.w = B
p = Plain(A) | copy.deepcopy(p).w | p.w = B
p = Shared() | p.w | Shared.w = B
p = Shared() | p.w | p.w = B
p = Shared(); p.w = A; Shared.w = B | p.w | del p.w
p = Shared() | type(p).get() | Shared.w = B
p = Shared(); vars(Shared)["stored"].w = A | p.stored | vars(Shared)["stored"].w = B
p = Shared() | p.cached | p.cached = B
p = Shared() | p.cached | p.w = B; del p.cached
p = Meta("Kind", (), {}) | p.w | Meta.w = B
p = enum.Enum("Mode", "a").a; p.w = A | p.w | p.w = B
p = [A] | p[-1] | p.append(B)
p = [A, B] | p[0] | p.reverse()
p, q = [A, B], [] | p[-1] * 2 + len(q) | q.append(p.pop())
p = [0] * 1000 + [A] | p[1000] | p[1000] = B
p = dict.fromkeys(range(1000), A) | p[777] | p[777] = B
p = {"a": A} | p.get("b", B) | p["b"] = p.pop("a")
p = ([Space(w={"w": A})],) | p[0][0].w["w"] | p[0][0].w["w"] = B
p = Dotted(w=A) | p.w | p["w"] = B
p = collections.deque([A]) | p[-1] | p.append(B)
p = collections.deque([A, B], 2) | p[0] | p.rotate()
p = collections.OrderedDict(a=A, b=B) | next(iter(p.values())) | p.move_to_end("a")
p = collections.defaultdict(lambda: A) | p.default_factory() | p.default_factory = lambda: B
p = collections.ChainMap({}, {"w": A}) | p["w"] | p.maps[0]["w"] = B
p = collections.UserDict(w=A) | p["w"] | p["w"] = B
p = collections.UserList([A]) | p[0] | p[0] = B
p = collections.namedtuple("Pair", "w v")([A], 0) | p.w[0] | p.w[0] = B
d = {"w": A}; p = types.MappingProxyType(d) | p["w"] | d["w"] = B
d = {"w": A}; p = d.values() | sum(p) | d["w"] = B
d = {"w": A}; get = d.get | get("w") | d["w"] = B
d = {"w": A}; get = d.__getitem__ | get("w") | d["w"] = B
d = {"w": A}; get = functools.partial(operator.getitem, d) | get("w") | d["w"] = B
get = functools.partial(lambda w: w, w=A) | get() | get.keywords["w"] = B
p = np.empty(1, object); p[0] = A | p[0] | p[0] = B
p = Plain(A); q = {p} | next(iter(q)).w | p.w = B
p = Plain(A); q = {p: 0} | next(iter(q)).w | p.w = B
p = Plain(A); q = weakref.ref(p) | q().w | p.w = B
p = Plain(A); q = weakref.proxy(p) | q.w | p.w = B
p = Plain(A); q = weakref.WeakValueDictionary(a=p) | q["a"].w | p.w = B
p = threading.local(); p.w = A | p.w | p.w = B
p = contextvars.ContextVar("p", default=A) | p.get() | p.set(B)
get, put = pair(A) | get() | put(B)
get, put = pair(A); get = functools.singledispatch(lambda _, f=get: f()) | get(0) | put(B)
w = A; get = functools.cache(lambda: w) | get() | w = B; get.cache_clear()
w = A; get = functools.lru_cache(2)(lambda: w); get() | get() | w = B; get.cache_clear()
w = A; get = np.frompyfunc(lambda _: w, 1, 1) | get(0) | w = B
w = A; inner = tenfuse.jit(lambda y: y * w); inner(np.ones(())) | inner(np.ones(())) | w = B
w = A | globals()[name] | w = B
w = A | eval(name) | w = B
pass | with_default() | with_default.__defaults__ = (B,)
pass | with_default() | with_default.__kwdefaults__["named"] = B
get = lambda: A | get() | get.__code__ = (lambda: B).__code__
pair.w = A | pair.w | pair.w = B
p = module("some_settings", w=A) | p.w | p.w = B
p = module("some_settings", w=A) | getattr(p, name) | p.w = B
p = module("some_settings", w=A) | sys.modules["some_settings"].w | p.w = B
p = module("some_settings", w=A) | importlib.import_module("some_settings").w | p.w = B
p = module("some_settings", w=A) | imported() | p.w = B
p = installed("") | p.w | p.w = B
p = installed("def get(): return w") | p.get() | p.w = B
p = installed("def get(x, n): return getattr(x, n)"); q = Plain(A) | p.get(q, name) | q.w = B
p = Plain(A); exec("def get():\\n match p:\\n  case Plain(w=found): return found") | get() | p.w = B
p = Table(A); exec("def get():\\n with p as found: return found") | get() | p._items["w"] = B
p = dataclasses.make_dataclass("Made", []); p.w = A; p = p() | p.w | type(p).w = B
p = {}; exec("class Made: pass", p); p = p["Made"]; p.w = A | p.w | p.w = B
p = dict(__name__="code", __file__="a", w=A); get = eval("lambda: w", p) | get() | p["w"] = B
type = A | type | type = B
pass | A * abs(1) | abs = lambda _: 2
"""

# These hold only numbers.
NUMBERS = """
p = {2} | max(p) | p.add(3)
p = collections.Counter(a=2) | p["a"] | p.update("a")
p = bytearray([2]) | p[-1] | p.append(3)
p = array.array("d", [2]) | p[0] | p[0] = 3
p = memoryview(bytearray([2])) | p[0] | p[0] = 3
p = ctypes.c_double(2) | p.value | p.value = 3
p = io.StringIO("2") | int(p.getvalue()) | p.write("3")
p = fractions.Fraction(2) | float(p) | p += 1
p = np.zeros(1, "f4,i4")[0] | p["f1"] | p["f1"] = 3
p = np.ma.array([2, 3]) | p.sum() | p[0] = np.ma.masked
p = np.poly1d([2.0]) | p(0) | p[0] = 3
p = np.zeros((2, 3)) | len(p) | p.shape = 3, 2
p = np.zeros((4, 5000)) | p[2, 1234] | p[2, 1234] = 9
p = np.zeros((4, 5000)); q = p.T[1::3] | q.sum() | p[2, 1234] = 9
p = 0.0 | np.copysign(2, p) | p = -0.0
p = 1 | len(str(p)) | p = True
os.environ["SOME_GAIN"] = "2" | int(os.environ["SOME_GAIN"]) | os.environ["SOME_GAIN"] = "3"
os.environ["SOME_GAIN"] = "2" | int(os.getenv("SOME_GAIN")) | os.environ["SOME_GAIN"] = "3"
"""


def ways(text):
    return [tuple(line.split(" | ")) for line in text.strip().splitlines()]


def program(setup, expression, first=2, second=3):
    """The globals of a new module, in which `function` multiplies `x` by the expression."""
    sys.modules["some_program"] = made = types.ModuleType("some_program")
    vars(made).update(A=first, B=second)
    exec(f"{PRELUDE}\n{setup}\ndef function(x): return x * ({expression})", vars(made))
    return vars(made)


def arrays(size=3):
    return np.full(size, 2.0), np.full(size, 3.0)
