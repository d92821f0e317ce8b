"""What is known of a tensor's value while the graph is built: numbers, or symbolic sizes.

    Concat(Shape(x)[:1] * 2, [-1])   ->   [2*n0, -1]

`value` and `symbolic` answer None when they cannot tell. The other functions are for operands
that decide a size, a rank or an axis, and say what would have to be fixed for them to answer;
their `what` names the operand, as in "the axes".
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tenfuse.dtypes import Array, DType
from tenfuse.errors import InputError, UnsupportedError
from tenfuse.expr import Index, Var, as_index
from tenfuse.frontends import size_arithmetic
from tenfuse.frontends.builder import Builder
from tenfuse.frontends.tensor import Tensor
from tenfuse.ir import graph as g
from tenfuse.ir.evaluate import evaluate_node

# The most elements that are computed, as numbers and as sizes. Constants may be of any size.
MAX_NUMBERS = 1 << 22
MAX_SIZES = 256


class NeedsValues(UnsupportedError):
    """The graph can be built once the inputs `names` are constants."""

    def __init__(self, names: Sequence[str], what: str = "a size") -> None:
        self.names = tuple(names)
        listed = ", ".join(map(repr, names))
        super().__init__(f"{what} must be known when compiling: give {listed} in constants=")


class NeedsShapes(UnsupportedError):
    """The graph can be built once the inputs `names` have fixed shapes."""

    def __init__(self, names: Sequence[str], what: str = "a size") -> None:
        self.names = tuple(names)
        listed = ", ".join(map(repr, names))
        super().__init__(
            f"{what} must be known when compiling: fix the dims of {listed} in shapes="
        )


def value(x: Tensor) -> Array | None:
    known = _work_out(x.builder, x.node)
    if known is None or known.dtype != object:
        return known
    sizes = symbolic(x)
    if sizes is None or any(size.value is None for size in sizes.flat):
        return None
    return np.array([size.value for size in sizes.flat], x.dtype.numpy).reshape(sizes.shape)


def symbolic(x: Tensor) -> Array | None:
    """An object array of `Index`, for a small tensor of integers or bools."""
    if x.dtype.is_float or (known := _work_out(x.builder, x.node)) is None:
        return None
    if known.size > MAX_SIZES:
        return None
    return np.array([x.builder.resolve(size) for size in known.flat], object).reshape(known.shape)


def array(x: Tensor, what: str) -> Array:
    if (known := value(x)) is None:
        raise _unknown(x, what)
    return known


def integers(x: Tensor, what: str) -> list[int]:
    return [int(number) for number in array(x, what).flat]


def integer(x: Tensor, what: str) -> int:
    return int(_only(x, integers(x, what), what))


def number(x: Tensor, what: str) -> float:
    return float(_only(x, list(array(x, what).flat), what))


def sizes(x: Tensor, what: str) -> list[Index]:
    if (known := symbolic(x)) is None:
        return [as_index(number) for number in integers(x, what)]
    return list(known.flat)


def size(x: Tensor, what: str) -> Index:
    return as_index(_only(x, sizes(x, what), what))


def fixed(builder: Builder, size: Index, what: str) -> int:
    """A size that has to be a number."""
    size = builder.resolve(size)
    if size.value is None:
        raise NeedsShapes(_inputs_sized_by(builder, size.variables), what)
    return size.value


def as_sizes(x: Tensor) -> Tensor:
    """`x` without the arithmetic that made it, if it is a tensor of symbolic sizes."""
    count = math.prod(MAX_NUMBERS if dim.value is None else dim.value for dim in x.shape)
    known = None if x.dtype.is_float or count > MAX_SIZES else _work_out(x.builder, x.node)
    if known is None or known.dtype != object:
        return x
    wide = x.builder.sizes(known)
    return wide if x.dtype is DType.INT64 else x.builder.add(g.Cast(), [wide], x.dtype, x.shape)


def _only(x: Tensor, elements: Sequence[Any], what: str) -> Any:
    if len(elements) != 1:
        raise x.builder.error(f"{what} must be one number, not {len(elements)}")
    return elements[0]


def _work_out(builder: Builder, root: g.Node) -> Array | None:
    """Operands are visited one by one, so nothing is computed beside one that is unknown."""
    known, stack = builder.known, [root]
    while stack:
        node = stack[-1]
        if node in known:
            stack.pop()
        elif (settled := _settled(builder, node)) is None:
            known[node] = None
        elif (missing := next((x for x in node.operands if known.get(x) is None), None)) is None:
            known[node] = _compute(builder, settled, [known[x] for x in node.operands])
        elif missing in known:
            known[node] = None
        else:
            stack.append(missing)
    return known[root]


def _settled(builder: Builder, node: g.Node) -> g.Node | None:
    """The node with numbers for its sizes, if it has them and is worth computing."""
    primitive, shape = node.primitive, tuple(map(builder.resolve, node.shape))
    match primitive:
        case g.Input():
            return None
        case g.Slice(start=start):
            primitive = replace(primitive, start=(offset := builder.resolve(start)))
        case g.Pad(before=before):
            primitive = replace(primitive, before=(offset := builder.resolve(before)))
        case _:
            offset = as_index(0)
    if any(size.value is None for size in (offset, *shape)):
        return None
    free = isinstance(primitive, g.Constant | g.Transpose | g.Slice)
    if not free and math.prod(dim.value or 0 for dim in shape) > MAX_NUMBERS:
        return None
    return replace(node, primitive=primitive, shape=shape)


def _compute(builder: Builder, node: g.Node, operands: Sequence[Any]) -> Array | None:
    shape = tuple(dim.value or 0 for dim in node.shape)
    if isinstance(node.primitive, g.Sizes):
        return np.array(node.primitive.values, object).reshape(shape)
    try:
        if all(operand.dtype != object for operand in operands):
            return evaluate_node(node, operands, {})
        if max(math.prod(shape), *(operand.size for operand in operands)) > MAX_SIZES:
            return None
        return size_arithmetic.evaluate(builder, node, operands)
    except InputError as error:
        raise builder.error(str(error)) from error


def _unknown(x: Tensor, what: str) -> UnsupportedError:
    builder, what = x.builder, x.builder.blame(what)
    seen, stack = {x.node}, [x.node]
    while stack:
        fresh = set(stack.pop().operands) - seen
        seen |= fresh
        stack.extend(fresh)
    positions = sorted(n.primitive.position for n in seen if isinstance(n.primitive, g.Input))
    ports = [builder.inputs[position] for position in positions]
    if ports and all(_is_setting(builder, port.dtype, port.shape) for port in ports):
        return NeedsValues([port.name for port in ports], what)
    spelled = [size for n in seen for size in (*n.shape, *_offsets(n.primitive))]
    variables = frozenset().union(*(builder.resolve(size).variables for size in spelled))
    if variables and not ports:
        return NeedsShapes(_inputs_sized_by(builder, variables), what)
    return UnsupportedError(
        f"{what} must be known when compiling, but depends on values that the model computes;"
        " cut the graph before this operator with outputs="
    )


def _offsets(primitive: g.Primitive) -> Sequence[Index]:
    match primitive:
        case g.Sizes(values):
            return values
        case g.Slice(start=offset) | g.Pad(before=offset):
            return [offset]
    return []


def _is_setting(builder: Builder, dtype: DType, shape: Sequence[Index]) -> bool:
    """Whether an input looks like a setting, worth a compile for each value, rather than data."""
    dims = [builder.resolve(dim).value for dim in shape]
    if None in dims:
        return len(dims) == 1 and dtype.is_integer
    return math.prod(dim or 0 for dim in dims) <= MAX_SIZES


def _inputs_sized_by(builder: Builder, variables: frozenset[Var]) -> list[str]:
    return [p.name for p in builder.inputs if any(dim.variables & variables for dim in p.shape)]
