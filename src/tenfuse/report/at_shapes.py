"""Work out the figures of one call from a description. This needs no part of the compiler.

Every part is listed once, whether it runs or not and however often. A computed size is taken at
its declared maximum, or else at 0, as `tf_sizes` takes it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from itertools import accumulate
from typing import Any

from tenfuse.base.dtypes import ALIGNMENT
from tenfuse.report.figures import Boundary, Figures, Launch, Placement
from tenfuse.report.formulas import evaluate_rows

_TOO_MANY_BYTES = 1 << 48  # as in tables.h
_SIZES = ("scratch_bytes", "traffic_bytes", "flops", "tiles")
_SPILLED = "scratch is too large for shared memory, so it lies in global memory"


def figures_at(
    description: Mapping[str, Any], shapes: Mapping[str, Sequence[int]], threads: int
) -> Figures:
    """`shapes` has every input, and is one that the model accepts."""
    if "parts" not in description:  # as a released file has a straight line
        return _part_at(description, shapes, threads)
    values = [max(0, x) for x in evaluate_rows(description["formulas"], shapes, threads)]
    parts = [
        _part_at(
            part, {x: [values[n] for n in dims] for x, dims in part["inputs"].items()}, threads
        )
        for part in description["parts"]
    ]
    whole = Figures(
        {name: list(map(int, shape)) for name, shape in shapes.items()},
        threads,
        workspace_bytes=0,
        lower_bound_bytes=0,
        traffic_bytes=sum(part.traffic_bytes for part in parts),
        flops=sum(part.flops for part in parts),
        kernels=[],
        boundaries=[],
        buffers=[],
        target=parts[0].target,
    )
    starts: dict[int, int] = {}
    between: list[Placement] = []

    def add_part(number: int, top: int) -> int:
        part, first = parts[number], len(whole.kernels)
        starts[number] = first
        whole.kernels.extend(part.kernels)
        whole.boundaries.extend(
            replace(x, producer=x.producer + first, consumer=x.consumer + first)
            for x in part.boundaries
        )
        if any(x.size > _TOO_MANY_BYTES for x in part.buffers):
            return 0
        whole.buffers.extend(
            replace(x, offset=x.offset + top, first=x.first + first, last=x.last + first)
            for x in part.buffers
        )
        return part.workspace_bytes

    def add_routine(items: Sequence[Mapping[str, Any]], bottom: int) -> int:
        """Its height, worked out as its `need` function does."""
        top, peak, held = bottom, bottom, list[Placement]()
        for item in items:
            if "slot" in item:
                size = max(values[row] for row in item["slot"])
                if size <= _TOO_MANY_BYTES:
                    found = _values(item, values, len(whole.kernels))
                    held += [replace(x, offset=x.offset + top) for x in found]
                    top += size + -size % ALIGNMENT
            elif "part" in item:
                peak = max(peak, top + add_part(item["part"], top))
            else:
                first, heights = len(whole.kernels), list[int]()
                for inner in item["routines"]:
                    heights.append(add_routine(inner, top + sum(heights) * item["stacked"]))
                height = sum(heights) if item["stacked"] else max(heights)
                top, peak = top + height * item["stays"], max(peak, top + height)
                if first < len(whole.kernels):
                    whole.control.append(
                        f"launches {first} to {len(whole.kernels) - 1} {item['what']}"
                    )
        ended = [x if x.last >= 0 else replace(x, last=len(whole.kernels) - 1) for x in held]
        whole.buffers.extend(held := [x for x in ended if x.size and x.first <= x.last])
        between.extend(replace(x, size=x.size + -x.size % ALIGNMENT) for x in held)
        return max(peak, top) - bottom

    height = add_routine(description["main"], 0)
    whole.control.sort(key=lambda line: int(line.split()[1]))
    late = description["planned_at_run_time"]
    beside = _alive(between, (), len(whole.kernels))
    alive = [min((x.live_bytes or 0) + beside[n], height) for n, x in enumerate(whole.kernels)]
    return replace(
        whole,
        kernels=[replace(x, live_bytes=alive[n]) for n, x in enumerate(whole.kernels)],
        workspace_bytes=height,
        lower_bound_bytes=max(alive, default=0),
        planned_at_run_time_from=None if late is None else starts[late],
        computed_sizes=description["computed_sizes"],
    )


def _values(item: Mapping[str, Any], values: list[int], first: int) -> list[Placement]:
    """Those between parts, from the item's start. One whose `last` is -1 ends with its routine."""
    if "blocks" not in item:  # a released file has one slot to an item
        return [Placement("between parts", 0, max(values[row] for row in item["slot"]), first, -1)]
    _, offsets = min((_offsets(x, values) for x in item["arrangements"]), key=lambda plan: plan[0])
    return [
        Placement("between parts", offsets[n], values[x["size"]], x["first"], x.get("last", -1))
        for n, x in enumerate(item["blocks"])
    ]


def _part_at(
    description: Mapping[str, Any], shapes: Mapping[str, Sequence[int]], threads: int
) -> Figures:
    values = [max(0, value) for value in evaluate_rows(description["formulas"], shapes, threads)]
    launches = [
        _record(Launch, launch | {x: values[launch[x]] for x in _SIZES if x in launch})
        for launch in description["launches"]
    ]
    plans = (_offsets(slots, values) for slots in description["arrangements"])
    height, offsets = min(plans, key=lambda plan: plan[0])
    buffers = [
        _record(Placement, block | {"size": values[block["size"]], "offset": offsets[number]})
        for number, block in enumerate(description["blocks"])
    ]
    target = description.get("target", "cpu")
    for number in (x.first for x in buffers if target != "cpu" and x.scratch and x.size):
        launches[number] = replace(launches[number], notes=[*launches[number].notes, _SPILLED])
    alive = _alive(buffers, description["overwrites"], len(launches))
    launches = [replace(x, live_bytes=alive[n]) for n, x in enumerate(launches)]
    return Figures(
        shapes={name: list(map(int, shape)) for name, shape in shapes.items()},
        threads=threads,
        workspace_bytes=height,
        lower_bound_bytes=max(alive),
        traffic_bytes=sum(launch.traffic_bytes for launch in launches),
        flops=sum(launch.flops for launch in launches),
        kernels=launches,
        boundaries=[_record(Boundary, boundary) for boundary in description["boundaries"]],
        buffers=buffers,
        target=target,
    )


def _record(kind: Any, entry: Mapping[str, Any]) -> Any:
    """A file of a later release may have more fields."""
    return kind(**{x.name: entry[x.name] for x in fields(kind) if x.name in entry})


def _offsets(slots: Sequence[Mapping[str, Any]], values: list[int]) -> tuple[int, dict[int, int]]:
    """The height of an arrangement, and each block's offset in it."""
    tops: list[int] = []
    offsets: dict[int, int] = {}
    for slot in slots:
        bottom = max((tops[below] for below in slot["below"]), default=0)
        offsets |= dict.fromkeys(slot["members"], bottom)
        tops.append(bottom + values[slot["size"]])
    return max(tops, default=0), offsets


def _alive(buffers: list[Placement], overwrites: Sequence[Sequence[int]], steps: int) -> list[int]:
    changes = [0] * (steps + 1)
    for buffer in buffers:
        changes[buffer.first] += buffer.size
        changes[buffer.last + 1] -= buffer.size
    alive = list(accumulate(changes))
    for new, old in overwrites:
        alive[buffers[new].first] -= min(buffers[new].size, buffers[old].size)
    return alive
