"""Let a stage that reads few elements of a map compute just those.

    p[i, j] = x[i, j] - m[i];  y[i] = p[i, label[i]]   ->   y[i] = x[i, label[i]] - m[i]

A scatter likewise computes its updates, if nothing else reads them. The map stays if
it has other readers. Operators round the same wherever they are computed.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tenfuse.expr import ONE, Index, product, rewrite, substitute, walk
from tenfuse.expr.value import InRange, Load, Value, const, guarded, only_if
from tenfuse.ir.stages import Map, Scatter, Stage, Stages

_FEWER, _NEARLY_AS_MANY = 4, 1.2
_LARGEST_BODY = 200


def recompute_samples(program: Stages) -> Stages:
    stages: dict[str, Stage] = {}
    for stage in program.stages:
        find = _sampled if stage.fusible else _scattered
        while not stage.factors and (found := find(stage, stages, program)):
            load, producer = found
            stage = stage.transform(partial(rewrite, rule={load: _recomputed(load, producer)}.get))
            sources = {producer.source} if producer.source is not None else set()
            stage = replace(stage, views=stage.views | producer.views | sources)
        stages[stage.name] = stage
    return replace(program, stages=tuple(stages.values())).pruned()


def _sampled(stage: Stage, stages: dict[str, Stage], program: Stages) -> tuple[Load, Stage] | None:
    for load in stage.loads:
        producer = stages.get(load.buffer)
        if producer is None or not isinstance(producer.kind, Map):
            continue
        # A range check lives on in the guards of the map's own loads, so it must have one.
        own, theirs = program.iterations(stage), program.iterations(producer)
        # A reduction in ragged parts reads each element once, but could share no axis with it.
        ragged = load.guard is not ONE and stage.inner_axes and own < theirs * _NEARLY_AS_MANY
        if (
            (0 < own * _FEWER <= theirs or (ragged and len(program.readers[producer.name]) == 1))
            and any(x.guard.value == 1 for x in producer.loads)
            and not any(isinstance(x, InRange) for x in walk(producer.body))
            and sum(1 for _ in walk(stage.body)) < _LARGEST_BODY
        ):
            return load, producer
    return None


def _scattered(
    stage: Stage, stages: dict[str, Stage], program: Stages
) -> tuple[Load, Stage] | None:
    """A map of which a scatter reads each element once, so that no range check is lost."""
    # One that writes in place would see its own updates.
    if not isinstance(stage.kind, Scatter) or program.signature.in_place:
        return None
    for value, axes in (stage.body, stage.axes), (stage.kind.update, stage.kind.axes):
        for load in value.loads if sum(1 for _ in walk(value)) < _LARGEST_BODY else ():
            producer, read = stages.get(load.buffer), [index.variable for index in load.index]
            if (
                producer
                and isinstance(producer.kind, Map)
                and len(program.readers[producer.name]) == 1
                and load.guard is ONE
                and producer.shape == tuple(axis and axis.extent for axis in read)
                and sorted(read, key=str) == sorted(axes, key=str)
            ):
                return load, producer
    return None


def _recomputed(load: Load, producer: Stage) -> Value:
    value = substitute(producer.body, dict(zip(producer.axes, load.index, strict=True)))
    tests: list[Index] = [a.index for a in load.guard.atoms if not isinstance(a, InRange)]
    return only_if(product(tests), guarded(value, load.guard), const(0, value.dtype))
