"""Turn each primitive that computes into a stage, and each view into indices of its readers.

    y = exp(transpose(x))   ->   t0[i0, i1] = exp(in0[8*i1 + i0])

Also gone afterwards are scalars of sizes, arithmetic on iota, and casts that widen a constant or
the integer operand of a contraction. Each output is a copy, which `place_results` may remove.
"""

from __future__ import annotations

from typing import assert_never

import numpy as np

from tenfuse import expr
from tenfuse.base.dtypes import Array, DType
from tenfuse.base.records import record
from tenfuse.expr import ONE, ZERO, Index, Op, Shape, Var
from tenfuse.expr import value as v
from tenfuse.expr.operators import identity
from tenfuse.expr.value import Load, Value
from tenfuse.ir import graph as g
from tenfuse.ir import stages as s
from tenfuse.ir.evaluate import compact
from tenfuse.lower.index_arithmetic import index_arithmetic, known_position, reshaped_index

_SHORT_FORMULA = 40
# Walks over an expression recurse, and a kernel takes only so many buffers.
_MOST_HEIGHT, _MOST_PARTS = 48, 16


@record
class _Element:
    """A tensor's element at `index`, which has a variable for each dim that is not 1."""

    index: Shape
    value: Value
    views: frozenset[int] = frozenset()

    def at(self, index: Shape) -> Value:
        pairs = zip(self.index, index, strict=True)
        return expr.substitute(self.value, {a.variable: b for a, b in pairs if a.variable})


_Part = tuple[Index, _Element]  # of a concatenation, with its length


def lower_graph(graph: g.Graph) -> s.Stages:
    lowering, homes = _Lowering(graph), dict[str, s.Home]()

    def store(node: g.Node, position: int, whole: Shape, start: Shape) -> str:
        """Copies the node into an output of the shape `whole`, from the index `start` on."""
        element = lowering.elements[node]
        lowering.add(node, element.index, s.Map(), element.value, element.views)
        homes[name := lowering.stages[-1].name] = _home(position, node.shape, whole, start)
        return name

    for node in graph.nodes:
        if not isinstance(place := node.primitive, g.Overwrite):
            lowering.elements[node] = lowering.lower(node)
            continue
        (rows,), position, origin = node.operands, graph.results.index(node), _origin(node)
        start = _with(origin, place.axis, place.start)
        parts = () if ZERO in rows.shape else (store(rows, position, node.shape, start),)
        index, nothing = _generic(node.shape, "i"), v.const(0, node.dtype)
        lowering.elements[node] = lowering.add(node, index, s.Join(parts), nothing, frozenset())
        homes[lowering.stages[-1].name] = _home(position, node.shape, node.shape, origin)
    for position, node in enumerate(graph.results):
        if not isinstance(node.primitive, g.Overwrite):
            store(node, position, node.shape, _origin(node))
    stages, constants = tuple(lowering.stages), lowering.constants
    return s.Stages(graph.signature, stages, constants, homes, lowering.quantized).pruned()


class _Lowering:
    def __init__(self, graph: g.Graph) -> None:
        self.elements: dict[g.Node, _Element] = {}
        self.stages: list[s.Stage] = []
        self.constants: dict[str, Array] = {}
        self.quantized: dict[str, g.Quantized] = {}
        self._constant_names: dict[object, str] = {}
        self._factors = {
            x
            for node in graph.nodes
            if isinstance(node.primitive, g.Contract)
            for x in node.operands
        }
        # Products read bytes four at a time, straight from memory. So padding must be stored.
        self._byte_windows: set[g.Node] = set()
        for node in self._factors:
            while isinstance(node.primitive, g.View | g.Cast):
                if isinstance(node.primitive, g.Window) and node.dtype.bytes == 1:
                    self._byte_windows.add(node)
                node = node.operands[0]
        # Inputs whose elements are read many times over. `choose_layouts` may give them a copy.
        self._reread: set[g.Node] = set()
        gathered = {x.operands[0] for x in graph.nodes if isinstance(x.primitive, g.Gather)}
        for node in self._factors | gathered:
            often = node in gathered
            while isinstance(node.primitive, g.View | g.Cast):
                often, node = often or isinstance(node.primitive, g.Window), node.operands[0]
            if often and isinstance(node.primitive, g.Input) and len(node.shape) > 2:
                self._reread.add(node)

    def lower(self, node: g.Node) -> _Element:
        index = _generic(node.shape, "i")
        if ZERO in node.shape:
            return _Element(index, v.const(0, node.dtype))
        operands = [self.elements[operand] for operand in node.operands]
        kind, value = self._define(node, index, operands)
        views = frozenset[int]().union(*(operand.views for operand in operands))
        if kind is not None and not (isinstance(kind, s.Map) and _is_of_sizes(value)):
            return self.add(node, index, kind, value, views)
        if value.height > _MOST_HEIGHT:
            return self.add(node, index, s.Map(), value, views)
        if operands and node.source is not None:
            views |= {node.source}
        return _Element(index, value, views)

    def add(
        self, node: g.Node, index: Shape, kind: s.Kind, body: Value, views: frozenset[int]
    ) -> _Element:
        allows = node.primitive.allows if isinstance(node.primitive, g.Contract) else None
        axes = _variables(index)
        stage = s.Stage(self._next_name(), axes, kind, body, node.source, views, allows)
        self.stages.append(stage)
        return _Element(index, v.load(stage.dtype, stage.name, s.indices(stage.axes)))

    def _next_name(self) -> str:
        return f"t{len(self.stages)}"

    def _define(
        self, node: g.Node, index: Shape, operands: list[_Element]
    ) -> tuple[s.Kind | None, Value]:
        """The kind of stage that the node needs, if any, and its body."""
        dtype, primitive = node.dtype, node.primitive
        match primitive:
            case g.Input(position):
                read = v.load(dtype, s.input_buffer(position), (s.flatten(index, node.shape),))
                return s.Map() if node in self._reread else None, read
            case g.Constant(array):
                return None, self._constant(array, index)
            case g.Quantized(matrix):
                name = self._constant_names.setdefault(primitive, f"c{len(self.constants)}")
                self.constants[name], self.quantized[name] = matrix.packed, primitive
                return None, v.load(dtype, name, (s.flatten(index, node.shape),))
            case g.Sizes(sizes):
                flat = s.flatten(index, node.shape)
                return None, v.from_index(
                    expr.total(expr.equal(flat, n) * size for n, size in enumerate(sizes))
                )
            case g.Iota():
                return None, v.from_index(index[0])
            case g.Elementwise(op):
                values = [operand.value for operand in operands]
                known = index_arithmetic(op, values)
                return (None, known) if known else (s.Map(), v.call(op, *values))
            case g.Cast(keep_bits):
                value = operands[0].value
                if keep_bits:
                    return s.Map(), v.Convert(dtype, value, True)
                return None if self._widens_freely(node, value) else s.Map(), v.cast(value, dtype)
            case g.Reshape() | g.Transpose() | g.Broadcast() | g.Slice() | g.Window():
                if node in self._byte_windows and not isinstance(operands[0].value, Load):
                    (padded,) = operands
                    operands = [self.add(node, padded.index, s.Map(), padded.value, padded.views)]
                return None, operands[0].at(_viewed(node, primitive, index))
            case g.Pad(axis, before):
                size, own = node.operands[0].shape[axis], index[axis] - before
                inside = expr.less(-1, own) * expr.less(own, size)
                value = operands[0].at(_with(index, axis, own))
                return None, v.only_if(inside, value, operands[1].value)
            case g.Concat(axis):
                lengths = [operand.shape[axis] for operand in node.operands]
                return s.Map(), self._joined(
                    node, axis, index, list(zip(lengths, operands, strict=True))
                )
            case g.Reduce(combiner, axes):
                shape = node.operands[0].shape
                inner = _generic(tuple(shape[axis] for axis in axes), "r")
                outer, reduced = iter(index), dict(zip(axes, inner, strict=True))
                full = tuple(reduced[n] if n in axes else next(outer) for n in range(len(shape)))
                return _reduction(combiner, inner, operands[0].at(full))
            case g.Scan(combiner, axis, reverse):
                along = index[axis].variable
                return s.Scan(combiner, along, reverse) if along else None, operands[0].value
            case g.Contract(left, right, result):
                dims = dict(zip(left, node.operands[0].shape, strict=True))
                summed = [label for label in left if label not in result]
                inner = _generic(tuple(dims[label] for label in summed), "r")
                at = dict(zip([*result, *summed], index + inner, strict=True))
                pairs = zip(operands, (left, right), strict=True)
                factors = (x.at(tuple(at[label] for label in labels)) for x, labels in pairs)
                return _reduction(Op.ADD, inner, v.call(Op.MUL, *factors))
            case g.Gather():
                place, guard = _looked_up(node, [operand.value for operand in operands[1:]])
                data = operands[0]
                if guard is ONE:
                    return None, data.at(place)
                plain = v.unconverted(data.value)
                if not isinstance(plain, Load) or plain.guard is not ONE:  # it must carry the check
                    data = self.add(node, data.index, s.Map(), data.value, data.views)
                return s.Map(), v.guarded(data.at(place), guard)
            case g.Scatter(combiner):
                inner = _generic(node.operands[1].shape, "r")
                place, guard = _looked_up(node, [x.at(inner) for x in operands[2:]])
                kept = tuple(i for i, dim in zip(place, node.shape, strict=True) if dim is not ONE)
                target = Load(dtype, self._next_name(), kept, guard)
                kind = s.Scatter(combiner, _variables(inner), target, operands[1].at(inner))
                return None if ZERO in node.operands[1].shape else kind, operands[0].value
            case g.ArgSort(descending, gives_keys):
                keys = operands[0].value
                if index[-1] is ZERO:
                    return None, keys if gives_keys else v.const(0, dtype)
                return s.Sort(descending, None, gives_keys), v.cast(keys, keys.dtype.arithmetic)
            case g.Control() | g.Result() | g.Overwrite():
                raise AssertionError("split_graph leaves only straight lines")
            case _:
                assert_never(primitive)

    def _joined(self, node: g.Node, axis: int, index: Shape, parts: list[_Part]) -> Value:
        """Very many parts are first joined some at a time, in stages of their own."""
        parts = [part for part in parts if part[0] is not ZERO]
        while len(parts) > _MOST_PARTS:
            groups, parts = (
                [parts[n : n + _MOST_PARTS] for n in range(0, len(parts), _MOST_PARTS)],
                [],
            )
            for group in groups:
                length = expr.total(length for length, _ in group)
                own = _generic(_with(node.shape, axis, length), "i")
                body = _concatenated(axis, own, group)
                parts.append((length, self.add(node, own, s.Map(), body, frozenset())))
        return _concatenated(axis, index, parts)

    def _constant(self, array: Array, index: Shape) -> Value:
        """A read of the array's own memory, whatever the order of its axes."""
        dtype, array = DType.of(array.dtype), compact(array)
        if array.size == 1:
            return v.const(array.reshape(()), dtype)
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        dense = np.ascontiguousarray(array.transpose(order))
        key = dense.ctypes.data, dense.size, dtype
        name = self._constant_names.setdefault(key, f"c{len(self.constants)}")
        self.constants.setdefault(name, dense.reshape(-1))
        place = tuple(index[axis] if array.shape[axis] > 1 else ZERO for axis in order)
        return v.load(dtype, name, (s.flatten(place, tuple(map(expr.constant, dense.shape))),))

    def _widens_freely(self, node: g.Node, value: Value) -> bool:
        if isinstance(value, v.Const):
            return True
        plain = v.unconverted(value)
        if not isinstance(plain, Load) or node.dtype.bytes <= value.dtype.bytes:
            return False
        return plain.buffer in self.constants or (node in self._factors and node.dtype.is_integer)


def _origin(node: g.Node) -> Shape:
    return (ZERO,) * len(node.shape)


def _home(position: int, shape: Shape, whole: Shape, start: Shape) -> s.Home:
    strides = (x for x, dim in zip(s.row_major(whole), shape, strict=True) if dim is not ONE)
    return s.Home(s.output_buffer(position), s.flatten(start, whole), tuple(strides))


def _is_of_sizes(value: Value) -> bool:
    """Whether it is a short formula of sizes alone, such as the count in a mean."""
    if value.loads or any(variable.extent is not None for variable in value.variables):
        return False
    return bool(value.variables) and sum(1 for _ in expr.walk(value)) < _SHORT_FORMULA


def _generic(shape: Shape, letter: str) -> Shape:
    numbers = iter(range(len(shape)))
    return tuple(
        ZERO if dim is ONE else Var(f"{letter}{next(numbers)}", dim).index for dim in shape
    )


def _variables(index: Shape) -> tuple[Var, ...]:
    return tuple(i.variable for i in index if i.variable)


def _with(index: Shape, axis: int, place: Index) -> Shape:
    return (*index[:axis], place, *index[axis + 1 :])


def _viewed(
    node: g.Node, view: g.Reshape | g.Transpose | g.Broadcast | g.Slice | g.Window, index: Shape
) -> Shape:
    """Where in its operand a view finds its element at `index`."""
    shape = node.operands[0].shape
    match view:
        case g.Reshape():
            return reshaped_index(index, node.shape, shape)
        case g.Transpose(order):
            return tuple(index[order.index(axis)] for axis in range(len(order)))
        case g.Broadcast():
            dims = zip(index, shape, node.shape, strict=True)
            return tuple(i if have is want else i * expr.less(1, have) for i, have, want in dims)
        case g.Slice(axis, start, step):
            return _with(index, axis, start + index[axis] * step)
        case g.Window(axis, stride, dilation):
            return _with(index[:-1], axis, index[axis] * stride + index[-1] * dilation)


def _concatenated(axis: int, index: Shape, parts: list[_Part]) -> Value:
    place, end, result = index[axis], expr.total(length for length, _ in parts), None
    for length, part in reversed(parts):
        start = end - length
        inside = expr.less(start - 1, place) * expr.less(place, end)
        value = v.guarded(part.at(_with(index, axis, place - start)), inside)
        result = value if result is None else v.where(expr.less(place, end), value, result)
        end = start
    assert result is not None
    return result


def _reduction(combiner: Op, inner: Shape, body: Value) -> tuple[s.Kind, Value]:
    axes = _variables(inner)
    if any(axis.extent is ZERO for axis in axes):
        return s.Map(), v.const(identity(combiner, body.dtype), body.dtype)
    return s.Reduce(combiner, axes) if axes else s.Map(), body


def _looked_up(node: g.Node, values: list[Value]) -> tuple[Shape, Index]:
    """The place that index values name in the node's first operand, and the test that it exists."""
    place, guard = [], ONE
    for value, extent in zip(values, node.operands[0].shape, strict=True):
        position = known_position(value, extent)
        if position is None:
            position = v.Lookup(value, extent).index
            guard *= v.InRange(value, extent, node.source or 0).index
        place.append(position)
    return tuple(place), guard
