"""Move a loop into its one kernel, where each element of its state depends only on itself.

    for i: launch { for j: b[j] = f(a[j]) }
    ->   launch { for j: { r = a[j];  for i: r = f(r);  b[j] = r } }

The state then stays in registers. The host still repeats the launch for every so many steps, so
that a call can be interrupted.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tenfuse import expr
from tenfuse.expr import Var, rewrite, substitute, walk
from tenfuse.expr.node import Node
from tenfuse.expr.value import Load, Value, const
from tenfuse.ir import flow as f
from tenfuse.ir import loops as ir
from tenfuse.ir.stages import Map, Stages, input_buffer, output_buffer

_STEPS = 1024


class _Depends(Exception):
    """An element depends on another, or the kernel is more than loops around stores."""


def sink_loops(program: f.Linked, stages: Sequence[Stages]) -> f.Linked:
    parts = list(program.parts)

    def sunk(step: f.Step) -> f.Step:
        if not isinstance(step, f.Repeat) or not (run := _only_run(step)):
            return step
        if not all(isinstance(x.kind, Map) for x in stages[run.part].stages):
            return step
        part = parts[run.part]
        try:
            launch = _with_loop(step, run, part)
        except _Depends:
            return step
        used = {*part.signature.typical, *step.count.variables, step.iteration}
        symbols = tuple(x for x in program.signature.symbols if x.var in used)
        signature = replace(part.signature, symbols=symbols)
        parts[run.part] = replace(part, signature=signature, launches=(launch,))
        return replace(step, count=expr.ceil_divide(step.count, _STEPS))

    main = f.with_segments(program.flow.main, lambda x: replace(x, steps=tuple(map(sunk, x.steps))))
    return f.Linked(replace(program.flow, main=main), tuple(parts))


def _only_run(loop: f.Repeat) -> f.Run | None:
    segment, *others = loop.body
    checked = (size for check in segment.checks for size in (check.test, *check.details))
    if others or loop.conditional or loop.rows or loop.start or len(segment.steps) != 1:
        return None
    if any(loop.iteration in size.variables for size in checked):
        return None
    return segment.steps[0] if isinstance(segment.steps[0], f.Run) else None


def _with_loop(loop: f.Repeat, run: f.Run, part: ir.Loops) -> ir.Launch:
    if len(part.launches) != 1 or part.blocks:
        raise _Depends
    (launch,) = part.launches
    values = {input_buffer(n): value for n, value in enumerate(run.inputs)}
    values |= {output_buffer(n): value for n, value in enumerate(run.outputs)}
    kernel = launch.kernel
    bound = {x.name: values.get(y) for x, y in zip(kernel.parameters, launch.buffers, strict=True)}
    targets = {value: name for name, value in bound.items()}
    following = {x.current: targets.get(x.following) for x in loop.carried}
    successors = {name: following[x] for name, x in bound.items() if x in following}
    if set(run.outputs) != {x.following for x in loop.carried}:
        raise _Depends
    sinker = _Sinker(loop, successors)
    *_, tiles = sinker.body((*kernel.setup, ir.For(kernel.tile, kernel.body)))
    notes = (*kernel.notes, f"takes up to {_STEPS} steps of its loop in registers")
    return replace(launch, kernel=replace(kernel, body=ir.bodies(tiles)[0], notes=notes))


class _Sinker:
    """`successors` has, for each parameter that holds state, the one for its next value."""

    def __init__(self, loop: f.Repeat, successors: Mapping[str, str | None]) -> None:
        self._iteration, self._successors = loop.iteration, successors
        self._first, self._numbers = loop.iteration.index * _STEPS, itertools.count()
        self._steps = expr.minimum(loop.count - self._first, _STEPS)

    def body(self, body: ir.Body) -> ir.Body:
        if any(isinstance(x, ir.Store) for x in body):
            return self._repeated(body)
        return tuple(map(self._statement, body))

    def _statement(self, statement: ir.Statement) -> ir.Statement:
        roots = ir.expressions(statement)
        changes = any(self._iteration in x.variables for x in roots)
        if (
            changes
            or ir.written(statement)
            or not ir.touched(statement).isdisjoint(self._successors)
        ):
            raise _Depends
        if isinstance(statement, ir.If):
            then, otherwise = map(self.body, ir.bodies(statement))
            return replace(statement, then=then, otherwise=otherwise)
        if isinstance(statement, ir.For | ir.Phase):
            return replace(statement, body=self.body(statement.body))
        if not isinstance(statement, ir.Define):
            raise _Depends
        return statement

    def _repeated(self, body: ir.Body) -> ir.Body:
        lets = [x for x in body if isinstance(x, ir.Let)]
        stores = [x for x in body if isinstance(x, ir.Store)]
        is_plain = all(isinstance(x, ir.Let | ir.Store | ir.Prefetch) for x in body)
        is_fixed = not any(x.place.index[0].reads_data or self._moves(x.place) for x in stores)
        if not (is_plain and is_fixed and all(isinstance(x.value, ir.Local) for x in stores)):
            raise _Depends
        step, state = Var(f"step{next(self._numbers)}", self._steps), dict[Load, ir.Local]()
        for store in stores:
            lane = next((x for x in store.place.variables if x.name == "lane"), None)
            state[store.place] = ir.Local(store.place.dtype, f"{step}_{len(state)}", lane)
        initial: dict[Node, ir.Local] = {}
        for node in walk(*(x.value for x in lets)):
            if isinstance(node, Load) and node.buffer in self._successors:
                place = Load(node.dtype, self._successors[node.buffer], node.index, node.guard)  # type: ignore[arg-type]
                if place not in state:
                    raise _Depends
                initial[node] = state[place]

        def in_step(value: Value) -> Value:
            carried = rewrite(value, initial.get)
            return substitute(carried, {self._iteration: self._first + step.index})

        first = {local: place for place, local in initial.items()}
        return (
            *(ir.Let(x, first.get(x) or const(0, x.dtype)) for x in state.values()),  # type: ignore[arg-type]
            ir.For(
                step,
                (
                    *(ir.Let(x.local, in_step(x.value)) for x in lets),
                    *(ir.Assign(state[x.place], x.value) for x in stores),
                ),
            ),
            *(replace(x, value=state[x.place]) for x in stores),
        )

    def _moves(self, place: Load) -> bool:
        return self._iteration in place.variables
