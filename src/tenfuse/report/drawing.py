"""Draw a memory plan: the bytes alive at each step, over a rectangle for each buffer.

A rectangle has its lifetime across and its offset upward. Places across are percentages, so the
drawing takes any width and its text keeps its size. The script lists the buffers of a chosen step.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from tenfuse.report.figures import Placement
from tenfuse.report.markup import Markup, document, note, number_cell, table, tag, tiles
from tenfuse.report.text import format_bytes

# In pixels from the top.
_CURVE_TOP, _CURVE_BOTTOM, _PLAN_TOP, _PLAN_BOTTOM, _HEIGHT = 8, 68, 96, 296, 318
# It scrolls rather than give a step less, but a wide window shows the whole.
_STEP_WIDTH, _LEAST_WIDTH, _USUAL_WIDTH = 4, 560, 1100
_LETTER_WIDTH, _LINE_HEIGHT = 6.7, 15
_COLORS = 6


@dataclass(frozen=True)
class Plan:
    """`alive` has the bytes alive from each of its steps to the next, and ends after the last."""

    buffers: Sequence[Placement]
    alive: dict[int, int]
    height: int
    bound: int
    unit: str  # what a step is called

    @property
    def peaks(self) -> list[int]:
        most = max(self.alive.values())
        return [step for step, size in self.alive.items() if size == most]


def plan_page(title: str, buffers: Sequence[Placement], height: int, bound: int) -> str:
    """A page with a plan alone."""
    totals = tiles(
        ("Buffers", f"{len(buffers):,}"),
        ("Height", format_bytes(height), f"{height:,} bytes"),
        ("Lower bound", format_bytes(bound), f"{bound:,} bytes, the most alive at once"),
    )
    plan = Plan(buffers, bytes_alive(buffers), height, bound, "step")
    return document(title, tag("h1", title), totals, tag("h2", "Memory"), *draw_plan(plan))


def bytes_alive(buffers: Sequence[Placement]) -> dict[int, int]:
    """Only at the steps where that may change, since they can lie far apart."""
    changes = Counter[int]()
    for buffer in buffers:
        changes[buffer.first] += buffer.size
        changes[buffer.last + 1] -= buffer.size
    steps = sorted(changes)
    return dict(zip(steps, accumulate(changes[step] for step in steps), strict=True))


def draw_plan(plan: Plan) -> list[Markup]:
    buffers = [x for x in plan.buffers if x.size > 0 and x.first <= x.last]
    if not buffers:
        return [note("No buffer needs any bytes.")]
    peak = plan.peaks[0]
    chooser = tag(
        "input",
        id="step",
        type="number",
        min=min(plan.alive),
        max=max(plan.alive) - 1,
        value=peak,
        data_alive=json.dumps([(str(n), format_bytes(size)) for n, size in plan.alive.items()]),
    )
    columns = ["Buffer", ">Size", ">Bytes", ">Offset", f">First {plan.unit}", f">Last {plan.unit}"]
    rows = (_row(x, plan.unit, peak) for x in sorted(buffers, key=lambda buffer: -buffer.size))
    return [
        note(
            f"Above, the bytes alive at each {plan.unit}, with the peak in red. Below, each "
            f"buffer by lifetime and offset. Click a {plan.unit} to list its buffers."
        ),
        _chart(plan, buffers),
        tag("p", tag("label", f"Alive at {plan.unit} ", chooser), " ", tag("output", id="alive")),
        table("buffers", columns, rows),
    ]


def _row(buffer: Placement, unit: str, chosen: int) -> Markup:
    def step(number: int) -> Markup:
        link = tag("a", str(number), href=f"#launch-{number}")
        return number_cell(number, link if unit == "launch" else str(number))

    return tag(
        "tr",
        tag(
            "td",
            tag("bdi", buffer.name),
            tag("small", " for all threads" * buffer.scratch),
            class_="name",
        ),
        number_cell(buffer.size, format_bytes(buffer.size)),
        number_cell(buffer.size),
        number_cell(buffer.offset),
        step(buffer.first),
        step(buffer.last),
        data_first=buffer.first,
        data_last=buffer.last,
        hidden=not buffer.first <= chosen <= buffer.last,
    )


def _chart(plan: Plan, buffers: Sequence[Placement]) -> Markup:
    start, end, peak = min(plan.alive), max(plan.alive), max(plan.alive.values())
    width = min(max(_LEAST_WIDTH, _STEP_WIDTH * len(plan.alive)), _USUAL_WIDTH)

    def x(step: int) -> float:
        return round(100 * (step - start) / (end - start), 4)

    def y(offset: int) -> float:
        return round(_PLAN_BOTTOM - (_PLAN_BOTTOM - _PLAN_TOP) * offset / (plan.height or 1), 2)

    def columns(least: int, bottom: int) -> Iterator[str]:
        for (step, size), (after, _) in pairwise(plan.alive.items()):
            if size >= least:
                top = _CURVE_BOTTOM - (_CURVE_BOTTOM - _CURVE_TOP) * size / (peak or 1)
                yield f"M{x(step)} {bottom}V{top:.1f}H{x(after)}V{bottom}Z"

    def rectangle(number: int, buffer: Placement) -> Markup:
        left, top = x(buffer.first), y(buffer.offset + buffer.size)
        across, down = x(buffer.last + 1) - left, y(buffer.offset) - top
        hint = (
            f"{buffer.name}\n{buffer.size:,} bytes at {buffer.offset:,}\n"
            f"from {plan.unit} {buffer.first} to {buffer.last}"
        )
        # The smallest buffer must still be seen.
        box = {"width": f"{max(across, 0.05):.3f}%", "height": f"{max(down, 0.5):.2f}"}
        parts = [tag("title", hint), tag("rect", x=f"{left}%", y=top, **box)]
        room = int((across / 100 * _USUAL_WIDTH - 8) / _LETTER_WIDTH)
        if room >= min(len(buffer.name), 8) and down >= _LINE_HEIGHT:
            label = buffer.name if len(buffer.name) <= room else "…" + buffer.name[1 - room :]
            # In a narrower window, the inner drawing cuts the label off.
            text = tag("text", label, x="100%", y="50%", dx=-4, dy=4, class_="end")
            parts.append(tag("svg", text, x=f"{left}%", y=top, **box))
        style = "scratch" if buffer.scratch else f"color{number % _COLORS}"
        return tag("g", *parts, class_=f"buffer {style}")

    def level(offset: int, style: str) -> Markup:
        return tag("line", x1=0, x2="100%", y1=y(offset), y2=y(offset), class_=style)

    def tick(step: int) -> Markup:
        middle = (x(step) + x(step + 1)) / 2
        anchor = "start" if middle < 2 else "end" if middle > 98 else "middle"
        return tag("text", str(step), x=f"{middle:.3f}%", y=_HEIGHT - 6, class_=anchor)

    offsets = _ticks(0, plan.height + 1, 6, (1, 2, 4, 8), 16)
    labels = {y(offset): format_bytes(offset) for offset in offsets}
    labels |= {_CURVE_TOP: format_bytes(peak), _CURVE_BOTTOM: "0 B", _HEIGHT - 10: plan.unit}
    axis = (
        tag("text", text, x="100%", dx=-6, y=at + 4, class_="end") for at, text in labels.items()
    )
    curve = tag(
        "svg",
        tag("path", d="".join(columns(1, _CURVE_BOTTOM)), class_="alive"),
        tag("path", d="".join(columns(peak, _PLAN_BOTTOM)), class_="band"),
        tag("path", d="".join(columns(peak, _CURVE_BOTTOM)), class_="peak"),
        viewBox=f"0 0 100 {_HEIGHT}",
        preserveAspectRatio="none",
    )
    bound = f"lower bound {format_bytes(plan.bound)}"
    drawing = tag(
        "svg",
        curve,
        *(level(offset, "grid") for offset in offsets),
        *map(tick, _ticks(start, end, max(1, width // (18 + 8 * len(str(end)))), (1, 2, 5), 10)),
        *(rectangle(number, buffer) for number, buffer in enumerate(buffers)),
        level(plan.bound, "bound"),
        tag("text", bound, x=4, y=y(plan.bound) - 7, class_="bound"),
        tag("line", id="chosen", y1=0, y2=_PLAN_BOTTOM + 5),
        id="plan",
        height=_HEIGHT,
        style=f"min-width: {width}px",
        role="img",
        aria_label="memory plan",
    )
    scroller = tag("div", drawing, class_="scroller")
    return tag("figure", tag("svg", *axis, height=_HEIGHT, aria_hidden="true"), scroller)


def _ticks(start: int, end: int, most: int, digits: Sequence[int], base: int) -> range:
    """At most `most` round numbers of the range."""
    scale = 1
    while digits[-1] * scale * most < end - start:
        scale *= base
    stride = next(digit * scale for digit in digits if digit * scale * most >= end - start)
    return range(start + -start % stride, end, stride)
