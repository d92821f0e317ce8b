"""A report as one page: the answers, then the kernels by cost, memory, launches and code."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from tenfuse.report.drawing import Plan, bytes_alive, draw_plan
from tenfuse.report.figures import Boundary, Figures, Launch, by_kernel, total_seconds
from tenfuse.report.limits import Limits
from tenfuse.report.markup import Markup, document, note, number_cell, table, tag, tiles
from tenfuse.report.tables import caveats, place, ratio
from tenfuse.report.text import counted, format_bytes, format_shapes, tally

_SHOWN_BOUNDARIES = 2  # on each side of a launch. A mask has one for every layer.


def report_page(figures: Figures, code: Mapping[str, str], name: str, limits: Limits | None) -> str:
    call = f"{format_shapes(figures.shapes) or 'No inputs'} on {place(figures)}"
    plan = _plan(figures)
    sections = {
        "Kernels": _kernels(figures, limits),
        "Memory": _memory(plan, figures.target),
        "Launches": _launches(figures),
        "Code": _code(figures, code),
    }
    search = tag(
        "input", id="filter", type="search", placeholder="Find an operator", aria_label="filter"
    )
    links = (tag("a", title, href=f"#{title.lower()}") for title in sections)
    return document(
        f"{name}: {call}" if name else call,
        tag("nav", search, tag("output", id="matches"), tag("div", *links)),
        tag("h1", name or "Compiled model", " ", tag("small", call)),
        _answers(figures, plan),
        note(
            "The lower bound is the most bytes alive at once: no workspace for these launches is "
            "smaller. Traffic counts each byte that a launch reads or writes outside scratch, once."
        ),
        *(note(tag("b", f"{topic.capitalize()}: "), clause) for topic, clause in caveats(figures)),
        *(
            tag("section", tag("h2", title), *parts, id=title.lower())
            for title, parts in sections.items()
        ),
    )


def _plan(figures: Figures) -> Plan:
    known = [x.live_bytes for x in figures.kernels if x.live_bytes is not None]
    alive = dict(enumerate([*known, 0]))
    if not known:
        # Overwrites are not known either, so the curve is cut off at the bound.
        sums = bytes_alive(figures.buffers).items()
        alive |= {step: min(size, figures.lower_bound_bytes) for step, size in sums}
    return Plan(
        figures.buffers, alive, figures.workspace_bytes, figures.lower_bound_bytes, "launch"
    )


def _answers(figures: Figures, plan: Plan) -> Markup:
    launches, kernels, peaks = figures.kernels, by_kernel(figures), plan.peaks
    operators = counted(len({op for launch in launches for op in launch.ops}), "operator")
    where = [
        "at launch ",
        tag("a", str(peaks[0]), href="#memory", data_step=peaks[0]),
        f" and {len(peaks) - 1:,} more" * (len(peaks) > 1),
    ]
    totals = [
        ["Launches", f"{len(launches):,}", f"{counted(len(kernels), 'kernel')}, {operators}"],
        ["Memory peak", format_bytes(plan.bound), *where * (plan.bound > 0)],
        ["Workspace", format_bytes(plan.height), _over_bound(plan)],
        ["Traffic", format_bytes(figures.traffic_bytes), f"for {figures.flops:,} FLOP"],
    ]
    if seconds := total_seconds(launches):
        most = max(map(total_seconds, kernels.values()))
        totals.insert(0, ["Time", _time(seconds), f"{most / seconds:.0%} in the costliest kernel"])
    return tiles(*totals)


def _over_bound(plan: Plan) -> str:
    excess = plan.height - plan.bound
    return f"{format_bytes(excess)} over the lower bound" if excess else "at the lower bound"


def _kernels(figures: Figures, limits: Limits | None) -> list[Markup]:
    whole, uncounted = total_seconds(figures.kernels), _uncounted_kernels(figures)
    rows = []
    for name, launches in by_kernel(figures).items():
        seconds = total_seconds(launches)
        flops, traffic = sum(x.flops for x in launches), sum(x.traffic_bytes for x in launches)
        if whole:
            cost = seconds / whole
            once = 0 if name in uncounted else seconds
            cells = [
                _share(cost, f"{cost:.1%}"),
                number_cell(seconds, _time(seconds)),
                _rate(flops / 1e9, once, limits.gflops if limits else None),
                _rate(traffic / 1e9, once, limits.copy_gbps if limits else None),
            ]
        else:
            shares = ratio(flops, figures.flops), ratio(traffic, figures.traffic_bytes)
            cost, cells = max(shares), [_share(share, f"{share:.1%}") for share in shares]
        count = tag("a", f"{len(launches):,}", href="#launches", data_find=name)
        kinds = tag("td", _kinds(launches[0]), class_="wide")
        row = tag("tr", _kernel_cell(name), *cells, number_cell(len(launches), count), kinds)
        rows.append((cost, row))
    rows.sort(key=lambda row: -row[0])
    costs = [">Share", ">Time", ">GFLOP/s", ">GB/s"] if whole else [">Arithmetic", ">Traffic"]
    remarks = [f"{counted(len(rows), 'kernel')}, the costliest first, with their launches summed."]
    if not whole:
        remarks.append(
            "Nothing was timed, so each goes by its share of the arithmetic or of the traffic, "
            "whichever is larger. For times, run tenfuse explain --profile."
        )
    elif limits:
        remarks.append(
            f"This machine's limits: {limits.gflops:.0f} GFLOP/s in float32, and "
            f"{limits.copy_gbps:.0f} GB/s from main memory. Caches are faster."
        )
    if whole and uncounted:
        remarks.append("In a loop or after a computed size the work is not known, nor are rates.")
    columns = ["Kernel", *costs, ">Launches", "Operators"]
    return [note(" ".join(remarks)), table("kernels", columns, (row for _, row in rows))]


def _uncounted_kernels(figures: Figures) -> set[str]:
    """Those whose time may be for other work than the figures have."""
    loops = (re.match(r"launches (\d+) to (\d+) are the loop", line) for line in figures.control)
    spans = [slice(int(found[1]), int(found[2]) + 1) for found in loops if found]
    if figures.planned_at_run_time_from is not None:
        spans.append(slice(figures.planned_at_run_time_from, None))
    return {launch.name for span in spans for launch in figures.kernels[span]}


def _share(share: float, *shown: str) -> Markup:
    bar = tag("div", tag("div", style=f"width: {min(share, 1):.1%}"), class_="bar")
    return number_cell(share, *shown, bar)


def _rate(work: float, seconds: float, limit: float | None) -> Markup:
    if not seconds:
        return number_cell(None)
    rate = work / seconds
    if not limit:
        return number_cell(rate, f"{rate:,.1f}")
    return _share(rate / limit, f"{rate:,.1f} ", tag("small", f"{rate / limit:.0%} of limit"))


def _memory(plan: Plan, target: str) -> list[Markup]:
    scratch = "all threads" if target == "cpu" else "work-groups that outgrow shared memory"
    remark = (
        f"Gray is the scratch of {scratch}. A result that may overwrite its operand is listed "
        "beside it, and the bytes alive count the two once."
    )
    return [*draw_plan(plan), *[note(remark)] * (plan.height > 0)]


def _launches(figures: Figures) -> list[Markup]:
    before: dict[int, list[Markup]] = {}
    after: dict[int, list[Markup]] = {}
    for x in sorted(figures.boundaries, key=lambda x: x.consumer - x.producer):
        before.setdefault(x.consumer, []).append(_boundary(x, "from", x.producer))
        after.setdefault(x.producer, []).append(_boundary(x, "to", x.consumer))
    slowest = max((launch.seconds or 0.0 for launch in figures.kernels), default=0.0)

    def row(number: int, launch: Launch) -> Markup:
        pairs = zip(launch.ops, launch.op_kinds, strict=True)
        names = (tag("li", tag("bdi", op), " ", tag("bdi", kind)) for op, kind in pairs)
        operators = tag("details", tag("summary", _kinds(launch)), tag("ul", *names))
        why = [*_folded(before.get(number, [])), *_folded(after.get(number, []))]
        seconds = launch.seconds or 0.0
        alive = tag("a", format_bytes(launch.live_bytes or 0), href="#memory", data_step=number)
        return tag(
            "tr",
            number_cell(number, str(number)),
            _kernel_cell(launch.name),
            tag("td", operators, class_="wide"),
            tag("td", *why, class_="why"),
            *[_share(ratio(seconds, slowest), _time(seconds))] * (slowest > 0),
            number_cell(launch.live_bytes, alive),
            number_cell(launch.scratch_bytes, format_bytes(launch.scratch_bytes)),
            number_cell(launch.traffic_bytes, format_bytes(launch.traffic_bytes)),
            number_cell(launch.tiles),
            id=f"launch-{number}",
        )

    owner = "thread" if figures.target == "cpu" else "work-group"
    costs = [*[">Time"] * (slowest > 0), ">Alive", f">Scratch of one {owner}", ">Traffic", ">Tiles"]
    return [
        note(
            "Each says why it is apart from the launches that it reads from, and from those that "
            "its results go to. The cost model's times only rank plans, and are not the clock's.",
            " Nothing fuses across a branch, a loop or a computed size."
            * bool(figures.control or figures.computed_sizes),
        ),
        table(
            "launches",
            [">#", "Kernel", "Operators", "Why not fused", *costs],
            (row(number, launch) for number, launch in enumerate(figures.kernels)),
        ),
    ]


def _boundary(boundary: Boundary, side: str, other: int) -> Markup:
    ends = tag("bdi", boundary.producer_op), " → ", tag("bdi", boundary.consumer_op)
    link = tag("a", f"{side} #{other}", href=f"#launch-{other}")
    return tag("p", link, f" {boundary.reason}", tag("span", *ends))


def _folded(boundaries: Sequence[Markup]) -> Sequence[Markup]:
    if len(boundaries) <= _SHOWN_BOUNDARIES + 1:
        return boundaries
    rest = boundaries[_SHOWN_BOUNDARIES:]
    more = tag("details", tag("summary", f"{len(rest):,} more"), *rest)
    return [*boundaries[:_SHOWN_BOUNDARIES], more]


def _code(figures: Figures, code: Mapping[str, str]) -> list[Markup]:
    links: dict[str, list[str]] = {}
    for number, launch in enumerate(figures.kernels):
        links.setdefault(launch.name, []).append(tag("a", f"#{number}", href=f"#launch-{number}"))

    def kernel(name: str, launches: Sequence[Launch]) -> Markup:
        facts = [counted(len(launches), "launch", "launches"), *launches[0].notes]
        if launches[0].seconds is not None:
            facts.insert(1, _time(total_seconds(launches)))
        summary = tag("summary", tag("code", name), " ", tag("small", "; ".join(facts)))
        parts = summary, tag("p", *links[name]), tag("pre", code[name])
        return tag("details", *parts, id=f"kernel-{name}", class_="kernel")

    return [kernel(name, launches) for name, launches in by_kernel(figures).items()]


def _kernel_cell(name: str) -> Markup:
    return tag("td", tag("a", tag("bdi", name), href=f"#kernel-{name}"), class_="name")


def _kinds(launch: Launch) -> str:
    return tally(launch.op_kinds) or "a copy"


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:,.3f} ms"
