"""Cut up a map that reads more tensors than one kernel can take as arguments.

    y = a if i < 1 else (b if i < 2 else c)   ->   p = b if i < 2 else c;  y = a if i < 1 else p

Only a concatenation of many tensors is that wide.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tenfuse.expr import rewrite, walk
from tenfuse.expr.value import Apply, load
from tenfuse.ir.stages import Map, Stage, Stages, indices


def narrow_stages(program: Stages, most_reads: int) -> Stages:
    stages = (part for stage in program.stages for part in _parts(stage, most_reads))
    return replace(program, stages=tuple(stages))


def _parts(stage: Stage, most_reads: int) -> Iterator[Stage]:
    number = 0
    while isinstance(stage.kind, Map) and len(stage.reads) > most_reads:
        operations = (node for node in walk(stage.body) if isinstance(node, Apply))
        part = next(x for x in operations if len({y.buffer for y in x.loads}) > most_reads // 2)
        yield replace(stage, name=(name := f"{stage.name}n{number}"), body=part)
        read = {part: load(part.dtype, name, indices(stage.axes))}
        stage, number = replace(stage, body=rewrite(stage.body, read.get)), number + 1
    yield stage
