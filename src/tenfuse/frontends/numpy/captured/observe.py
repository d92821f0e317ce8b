"""Learn which code a trace runs, from the hook that profilers use.

However a function comes to be called, by an operator, a base class or a library, it shows here
before its first instruction. So does a call of the clock or the operating system, whose answer no
walk over objects could watch.
"""

from __future__ import annotations

import gc
import linecache
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from types import CodeType, FrameType, ModuleType
from typing import Any

from tenfuse.frontends.numpy.captured.bytecode import Origin, origin_of, package_of, uses_of
from tenfuse.frontends.numpy.captured.native import is_extension, is_ignored
from tenfuse.frontends.numpy.captured.walk import Walk
from tenfuse.frontends.numpy.stand_in_types import true_types

# What these modules do, with all that they call, is no part of a result.
_MUTED = ("importlib._bootstrap", "logging", "warnings", "_py_warnings", "pdb")
_OUTSIDE_PACKAGES = ("concurrent", "multiprocessing", "socket", "subprocess")
_OUTSIDE_MODULES = ("time", "posix", "_socket", "_sqlite3", "_uuid")
_OUTSIDE_FUNCTIONS = (
    *("open", "input", "fromfile", "start_new_thread", "start_joinable_thread"),
    *("datetime.now", "datetime.utcnow", "datetime.today", "date.today"),
)
_HARMLESS = ("sleep", "fspath", "_path_normpath", "_path_splitroot_ex")


class Observer:
    """`roots` are the function and its arguments other than arrays, by name."""

    def __init__(self, roots: Mapping[str, Any], cheap: bool) -> None:
        self._roots, self._cheap = dict(roots), cheap
        self._code: dict[tuple[CodeType, int], dict[str, Any]] = {}
        self._exposed: dict[int, Any] = {}
        self._origins: dict[int, tuple[Origin, object]] = {}
        self._muted_by: object = None
        self._ends: tuple[str, ...] = ()
        self._on_call: Callable[[FrameType, bool], None] = lambda *_: None
        # Each function that has asked the world outside, with the first line that called it.
        self.outside: dict[str, str] = {}

    def walk(self, **options: Any) -> Walk:
        """Over what the code that has run so far can reach now."""
        walk = Walk(cheap=self._cheap, **options)
        for (code, _), namespace in self._code.items():
            walk.add_code(code, namespace)
        for place, root in self._roots.items():
            walk.add_root(place, root)
        walk.expose(self._exposed.values())
        walk.finish()
        return walk

    @contextmanager
    def observing(self, walk: Walk, grown: Callable[[], None]) -> Iterator[None]:
        """`walk` reaches each object before any code can change it, and `grown` is then called."""
        shadowed = ExitStack()

        def on_call(frame: FrameType, reflects: bool) -> None:
            code, namespace = frame.f_code, frame.f_globals
            uses, is_new = uses_of(code), (code, id(namespace)) not in self._code
            is_library = self._origin(frame) is not Origin.USER
            if "type" in uses.globals and self._origin(frame) is not Origin.STANDARD:
                shadowed.enter_context(true_types(namespace))
            values = frame.f_locals.values() if reflects or (uses.reflects and is_library) else ()
            exposed = {id(x): x for x in values if id(x) not in self._exposed}
            if is_new:
                self._code[code, id(namespace)] = namespace
                walk.add_code(code, namespace)
            self._exposed |= exposed
            walk.expose(exposed.values())
            if is_new or exposed:
                walk.finish()
                grown()

        self._on_call = on_call
        with shadowed, _around_collections(self._collecting), _profiled(self._event):
            yield

    def _event(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._muted_by is not None:
            if self._muted_by is frame and event != "call" and event != "c_call":
                self._returned(frame, event, argument)
        elif event == "call" or event == "c_call":
            origin = self._origin(frame)
            if origin is not Origin.TENFUSE and (caller := self._caller(frame)):
                if event == "call":
                    self._python_call(frame, caller)
                else:
                    self._c_call(frame, caller, argument)

    def _python_call(self, frame: FrameType, caller: FrameType) -> None:
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        writes = code.co_name in ("write", "flush") and is_ignored(frame.f_locals.get("self"))
        if writes or (module.startswith(_MUTED) and self._origin(frame) is Origin.STANDARD):
            self._muted_by, self._ends = frame, ("return",)
        elif package_of(module) in _OUTSIDE_PACKAGES:
            self._note(caller, package_of(module))
            self._muted_by, self._ends = frame, ("return",)
        else:
            if (module, code.co_name) == ("random", "seed") and frame.f_locals.get("a") is None:
                self._note(caller, "random.Random without a seed")
            self._on_call(frame, False)

    def _c_call(self, frame: FrameType, caller: FrameType, function: Any) -> None:
        module, name = str(getattr(function, "__module__", None)), function.__qualname__
        if function is print:
            self._muted_by, self._ends = frame, ("c_return", "c_exception")
        elif name in _OUTSIDE_FUNCTIONS or (module in _OUTSIDE_MODULES and name not in _HARMLESS):
            self._note(caller, {"posix": f"os.{name}", "time": f"time.{name}"}.get(module, name))
        elif is_extension(function):  # It may read any attribute of what it is given.
            self._on_call(frame, True)

    def _returned(self, frame: FrameType, event: str, result: Any) -> None:
        if event in self._ends:
            self._muted_by = None
            if type(result) is ModuleType:  # from an import
                self._roots[result.__name__] = result

    def _collecting(self, has_begun: bool) -> None:
        """Finalizers run in the midst of anything, and belong to none of it."""
        if self._muted_by is (None if has_begun else gc):
            self._muted_by = gc if has_begun else None

    def _origin(self, frame: FrameType) -> Origin:
        namespace = frame.f_globals
        if (known := self._origins.get(id(namespace))) is None:
            known = self._origins[id(namespace)] = origin_of(namespace), namespace
        return known[0]

    def _caller(self, frame: FrameType | None) -> FrameType | None:
        """The nearest frame outside the standard modules, unless tenfuse called those itself."""
        while frame and self._origin(frame) is Origin.STANDARD:
            frame = frame.f_back
        return frame if frame and self._origin(frame) is not Origin.TENFUSE else None

    def _note(self, frame: FrameType, called: str) -> None:
        file, line = frame.f_code.co_filename, frame.f_lineno
        text = linecache.getline(file, line).strip()
        self.outside.setdefault(called, f"{file}:{line}" + (f" ({text})" if text else ""))


@contextmanager
def _profiled(hook: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    before: Any = sys.getprofile()
    sys.setprofile(hook)
    try:
        yield
    finally:
        sys.setprofile(before if callable(before) else None)
        if not callable(before) and hasattr(before, "enable"):  # cProfile's, before Python 3.12
            before.enable()


@contextmanager
def _around_collections(tell: Callable[[bool], None]) -> Iterator[None]:
    """`tell` hears of this thread's collections, before and after all other callbacks."""
    thread = threading.get_ident()

    def callback(wanted: str, phase: str, _: object) -> None:
        if phase == wanted and threading.get_ident() == thread:
            tell(phase == "start")

    first, last = partial(callback, "start"), partial(callback, "stop")
    gc.callbacks[:] = [first, *gc.callbacks, last]
    try:
        yield
    finally:
        gc.callbacks.remove(first)
        gc.callbacks.remove(last)
