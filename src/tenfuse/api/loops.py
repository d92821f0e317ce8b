"""Loops that `jit` compiles once, however often they run. Elsewhere they are Python loops.

    total = tenfuse.fori_loop(0, x.size, lambda i, total: total + x[i], 0.0)

The state is arrays and numbers, which may nest in tuples, lists, dicts and dataclasses. A step may
write into it, and must return it with the same shapes and types. `init` is never modified, and a
Python number in it takes the type that the step gives it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tenfuse.base.errors import InputError

if TYPE_CHECKING:
    from tenfuse.frontends.numpy.plain_loops import Loops


def fori_loop(lower: Any, upper: Any, body: Callable[[Any, Any], Any], init: Any, /) -> Any:
    """The state after `state = body(i, state)` for each `i` in `range(lower, upper)`."""
    return _loops("fori_loop", body).count(lower, upper, body, init)


def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], init: Any, /) -> Any:
    """The state after `state = body(state)` for as long as `condition(state)` holds."""
    return _loops("while_loop", condition, body).repeat(condition, body, init)


def scan(step: Callable[[Any, Any], Any], init: Any, xs: Any, /) -> tuple[Any, Any]:
    """The last state and every `y` stacked, from `state, y = step(state, x)` for each row `x`.

    Both `xs` and `y` may nest as the state does, and `y` may be None.
    """
    return _loops("scan", step).scan(step, init, xs)


def _loops(name: str, *functions: Any) -> Loops:
    from tenfuse.frontends.numpy.loops import TracedLoops
    from tenfuse.frontends.numpy.plain_loops import Loops
    from tenfuse.frontends.numpy.trace import current_trace

    for function in functions:
        if not callable(function):
            raise InputError(f"{name} takes a function where it was given {function!r}")
    return TracedLoops(name, trace, functions) if (trace := current_trace()) else Loops(name)
