"""The graph's primitives for branches, loops, and sizes that depend on values.

An arm or a body is a graph of its own. Its inputs are what it carries or captures, its checks hold
only where it runs, and its sizes are spelled in the symbols of the whole model. A symbol that a
node defines is known to all the nodes after it, so the order of a graph's nodes matters.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tenfuse.base.dtypes import DType
from tenfuse.base.records import record
from tenfuse.expr import Index, Var, product
from tenfuse.ir import graph as g
from tenfuse.ir.signature import expect

# No size that is read from a tensor is larger.
LARGEST_SIZE = 1 << 48


@record
class Axis:
    """`symbol` is the size of this axis of the tensor at `position`."""

    symbol: Var
    position: int
    axis: int


@record(eq=False)
class ReadSizes(g.Control):
    """Each symbol is one element of the int64 operand, clamped to 0 and `LARGEST_SIZE`."""

    symbols: tuple[Var, ...]

    @property
    def defines(self) -> tuple[Var, ...]:
        return self.symbols

    def verify(self, operands: tuple[g.Node, ...]) -> None:
        (x,) = operands
        fits = x.dtype is DType.INT64 and product(x.shape).value == len(self.symbols)
        expect(fits, "sizes are read from a tensor of another type or length")


@record(eq=False)
class Branch(g.Control):
    """Runs the first arm if the test holds. Without a `test`, the first operand is the condition.

    The other operands are the inputs of the first arm, then those of the second. `open_axes` are
    the axes of the results whose size the arm decides.
    """

    test: Index | None
    arms: tuple[g.Graph, ...]
    open_axes: tuple[Axis, ...]

    @property
    def defines(self) -> tuple[Var, ...]:
        return tuple(x.symbol for x in self.open_axes)

    def operands_of(self, arm: int) -> slice:
        start = (self.test is None) + arm * len(self.arms[0].signature.inputs)
        return slice(start, start + len(self.arms[arm].signature.inputs))

    def verify(self, operands: tuple[g.Node, ...]) -> None:
        for number, arm in enumerate(self.arms):
            _verify_region(arm, operands[self.operands_of(number)])

    def __repr__(self) -> str:
        return f"Branch({self.test}, {self.open_axes}){''.join(map(_nested, self.arms))}"


@record(eq=False)
class Loop(g.Control):
    """Runs `body` `count` times, or if `conditional`, until the first carried value is false.

    The operands match the body's inputs: `carried` values, tensors of which each iteration takes a
    row, and captures. The body gives the next carried values, then a row of each other result.
    `taken` and `given` say for each such tensor whether its rows go from last to first.

    The axes of carried values that change have the symbols `varying` in the body, and those of
    `open_axes` after the loop.
    """

    body: g.Graph
    count: Index
    iteration: Var
    conditional: bool
    carried: int
    taken: tuple[bool, ...]
    given: tuple[bool, ...]
    varying: tuple[Axis, ...]
    open_axes: tuple[Axis, ...]

    @property
    def defines(self) -> tuple[Var, ...]:
        return tuple(x.symbol for x in self.open_axes)

    def verify(self, operands: tuple[g.Node, ...]) -> None:
        _verify_region(self.body, operands)
        expect(len(self.body.results) == self.carried + len(self.given), "a body's results differ")

    def __repr__(self) -> str:
        return f"Loop({self.iteration} < {self.count}, {self.open_axes}){_nested(self.body)}"


def with_carried(body: g.Graph, at: int, following: Mapping[g.Node, g.Node]) -> g.Graph:
    """The body with further scalars after its first `at` carried values.

    `following` has each one's next value by its input. Both are among the nodes already.
    """
    new: dict[g.Node, g.Node] = {}
    for node in body.nodes:
        primitive = node.primitive
        if isinstance(primitive, g.Input) and primitive.position >= at and node not in following:
            primitive = g.Input(primitive.position + len(following))
        new[node] = replace(
            node, primitive=primitive, operands=tuple(new[x] for x in node.operands)
        )
    inputs, outputs = body.signature.inputs, body.signature.outputs
    ports = [replace(outputs[0], dtype=x.dtype, shape=()) for x in following]
    signature = replace(
        body.signature,
        inputs=(*inputs[:at], *ports, *inputs[at:]),
        outputs=(*outputs[:at], *ports, *outputs[at:]),
    )
    results = (*body.results[:at], *following.values(), *body.results[at:])
    return g.Graph(signature, tuple(new.values()), tuple(new[x] for x in results))


def sizes_of(node: g.Node) -> tuple[Index, ...]:
    """Every size that a node of a straight-line graph is spelled with."""
    match node.primitive:
        case g.Sizes(values):
            return node.shape + values
        case g.Slice(start=offset) | g.Pad(before=offset) | g.Overwrite(start=offset):
            return (*node.shape, offset)
    return node.shape


def free_nodes(nodes: tuple[g.Node, ...]) -> set[g.Node]:
    """Those that cost nothing to repeat elsewhere: views, and what folds into a constant.

    A weight thus reaches its product as a constant, and is packed, wherever that product is.
    """
    constant, free = set[g.Node](), set[g.Node]()
    for node in nodes:
        if isinstance(node.primitive, g.Input | g.Control | g.Result | g.Overwrite):
            continue
        if constant.issuperset(node.operands) and not any(x.variables for x in sizes_of(node)):
            constant.add(node)
        if node in constant or isinstance(node.primitive, g.View | g.Sizes | g.Iota):
            free.add(node)
    return free


def _verify_region(graph: g.Graph, operands: tuple[g.Node, ...]) -> None:
    graph.verify()
    types = [port.dtype for port in graph.signature.inputs]
    expect(types == [x.dtype for x in operands], "a region's inputs do not fit its operands")


def _nested(graph: g.Graph) -> str:
    return " {\n" + "".join(f"  {line}\n" for line in str(graph).splitlines()) + "}"
