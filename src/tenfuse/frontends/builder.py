"""Collects a graph, node by node, as tensors with Python's arithmetic operators.

    builder = Builder()
    x = builder.input("x", DType.FLOAT32, ("batch", 8))
    with builder.operator("scale", "Mul"):
        y = x * 2.0
    graph = builder.finish({"y": y})

Operands broadcast as in NumPy. They must have one dtype, which a Python number or a size takes on.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

import numpy as np

from tenfuse import expr
from tenfuse.base.dtypes import Array, DType, Scalar
from tenfuse.base.errors import UnsupportedError
from tenfuse.base.options import Dim
from tenfuse.base.records import record
from tenfuse.expr import ONE, ZERO, Index, Op, Shape, Size, Var, as_index
from tenfuse.expr.operators import COMPARISONS, accepts, convert
from tenfuse.frontends.limits import MAX_ELEMENTS, MAX_RANK
from tenfuse.frontends.sizes import NO_BROADCAST, Sizes, broadcast_shape, covers, either, natural
from tenfuse.frontends.typical_sizes import fit_typical_sizes
from tenfuse.ir import graph as g
from tenfuse.ir.control import free_nodes
from tenfuse.ir.quantized import QuantizedMatrix
from tenfuse.ir.signature import Port, Signature, Symbol

# A number, a named free dim, or None for a free dim that is like no other.
DimSpec = int | str | Dim | None


def _binary(op: Op, *, swap: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        return elementwise(op, other, self) if swap else elementwise(op, self, other)

    return method


@record(eq=False)
class Tensor:
    builder: Builder
    node: g.Node

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def shape(self) -> Shape:
        return tuple(map(self.builder.resolve, self.node.shape))

    @property
    def rank(self) -> int:
        return len(self.node.shape)

    __add__, __radd__ = _binary(Op.ADD), _binary(Op.ADD, swap=True)
    __sub__, __rsub__ = _binary(Op.SUB), _binary(Op.SUB, swap=True)
    __mul__, __rmul__ = _binary(Op.MUL), _binary(Op.MUL, swap=True)
    __truediv__, __rtruediv__ = _binary(Op.DIV), _binary(Op.DIV, swap=True)
    __lt__, __gt__ = _binary(Op.LT), _binary(Op.LT, swap=True)
    __le__, __ge__ = _binary(Op.LE), _binary(Op.LE, swap=True)
    __and__, __or__, __xor__ = _binary(Op.AND), _binary(Op.OR), _binary(Op.XOR)

    def __neg__(self) -> Tensor:
        return elementwise(Op.NEG, self)

    def __invert__(self) -> Tensor:
        return elementwise(Op.NOT, self)

    def __bool__(self) -> bool:
        raise TypeError("a Tensor has no value until the model runs")


Operand = Tensor | Index | Scalar


@record
class Region:
    """An arm or a body. Its last inputs are `captures`, and `symbols` are known only inside."""

    graph: g.Graph
    captures: tuple[Tensor, ...]
    symbols: frozenset[Var]


class Builder(Sizes):
    def __init__(
        self, *, general: bool = False, specialize: bool = False, state: Collection[str] = ()
    ) -> None:
        """`state` names the inputs that a stream will keep."""
        super().__init__(general)
        self._state, self.has_state = state, bool(state)
        # Whether a branch that fixed inputs would decide asks for them, and whether one was met.
        self.specialize, self.could_specialize = specialize, False
        # The symbols for the elements of each tensor that sizes were read from.
        self.read: dict[g.Node, tuple[Var, ...]] = {}
        # What `frontends.known` has worked out.
        self.known: dict[g.Node, Array | None] = {}
        # For a 16-bit tensor that products may read as it was before its rounding, that value.
        self.unrounded: dict[g.Node, Tensor] = {}
        # The quantized matrices so far, by where their parts lie in memory.
        self.quantized: dict[object, QuantizedMatrix] = {}
        # The `precision` that the program permits for the products that are built next.
        self.allows: str | None = None
        # Counts the operators that draw random numbers, so that no two draw alike.
        self.streams = 0
        # Of the loops around what is being built, outermost first.
        self.iterations: tuple[Size, ...] = ()
        self._nodes: dict[object, g.Node] = {}
        self.inputs: list[Port] = []

    @contextmanager
    def iteration(self, number: Size) -> Iterator[None]:
        """What is made inside is this iteration of a loop."""
        outer, self.iterations = self.iterations, (*self.iterations, number)
        try:
            yield
        finally:
            self.iterations = outer

    def add(
        self,
        primitive: g.Primitive,
        operands: Sequence[Tensor],
        dtype: DType,
        shape: Sequence[Size],
    ) -> Tensor:
        """A node, or the same one made earlier. The caller has checked that it is well typed."""
        parts = primitive, tuple(x.node for x in operands), dtype, tuple(map(as_index, shape))
        if parts not in self._nodes:
            self._check_limits(parts[-1])
            self._nodes[parts] = g.Node(*parts, self._source)
        return Tensor(self, self._nodes[parts])

    def input(self, name: str, dtype: DType, dims: Sequence[DimSpec]) -> Tensor:
        batched = len(dims) > 2 or (len(dims) == 2 and not isinstance(dims[1], int))
        shape = tuple(
            as_index(dim)
            if isinstance(dim, int)
            else self._free_dim(dim, f"axis {axis} of the input {name!r}", batched and axis == 0)
            for axis, dim in enumerate(dims)
        )
        self.inputs.append(Port(name, dtype, shape))
        variables = (var for dim in shape for var in dim.variables)
        (self._state_dims if name in self._state else self._fed_dims).update(variables)
        return self.add(g.Input(len(self.inputs) - 1), (), dtype, shape)

    def key(self) -> Tensor:
        """A uint64 that each call has afresh. If it is read, it is an input after all others."""
        parts = g.Input(len(self.inputs)), (), DType.UINT64, ()
        return Tensor(self, self._nodes.setdefault(parts, g.Node(*parts, None)))

    def constant(self, value: Array | Scalar, dtype: DType | None = None) -> Tensor:
        array = np.asarray(value) if dtype is None else convert(np.asarray(value), dtype)
        dtype = DType.of(array.dtype)
        if array.size != 1:
            return self.add(g.Constant(array), (), dtype, array.shape)
        key = dtype, array.shape, array.tobytes()
        if key not in self._nodes:
            shape = (ONE,) * array.ndim
            self._nodes[key] = g.Node(g.Constant(array), (), dtype, shape, self._source)
        return Tensor(self, self._nodes[key])

    def sizes(self, values: Size | Sequence[Size] | Array) -> Tensor:
        """An int64 tensor of these sizes: a scalar, a vector, or an array of any rank."""
        array = np.array(values, dtype=object)
        flat = tuple(self.resolve(value) for value in array.flat)
        if all(value.value is not None for value in flat):
            numbers = np.array([value.value for value in flat], np.int64)
            return self.constant(numbers.reshape(array.shape))
        return self.add(g.Sizes(flat), (), DType.INT64, array.shape)

    def iota(self, length: Size) -> Tensor:
        return self.add(g.Iota(), (), DType.INT64, (length,))

    def region(
        self,
        parameters: Sequence[tuple[DType, expr.Shape]],
        build: Callable[..., Sequence[Tensor]],
    ) -> Region:
        """The graph of what `build` makes of such tensors. What is learned there stays there."""
        outer = self._nodes, self._checks, self._equal, self.known, self.covered, self.read
        first_symbol, self._nodes, self._checks = len(self._symbols), dict(self._nodes), {}
        self._equal, self.known, self.read = dict(self._equal), dict(self.known), dict(self.read)
        self.covered = {size: set(others) for size, others in self.covered.items()}
        try:
            own = [g.Node(g.Result(n), (), *kind, None) for n, kind in enumerate(parameters)]
            self._nodes.update((node, node) for node in own)
            results = [x.node for x in build(*(Tensor(self, node) for node in own))]
            outer[0].update(x for x in self._nodes.items() if isinstance(x[1].primitive, g.Input))
            graph, captures = self._close(own, results, set(outer[0].values()))
        finally:
            # A weight is read once, by whoever asks first.
            outer[0].update(
                x for x in self._nodes.items() if isinstance(x[1].primitive, g.Constant)
            )
            self._nodes, self._checks, self._equal, self.known, self.covered, self.read = outer
            self._resolutions.clear()
        symbols = frozenset(symbol.var for symbol in self._symbols[first_symbol:])
        return Region(graph, tuple(Tensor(self, node) for node in captures), symbols)

    def _close(
        self, parameters: list[g.Node], results: list[g.Node], outer: set[g.Node]
    ) -> tuple[g.Graph, list[g.Node]]:
        nodes = tuple(self._nodes.values())
        given = outer - free_nodes(nodes)
        live = {*results, *(x for x in nodes if x not in outer and _defines(x))}
        for node in reversed(nodes):
            if node in live and node not in given:
                live.update(node.operands)
        captures = [node for node in nodes if node in live and node in given]
        inputs = [*parameters, *captures]
        new = {x: g.Node(g.Input(n), (), x.dtype, x.shape, None) for n, x in enumerate(inputs)}
        for node in nodes:
            if node in live and node not in new:
                new[node] = replace(node, operands=tuple(new[x] for x in node.operands))
        ports = (tuple(Port("", x.dtype, x.shape) for x in side) for side in (inputs, results))
        signature = Signature(next(ports), next(ports), (), tuple(self._checks.values()), ())
        graph = g.Graph(signature, tuple(new.values()), tuple(new[x] for x in results))
        return self._resolved(graph), captures

    def finish(self, outputs: Mapping[str, Tensor]) -> g.Graph:
        results = tuple(x.node for x in outputs.values())
        nodes, results = self._resolved_nodes(
            g.needed(tuple(self._nodes.values()), results), results
        )
        draws = any(node.primitive == g.Input(len(self.inputs)) for node in nodes)
        signature = Signature(
            (*self.inputs, *[Port("the call's key", DType.UINT64, ())] * draws),
            tuple(Port(name, x.dtype, x.shape) for name, x in outputs.items()),
            self._typical_symbols(),
            tuple(self._checks.values()),
            tuple(self._sources),
            draws,
        )
        return g.Graph(signature, nodes, results)

    def _typical_symbols(self) -> tuple[Symbol, ...]:
        """A guess for a dim that has turned out to be a number or a formula gives way to that."""
        symbols = fit_typical_sizes(self._symbols, self._guessed, tuple(self._checks.values()))
        typical = {x.var: x.typical for x in symbols}
        found = {var: self.resolve(var.index).evaluate(typical) for var in self._guessed}
        return tuple(replace(x, typical=max(found.get(x.var, x.typical), 0)) for x in symbols)

    def _resolved_nodes(
        self, nodes: Sequence[g.Node], results: Sequence[g.Node]
    ) -> tuple[tuple[g.Node, ...], tuple[g.Node, ...]]:
        final: dict[g.Node, g.Node] = {}
        for node in nodes:
            primitive = node.primitive
            parts = {f.name: self._resolved(getattr(primitive, f.name)) for f in fields(primitive)}
            final[node] = replace(
                node,
                primitive=replace(primitive, **parts),
                operands=tuple(final[operand] for operand in node.operands),
                shape=self._resolved(node.shape),
            )
        return tuple(final.values()), tuple(final[node] for node in results)

    def _check_limits(self, shape: expr.Shape) -> None:
        if len(shape) > MAX_RANK:
            raise UnsupportedError(self.blame(f"a tensor has more than {MAX_RANK} axes"))
        if math.prod(dim.value or 1 for dim in shape) > MAX_ELEMENTS:
            raise UnsupportedError(self.blame(f"a tensor of shape {list(shape)} is too large"))

    def _resolved(self, part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple(map(self._resolved, part))
        if isinstance(part, Port):
            return replace(part, shape=self._resolved(part.shape))
        if isinstance(part, g.Graph):
            inputs, outputs = self._resolved((part.signature.inputs, part.signature.outputs))
            signature = replace(part.signature, inputs=inputs, outputs=outputs)
            return g.Graph(signature, *self._resolved_nodes(part.nodes, part.results))
        return self.resolve(part) if isinstance(part, Index) else part


def _defines(node: g.Node) -> bool:
    return isinstance(node.primitive, g.Control) and bool(node.primitive.defines)


def elementwise(op: Op, *operands: Operand) -> Tensor:
    builder = next(x.builder for x in operands if isinstance(x, Tensor))
    conditions = int(op is Op.SELECT)
    dtype = common_dtype([x for x in operands[conditions:] if isinstance(x, Tensor)])
    tensors = []
    for position, x in enumerate(operands):
        wanted = DType.BOOL if position < conditions else dtype
        if isinstance(x, Index):
            x = cast(builder.sizes(x), wanted)
        tensors.append(x if isinstance(x, Tensor) else builder.constant(x, wanted))
    if not accepts(op, dtype) or (conditions and tensors[0].dtype is not DType.BOOL):
        raise builder.error(f"{op.value} is not defined for {tensors[0].dtype.numpy}")
    shape = broadcast_shape(builder, *(x.shape for x in tensors))
    tensors = [broadcast_to(x, shape) for x in tensors]
    result = DType.BOOL if op in COMPARISONS else dtype
    return builder.add(g.Elementwise(op), tensors, result, shape)


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else x.builder.add(g.Cast(), [x], dtype, x.shape)


def common_dtype(tensors: Sequence[Tensor]) -> DType:
    dtypes = dict.fromkeys(x.dtype for x in tensors)
    if len(dtypes) > 1:
        names = " and ".join(str(dtype.numpy) for dtype in dtypes)
        raise tensors[0].builder.error(f"the operands must have one type, but are {names}")
    return tensors[0].dtype


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    dims = tuple(natural(x.builder, dim) for dim in shape)
    have, want = expr.product(x.shape), expr.product(dims)
    x.builder.require(expr.equal(have, want), "cannot reshape {} elements into {}", have, want)
    return x if dims == x.shape else x.builder.add(g.Reshape(), [x], x.dtype, dims)


def broadcast_to(x: Tensor, shape: Sequence[Size]) -> Tensor:
    builder = x.builder
    if x.rank > len(shape):
        raise builder.error(f"cannot broadcast a tensor of rank {x.rank} to rank {len(shape)}")
    x = reshape(x, (ONE,) * (len(shape) - x.rank) + x.shape)
    for axis, size in enumerate(shape):
        have, want = x.shape[axis], natural(builder, size)
        if covers(builder, want, have):
            continue
        if builder.general or expr.equal(have, want) is ZERO:
            builder.require(either(have, want, ONE), NO_BROADCAST, have, want)
        else:
            x = conform(x, axis, want, NO_BROADCAST, assumption=True)
    dims = tuple(map(builder.resolve, shape))
    return x if dims == x.shape else builder.add(g.Broadcast(), [x], x.dtype, dims)


def conform(x: Tensor, axis: int, size: Size, message: str, *, assumption: bool = False) -> Tensor:
    """`x`, checked to have this size along `axis`, and with its shape spelled so."""
    x.builder.same(size, x.shape[axis], message, assumption=assumption)
    size = x.builder.resolve(size)
    if x.shape[axis] is size:
        return x
    return x.builder.add(g.Slice(axis, ZERO, 1), [x], x.dtype, with_dim(x.shape, axis, size))


def with_dim(shape: Shape, axis: int, dim: Size) -> Shape:
    return (*shape[:axis], as_index(dim), *shape[axis + 1 :])
