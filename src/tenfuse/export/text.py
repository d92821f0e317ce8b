"""Fill in the templates, and put a user's names into C so that they stay text.

c_string('a"*/b')   ->   "a\\042\\052/b"        identifiers(["a.b", "a/b"])   ->   a_b, a_b_2
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from importlib.resources import files


def fill(template: str, **values: object) -> str:
    """Replaces each `@key@` in one pass, so a value is never read as a template.

    The lines between `@if key@` and `@end@` stay only if that value is true.
    """
    text = files(__package__).joinpath("templates", template).read_text(encoding="utf-8")
    text = re.sub(r"(?s)@if (\w+)@\n(.*?)@end@\n", lambda x: x[2] if values[x[1]] else "", text)
    return re.sub(r"@(\w+)@", lambda found: str(values[found[1]]), text)


def c_string(text: str) -> str:
    """A literal that is also safe in a comment, and has no trigraph."""
    data = text.encode(errors="replace")
    return '"' + re.sub(rb'[^ -~]|["\\?*]', lambda x: b"\\%03o" % x[0][0], data).decode() + '"'


def identifiers(names: Iterable[str]) -> list[str]:
    """Distinct ends for C names."""
    taken: dict[str, None] = {}
    for name in names:
        word = stem = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") or "unnamed"
        number = 1
        while word in taken:
            word = f"{stem}_{(number := number + 1)}"
        taken[word] = None
    return list(taken)
