"""Cut a graph at its branches, loops and run-time sizes, into parts that are straight lines.

    a = f(x); b = If(c, ...); y = g(a, b)   ->   run [f];  choose;  run [g]

Each part then goes through the passes like any model. Views and constants are repeated in the parts
that read them. A result is written straight to where it is wanted, if that has room by then.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import ZERO, Index, Shape
from tenfuse.ir import control, flow
from tenfuse.ir import graph as g
from tenfuse.ir.memory import Block
from tenfuse.ir.signature import Check, Port, Signature
from tenfuse.lower.updates_in_place import versions_of, views_of

_TOO_LARGE = "a size that the model computes calls for more bytes than any machine has"


def split_graph(graph: g.Graph) -> flow.Flow:
    """A part's ports have the shapes of its nodes, so state always makes a part of its own."""
    if not graph.signature.state and not any(
        isinstance(x.primitive, g.Control) for x in graph.nodes
    ):
        return flow.straight(graph.signature, graph)
    signature, program = graph.signature, _Program(graph.signature)
    inputs = [next(program.values) for _ in signature.inputs]
    outputs = {n: next(program.values) for n in range(len(signature.outputs))}
    late = [n for n, x in enumerate(signature.outputs) if program.is_computed(*x.shape)]
    early = tuple(x for x in signature.checks if not program.is_computed(x.test, *x.details))
    rest = replace(signature, checks=tuple(x for x in signature.checks if x not in early))
    placed = {value for n, value in outputs.items() if n not in late}
    main = _Splitter(program, replace(graph, signature=rest), inputs, outputs, placed).routine
    order: list[int] = []
    main = _in_order(main, order)
    parts, count = tuple(program.parts[number] for number in order), next(program.values)
    return flow.Flow(replace(signature, checks=early), parts, main, count, tuple(late))


class _Program:
    def __init__(self, signature: Signature) -> None:
        self.signature, self.values = signature, itertools.count()
        self.parts: list[g.Graph] = []
        self._computed = {symbol.var for symbol in signature.symbols if symbol.computed}

    def is_computed(self, *sizes: Index) -> bool:
        return any(not self._computed.isdisjoint(size.variables) for size in sizes)

    def add_part(
        self, nodes: Sequence[g.Node], results: Sequence[g.Node], *in_place: tuple[int, int]
    ) -> int:
        """A last input, empty and never read, has the symbols for dims: a part is a whole model."""
        used = {var for node in nodes for size in control.sizes_of(node) for var in size.variables}
        symbols = tuple(x for x in self.signature.symbols if x.var in used)
        inputs = [node for node in nodes if isinstance(node.primitive, g.Input)]
        sizes = Port("sizes", DType.BOOL, (ZERO, *(symbol.var.index for symbol in symbols)))
        signature = Signature(
            (*(Port(f"in{n}", x.dtype, x.shape) for n, x in enumerate(inputs)), sizes),
            tuple(Port(f"out{n}", x.dtype, x.shape) for n, x in enumerate(results)),
            symbols,
            (),
            self.signature.sources,
            in_place=in_place,
        )
        self.parts.append(g.Graph(signature, tuple(nodes), tuple(results)))
        return len(self.parts) - 1

    def copy(self, ports: Sequence[Port], origins: list[int], targets: list[int]) -> flow.Run:
        nodes = [g.Node(g.Input(n), (), x.dtype, x.shape, None) for n, x in enumerate(ports)]
        return flow.Run(self.add_part(nodes, nodes), tuple(origins), tuple(targets))


class _Splitter:
    """Makes the `routine` that writes a graph's results to `targets`, given by position.

    It finds room for the targets that are not `placed`. Phase k is the nodes before cut k.
    `versions` are the nodes that take turns in one value. A scatter there has a phase to itself.
    """

    def __init__(
        self,
        program: _Program,
        graph: g.Graph,
        inputs: Sequence[int],
        targets: Mapping[int, int],
        placed: set[int],
        versions: Mapping[g.Node, int] | None = None,
    ) -> None:
        self.program, self.inputs = program, inputs
        self.nodes = g.needed(graph.nodes, tuple(graph.results[n] for n in targets))
        self.values: dict[g.Node, int] = dict(versions or {})
        self.free = control.free_nodes(self.nodes) - views_of(self.values, self.nodes)
        self.cuts: list[g.Node | None] = []
        self.phase: dict[g.Node, int] = {}
        updates = [x for x in self.values if isinstance(x.primitive, g.Scatter)]
        for node in self.nodes:
            self.cuts += (
                [node] if isinstance(node.primitive, g.Control) else [None] * (node in updates)
            )
            self.phase[node] = len(self.cuts)
            self.cuts += [None] * (node in updates)
        self.order = {node: position for position, node in enumerate(self.nodes)}
        self.exports: list[dict[int, g.Node]] = [{} for _ in range(len(self.cuts) + 1)]
        for node in updates:
            self.exports[self.phase[node]][self.values[node]] = node
        self.updates = frozenset(updates)
        self.sizes: dict[int, Index] = {}
        for position, value in targets.items():
            if (versions or {}).get(graph.results[position]) != value:
                self._deliver(graph.results[position], value)
        cuts = [self._cut(node, phase) if node else None for phase, node in enumerate(self.cuts)]
        # Last first, since a part asks earlier ones for what it reads.
        runs = [self._run(phase) for phase in reversed(range(len(self.exports)))][::-1]
        steps: list[tuple[flow.Step, Sequence[int]]] = []
        for run, cut in zip(runs, [*cuts, None], strict=True):
            steps += [(run, run.inputs + run.outputs)] if run else []
            steps += [cut] if cut else []
        own = {value: size for value, size in self.sizes.items() if value not in placed}
        checks = (*graph.signature.checks, *self._limits())
        self.routine = _in_segments(steps, own, set(targets.values()), checks)

    def _limits(self) -> list[Check]:
        """Even a tensor that is never stored must have indices that fit 64 bits."""
        counts = dict.fromkeys(expr.product(node.shape) for node in self.nodes)
        late = (count for count in counts if self.program.is_computed(count))
        return [Check(expr.less(x, control.LARGEST_SIZE), _TOO_LARGE, (), False) for x in late]

    def _deliver(self, node: g.Node, value: int) -> None:
        node = _unreshaped(node)
        cut = node.operands[0].primitive if isinstance(node.primitive, g.Result) else None
        if isinstance(cut, g.Control) and not cut.defines and node not in self.values:
            self.values[node], self.sizes[value] = value, _bytes(node.dtype, node.shape)
        else:
            self._export(node, self.phase[node] + (node in self.updates), value)

    def _export(self, node: g.Node, phase: int, value: int | None = None) -> int:
        value = next(self.program.values) if value is None else value
        self.exports[phase][value], self.sizes[value] = node, _bytes(node.dtype, node.shape)
        if node not in self.free and not isinstance(node.primitive, g.Input | g.Result):
            self.values.setdefault(node, value)
        return value

    def _value(self, node: g.Node, phase: int) -> int:
        """One that holds the node by the end of `phase`."""
        node = _unreshaped(node)
        if isinstance(node.primitive, g.Input):
            return self.inputs[node.primitive.position]
        if node in self.values:
            return self.values[node]
        return self._export(node, phase if node in self.free else self.phase[node])

    def _private(self, node: g.Node, phase: int, value: int | None = None) -> int:
        """A copy that no other step reads: for a loop to update, or for the host to read, which
        cannot reach a caller's memory on every device."""
        value = next(self.program.values) if value is None else value
        self.exports[phase][value], self.sizes[value] = node, _bytes(node.dtype, node.shape)
        return value

    def _run(self, phase: int) -> flow.Run | None:
        exports = self.exports[phase]
        if not exports:
            return None

        def is_given(node: g.Node) -> bool:
            earlier = self.phase[node] < phase and node not in self.free
            return earlier or isinstance(node.primitive, g.Input | g.Result)

        found, stack = set(exports.values()), list(exports.values())
        while stack:
            if not is_given(node := stack.pop()):
                stack += set(node.operands) - found
                found.update(node.operands)
        new: dict[g.Node, g.Node] = {}
        inputs: list[int] = []
        for node in sorted(found, key=self.order.__getitem__):
            if is_given(node):
                new[node] = g.Node(g.Input(len(inputs)), (), node.dtype, node.shape, None)
                inputs.append(self._value(node, phase))
            else:
                new[node] = replace(node, operands=tuple(new[x] for x in node.operands))
        same = ((inputs.index(x), n) for n, x in enumerate(exports) if x in inputs)
        part = self.program.add_part(list(new.values()), [new[x] for x in exports.values()], *same)
        return flow.Run(part, tuple(inputs), tuple(exports))

    def _cut(self, node: g.Node, phase: int) -> tuple[flow.Step, Sequence[int]]:
        """The step, and the values of this routine that it touches."""
        primitive = node.primitive
        if isinstance(primitive, control.ReadSizes):
            value = self._private(node.operands[0], phase)
            return flow.Read(value, primitive.symbols), [value]
        assert isinstance(primitive, control.Branch | control.Loop)
        reads = (
            primitive.conditional if isinstance(primitive, control.Loop) else primitive.test is None
        )
        results = {}
        for result in self.nodes:
            if isinstance(result.primitive, g.Result) and result.operands[0] is node:
                if result not in self.values:
                    self.values[result] = next(self.program.values)
                results[result.primitive.position] = self.values[result]
                self.sizes[self.values[result]] = _bytes(result.dtype, result.shape)
        versions: dict[int, list[g.Node]] = {}
        if isinstance(primitive, control.Loop):
            kept = _carried_in_use(primitive, set(results))
            versions = {n: found for n in kept if (found := versions_of(primitive, n))}
        operands = []
        for n, x in enumerate(node.operands):
            if n not in versions:
                operands.append((self._private if reads and not n else self._value)(x, phase))
            elif n in results and self.values.get(x) == results[n]:  # The loop around updates it.
                operands.append(results[n])
            else:
                operands.append(self._private(x, phase, results.get(n)))
        if isinstance(primitive, control.Loop):
            loop = self._repeat(node, primitive, operands, results, versions)
            spares = [value for x in loop.carried for value in (x.result, x.spare)]
            return loop, [*operands, *results.values(), *spares]
        return self._choose(node, primitive, operands, results), [*operands, *results.values()]

    def _choose(
        self, node: g.Node, branch: control.Branch, operands: list[int], results: dict[int, int]
    ) -> flow.Choose:
        placed = set() if branch.defines else set(results.values())
        for value in set(results.values()) - placed:
            del self.sizes[value]
        arms = tuple(
            _Splitter(self.program, arm, operands[branch.operands_of(n)], results, placed).routine
            for n, arm in enumerate(branch.arms)
        )
        assignments = tuple(_measured(branch.open_axes, arm.results) for arm in branch.arms)
        condition = operands[0] if branch.test is None else branch.test
        return flow.Choose(condition, arms, assignments, node.source)

    def _repeat(
        self,
        node: g.Node,
        loop: control.Loop,
        operands: list[int],
        results: dict[int, int],
        versions: Mapping[int, Sequence[g.Node]],
    ) -> flow.Repeat:
        body, fresh = loop.body, self.program.values
        ports, inputs, targets = (
            body.signature.inputs,
            list(operands),
            {n: operands[n] for n in versions},
        )
        kept = [n for n in _carried_in_use(loop, set(results)) if n not in versions]
        carried, rows = [], []
        for n in kept:
            inputs[n], targets[n] = next(fresh), next(fresh)
            homes = results[n] if n in results else next(fresh), next(fresh)
            size = _bytes(ports[n].dtype, ports[n].shape)
            carried.append(flow.Carried(operands[n], inputs[n], targets[n], *homes, size))
            if loop.varying:
                self.sizes.pop(homes[0], None)
            else:
                self.sizes |= dict.fromkeys(homes, _bytes(ports[n].dtype, node.operands[n].shape))
        for n, reverse in enumerate(loop.taken, loop.carried):
            inputs[n], size = next(fresh), _bytes(ports[n].dtype, node.operands[n].shape[1:])
            rows.append(flow.Row(operands[n], inputs[n], size, reverse))
        for n, reverse in enumerate(loop.given, loop.carried):
            if n in results:
                targets[n], size = next(fresh), _bytes(body.results[n].dtype, body.results[n].shape)
                rows.append(flow.Row(results[n], targets[n], size, reverse))
        placed = {x for n, x in targets.items() if n >= loop.carried or not loop.varying}
        values = {x: operands[n] for n, nodes in versions.items() for x in nodes}
        routine = _Splitter(self.program, body, inputs, targets, placed, values).routine
        # Spelled as outside the body, whose checks do not hold after its last iteration.
        symbols = {(x.position, x.axis): x.symbol.index for x in loop.varying}
        outside = [
            Port(
                "", x.dtype, tuple(symbols.get((n, axis), dim) for axis, dim in enumerate(x.shape))
            )
            for n, x in ((n, node.operands[n]) for n in kept)
        ]
        carried = [
            replace(x, size=_bytes(port.dtype, port.shape))
            for x, port in zip(carried, outside, strict=True)
        ]
        moves = [
            (x.following, x.current) if loop.varying else (x.current, x.result) for x in carried
        ]
        copy = self.program.copy(outside, *map(list, zip(*moves, strict=True))) if moves else None
        ends = zip(loop.open_axes, loop.varying, strict=True)
        return flow.Repeat(
            routine,
            loop.count,
            loop.iteration,
            loop.conditional,
            tuple(carried),
            tuple(rows),
            copy,
            _measured(loop.varying, node.operands),
            _measured(loop.varying, body.results),
            tuple((outer.symbol, inner.symbol.index) for outer, inner in ends),
            node.source,
        )


def _in_order(routine: flow.Routine, order: list[int]) -> flow.Routine:
    """Numbers the parts as they come, which is how reports and timings list their launches."""

    def run(step: flow.Run) -> flow.Run:
        order.append(step.part)
        return replace(step, part=len(order) - 1)

    def numbered(step: flow.Step) -> flow.Step:
        if isinstance(step, flow.Choose):
            return replace(step, arms=tuple(_in_order(arm, order) for arm in step.arms))
        if isinstance(step, flow.Repeat):
            body = _in_order(step.body, order)
            return replace(step, body=body, copy=step.copy and run(step.copy))
        return run(step) if isinstance(step, flow.Run) else step

    return tuple(replace(x, steps=tuple(map(numbered, x.steps))) for x in routine)


def _carried_in_use(loop: control.Loop, wanted: set[int]) -> list[int]:
    wanted = wanted | ({0} if loop.conditional else set())
    while True:
        nodes = g.needed(loop.body.nodes, tuple(loop.body.results[n] for n in wanted))
        inputs = (x.primitive.position for x in nodes if isinstance(x.primitive, g.Input))
        if not (more := {n for n in inputs if n < loop.carried} - wanted):
            return sorted(n for n in wanted if n < loop.carried)
        wanted |= more


def _in_segments(
    steps: Sequence[tuple[flow.Step, Sequence[int]]],
    sizes: Mapping[int, Index],
    results: set[int],
    checks: Sequence[Check],
) -> flow.Routine:
    """Each check comes as early as its symbols allow. A value gets room where it is first used."""
    groups: list[list[int]] = [[]]
    for time, (step, _) in enumerate(steps):
        groups[-1].append(time)
        groups += [[]] if flow.defined(step) else []
    since = {x: n + 1 for n, xs in enumerate(groups[:-1]) for x in flow.defined(steps[xs[-1]][0])}
    last = {value: time for time, (_, values) in enumerate(steps) for value in values}
    last |= dict.fromkeys(results, len(steps))
    waiting, routine = dict(sizes), []

    def segment_of(check: Check) -> int:
        variables = (var for size in (check.test, *check.details) for var in size.variables)
        return max((since.get(var, 0) for var in variables), default=0)

    for number, times in enumerate(groups):
        own = [x for time in times for x in steps[time][1] if waiting.pop(x, None) is not None]
        uses = [[x for x in steps[time][1] if x in own] for time in times]
        uses.append([x for x in own if last[x] > times[-1]])
        routine.append(
            flow.Segment(
                tuple(x for x in checks if segment_of(x) == number and x.test.value != 1),
                tuple(steps[time][0] for time in times),
                tuple(Block(str(x), sizes[x]) for x in own),
                tuple(frozenset(map(str, values)) for values in uses),
            )
        )
    return tuple(routine)


def _measured(axes: Sequence[control.Axis], nodes: Sequence[g.Node]) -> flow.Assignments:
    return tuple((x.symbol, nodes[x.position].shape[x.axis]) for x in axes)


def _unreshaped(node: g.Node) -> g.Node:
    while isinstance(node.primitive, g.Reshape):
        node = node.operands[0]
    return node


def _bytes(dtype: DType, shape: Shape) -> Index:
    return expr.product(shape) * dtype.bytes
