"""HTML in which a string is text unless this module made it.

tag("p", "a < b", class_="note")   ->   <p class="note">a &lt; b</p>
"""

from __future__ import annotations

import base64
import hashlib
import html
from collections.abc import Iterable, Sequence
from importlib.resources import files

from tenfuse.report.text import printable


class Markup(str):
    __slots__ = ()


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    """In an attribute's name, `_` stands for `-`, and is dropped at the end. False omits it."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{"" if value is True else _escape(str(value))}"'
        for key, value in attributes.items()
        if value is not False
    )
    if name in ("input", "meta"):
        return Markup(f"<{name}{pairs}>")
    inner = "".join(child if isinstance(child, Markup) else _escape(child) for child in children)
    return Markup(f"<{name}{pairs}>{inner}</{name}>")


def table(name: str, columns: Sequence[str], rows: Iterable[Markup]) -> Markup:
    """It sorts and has its own scroller. A column whose title starts with `>` holds numbers."""
    titles = (
        tag("th", tag("button", title.lstrip(">")), class_=title[0] == ">" and "number")
        for title in columns
    )
    whole = tag("table", tag("thead", tag("tr", *titles)), tag("tbody", *rows), aria_label=name)
    return tag("div", whole, class_=f"scroller {name}")


def number_cell(value: float | None, *shown: str) -> Markup:
    """It sorts by `value`, and is empty if that is not known."""
    if value is None:
        return tag("td", data_value=-1)
    return tag("td", *(shown or [f"{value:,}"]), class_="number", data_value=value)


def tiles(*totals: Sequence[str]) -> Markup:
    """Each has a title, a figure, and then the parts of a remark."""
    return tag(
        "dl",
        *(
            tag("div", tag("dt", title), tag("dd", figure, tag("small", *remark)))
            for title, figure, *remark in totals
        ),
    )


def note(*parts: str) -> Markup:
    return tag("p", *parts, class_="note")


def document(title: str, *sections: Markup) -> str:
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
    body = tag("body", *sections, tag("script", script))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _escape(text: str) -> str:
    return html.escape("\n".join(map(printable, text.split("\n"))))
