"""Find the axes along which threads can divide a scatter, and keep the order of its updates.

    y[i, j] = 0;  y[at[e], c] += u[e, c]   ->   for each j:  y[i, j] = 0;  y[at[e], j] += u[e, j]

Updates that differ along such an axis never meet, so a tile fills its own part and then updates it.
"""

from __future__ import annotations

from dataclasses import replace

from tenfuse.expr import Var, substitute
from tenfuse.ir.stages import Scatter, Stage
from tenfuse.kernel.region import Region


def divide_scatter(region: Region, stage: Stage) -> Region:
    """`region` is that of the stage alone. The kind's `axes` then give the order of the loops."""
    if not isinstance(scatter := stage.kind, Scatter):
        return region
    *fills, updates = region.tasks
    loops = dict(zip(scatter.axes, updates.inner, strict=True))
    same: dict[Var, Var] = {}
    for number, (length, index) in enumerate(zip(stage.shape, scatter.place.index, strict=True)):
        if index.variable in loops and index.variable.extent is length:
            loop = loops[index.variable]
            same.setdefault(loop, fills[0].axes[number] if fills else loop)
    indices = {old: new.index for old, new in same.items()}
    assert updates.place
    shared = tuple(same.values())
    updates = replace(
        updates,
        axes=shared,
        inner=tuple(axis for axis in updates.inner if axis not in same),
        kind=replace(scatter, axes=tuple(same.get(axis, axis) for axis in updates.inner)),
        body=substitute(updates.body, indices),
        place=substitute(updates.place, indices),
    )
    return replace(region, tasks=(*fills, updates), shared=shared, whole=region.whole - {*shared})
