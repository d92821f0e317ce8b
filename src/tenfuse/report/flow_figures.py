"""The figures of a model in several parts. Like `figures_at`, this needs no part of the compiler.

Every part is listed once, whether it runs or not and however often. A computed size is taken at
its declared maximum, or else at 0, as `tf_sizes` takes it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tenfuse.base.dtypes import ALIGNMENT
from tenfuse.report.at_shapes import figures_at
from tenfuse.report.figures import Figures, Placement
from tenfuse.report.formulas import evaluate_rows

_TOO_MANY_BYTES = 1 << 48  # as in host.h


def flow_figures(
    description: Mapping[str, Any], shapes: Mapping[str, Sequence[int]], threads: int
) -> Figures:
    values = evaluate_rows(description["formulas"], shapes, threads)
    parts = [
        figures_at(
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
    lowest = [0]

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
        lowest.append(top + part.lower_bound_bytes)
        return part.workspace_bytes

    def add_routine(items: Sequence[Mapping[str, Any]], bottom: int) -> int:
        """Its height, worked out as its `need` function does."""
        top, peak, slots = bottom, bottom, []
        for item in items:
            if "slot" in item:
                size = max(0, *(values[row] for row in item["slot"]))
                slots.append((top, size := size * (size <= _TOO_MANY_BYTES), len(whole.kernels)))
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
        last = len(whole.kernels) - 1
        whole.buffers.extend(
            Placement("between parts", offset, size, first, last)
            for offset, size, first in slots
            if size and first <= last
        )
        lowest.append(top)
        return max(peak, top) - bottom

    height = add_routine(description["main"], 0)
    whole.control.sort(key=lambda line: int(line.split()[1]))
    late = description["planned_at_run_time"]
    return replace(
        whole,
        workspace_bytes=height,
        lower_bound_bytes=min(max(lowest), height),
        planned_at_run_time_from=None if late is None else starts[late],
        computed_sizes=description["computed_sizes"],
    )
