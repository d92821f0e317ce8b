"""HTML in which a string is text unless this module made it.

tag("p", "a < b", class_="note")   ->   <p class="note">a &lt; b</p>
"""

from __future__ import annotations

import base64
import hashlib
import html
from importlib.resources import files

from tenfuse.report.text import printable


class Markup(str):
    __slots__ = ()


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    """In an attribute's name, `_` stands for `-`, and is dropped at the end."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escape(str(value))}"'
        for key, value in attributes.items()
    )
    if name in ("input", "meta"):
        return Markup(f"<{name}{pairs}>")
    inner = "".join(child if isinstance(child, Markup) else _escape(child) for child in children)
    return Markup(f"<{name}{pairs}>{inner}</{name}>")


def document(title: str, totals: dict[str, str], *sections: Markup) -> str:
    """A page that loads nothing and can run no script but its own."""
    style, script = (
        Markup(files("tenfuse.report").joinpath(name).read_text(encoding="utf-8"))
        for name in ("page.css", "page.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", style),
    )
    tiles = (tag("div", tag("dt", name), tag("dd", value)) for name, value in totals.items())
    body = tag("body", tag("h1", title), tag("dl", *tiles), *sections, tag("script", script))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _escape(text: str) -> str:
    return html.escape("\n".join(map(printable, text.split("\n"))))
