"""Draw a memory plan: a rectangle for each buffer, its lifetime across and its offset upward."""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.report.figures import Placement
from tenfuse.report.markup import Markup, document, tag
from tenfuse.report.text import format_bytes

_WIDTH, _HEIGHT = 1200, 330
_LEFT, _RIGHT, _TOP, _BOTTOM = 84, 1188, 24, 290
_LETTER_WIDTH, _LINE_HEIGHT = 6.8, 15
_COLORS = 6


def plan_page(title: str, buffers: Sequence[Placement], height: int, bound: int) -> str:
    """A page with a plan alone."""
    totals = {"buffers": f"{len(buffers):,}", "height": f"{height:,}", "lower bound": f"{bound:,}"}
    return document(title, totals, draw_plan(buffers, height, bound, launches=None))


def draw_plan(
    buffers: Sequence[Placement], height: int, bound: int, launches: int | None
) -> Markup:
    """If the steps are `launches`, each rectangle links to the one that writes it."""
    buffers = [buffer for buffer in buffers if buffer.size > 0 and buffer.first <= buffer.last]
    if not buffers:
        return tag("p", "No buffer needs any bytes.")
    start = 0 if launches else min(buffer.first for buffer in buffers)
    steps = launches or max(buffer.last for buffer in buffers) + 1 - start
    unit = "launch" if launches else "step"

    def x(step: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (step - start) / steps, 2)

    def y(offset: int) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * offset / height, 2)

    def rectangle(number: int, buffer: Placement) -> Markup:
        left, top = x(buffer.first), y(buffer.offset + buffer.size)
        across, down = x(buffer.last + 1) - left, y(buffer.offset) - top
        hint = (
            f"{buffer.name}\n{buffer.size:,} bytes at {buffer.offset:,}\n"
            f"from {unit} {buffer.first} to {buffer.last}"
        )
        parts = [
            tag("title", hint),
            # The smallest buffer must still be seen.
            tag(
                "rect",
                x=left,
                y=top,
                width=f"{max(across, 0.5):.2f}",
                height=f"{max(down, 0.5):.2f}",
            ),
        ]
        room = int((across - 8) / _LETTER_WIDTH)
        if room >= min(len(buffer.name), 8) and down >= _LINE_HEIGHT:
            label = buffer.name if len(buffer.name) <= room else "…" + buffer.name[1 - room :]
            parts.append(tag("text", label, x=left + 4, y=round(top + down / 2 + 4, 2)))
        style = "buffer scratch" if buffer.scratch else f"buffer color{number % _COLORS}"
        if launches:
            return tag("a", *parts, class_=style, href=f"#launch-{buffer.first}")
        return tag("g", *parts, class_=style)

    def level(offset: int, style: str) -> Markup:
        return tag("line", x1=_LEFT, x2=_RIGHT, y1=y(offset), y2=y(offset), class_=style)

    offsets = _ticks(0, height + 1, 6, (1, 2, 4, 8), 16)
    return tag(
        "svg",
        *(level(offset, "grid") for offset in offsets),
        *(tag("text", format_bytes(n), x=_LEFT - 8, y=y(n) + 4, class_="end") for n in offsets),
        *(
            tag("text", str(step), x=x(step + 0.5), y=_BOTTOM + 16, class_="middle")
            for step in _ticks(start, start + steps, 16, (1, 2, 5), 10)
        ),
        tag("text", unit, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 4, class_="middle"),
        *(rectangle(number, buffer) for number, buffer in enumerate(buffers)),
        level(bound, "bound"),
        tag(
            "text",
            f"lower bound {format_bytes(bound)}",
            x=_RIGHT,
            y=y(bound) - 7,
            class_="end bound",
        ),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        aria_label="memory plan",
    )


def _ticks(start: int, end: int, most: int, digits: Sequence[int], base: int) -> range:
    """At most `most` round numbers of the range."""
    scale = 1
    while digits[-1] * scale * most < end - start:
        scale *= base
    stride = next(digit * scale for digit in digits if digit * scale * most >= end - start)
    return range(start + -start % stride, end, stride)
