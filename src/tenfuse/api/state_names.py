"""Check the `state=` that a user gives against a model's ports.

{"past.*": "present.*"}   ->   {"past.0": "present.0", "past.1": "present.1"}
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence

from tenfuse.base.errors import InputError
from tenfuse.runtime.artifact import OPEN_RANK, TensorInfo

Patterns = tuple[tuple[str, str], ...]


def given_state(state: object) -> Patterns:
    if state is None:
        return ()
    if not isinstance(state, Mapping) or not all(
        isinstance(x, str) for pair in state.items() for x in pair
    ):
        raise InputError(
            f"state= must be a dict from an input's name to that of the output that replaces it, "
            f"such as {{'past.*': 'present.*'}}, not {state!r}"
        )
    return tuple(state.items())


def paired(patterns: Patterns, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    """Each state's input with its output, in the order of the inputs."""
    pairs: dict[str, str] = {}
    for given, replacing in patterns:
        found = matches(given, inputs)
        if not found:
            raise InputError(f"state= names {given!r}, {_missing(given, inputs, 'input')}")
        if given not in inputs and replacing.count("*") > 1:
            raise InputError(f"state= takes one * in a name, but {replacing!r} has more")
        for name, text in found.items():
            output = replacing if text is None else replacing.replace("*", text)
            if output not in outputs:
                lack = _missing(output, outputs, "output")
                raise InputError(f"state= replaces {name!r} with {output!r}, {lack}")
            if pairs.setdefault(name, output) != output:
                raise InputError(f"state= replaces {name!r} with {pairs[name]!r} and {output!r}")
    owners: dict[str, str] = {}
    for name, output in pairs.items():
        if owners.setdefault(output, name) != name:
            raise InputError(f"state= has {output!r} replace both {owners[output]!r} and {name!r}")
    return {name: pairs[name] for name in inputs if name in pairs}


def matches(pattern: str, names: Sequence[str]) -> dict[str, str | None]:
    """Each name that fits, with what the * stands for. A name may itself have a * in it."""
    if pattern in names or "*" not in pattern:
        return {pattern: None} if pattern in names else {}
    if pattern.count("*") > 1:
        raise InputError(f"state= takes one * in a name, but {pattern!r} has more")
    expression = re.compile("(.*)".join(map(re.escape, pattern.split("*"))), re.DOTALL)
    return {name: found[1] for name in names if (found := expression.fullmatch(name))}


def check_replaces(old: TensorInfo, new: TensorInfo) -> None:
    """An output with no elements leaves its state as it is, so its dims are free."""
    if new.dtype == object:  # a file that does not declare it
        return
    dims = zip(old.shape, new.shape, strict=False)
    differs = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in dims)
    misfit = len(old.shape) != len(new.shape) or (differs and 0 not in new.shape)
    if old.dtype != new.dtype or (misfit and OPEN_RANK not in (old.shape, new.shape)):
        one, other = (f"{x.name!r}, {x.dtype}[{', '.join(map(str, x.shape))}]" for x in (new, old))
        raise InputError(f"state= cannot have the output {one}, replace the input {other}")


def _missing(name: str, names: Sequence[str], kind: str) -> str:
    close = difflib.get_close_matches(name, names, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"It has {', '.join(map(repr, names[:20]))}"
    return f"but the model has no such {kind}. {hint}"
