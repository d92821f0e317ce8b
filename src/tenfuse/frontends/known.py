"""What is known of a tensor's value while the graph is built: numbers, or symbolic sizes.

    Concat(Shape(x)[:1] * 2, [-1])   ->   [2*n0, -1]

`value` and `symbolic` answer None when they cannot tell. The other functions are for operands
that decide a size, a rank or an axis, and say what would have to be fixed for them to answer;
their `what` names the operand, as in "the axes". A size, though, can be read as the model runs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.errors import InputError, UnsupportedError
from tenfuse.base.records import record
from tenfuse.expr import Index, Var, as_index, less, maximum
from tenfuse.frontends import size_arithmetic
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.computed_sizes import read_signed, read_sizes
from tenfuse.ir import graph as g
from tenfuse.ir.control import Branch, Loop
from tenfuse.ir.evaluate import evaluate_node

# The most elements that are computed, as numbers and as sizes. Constants may be of any size.
MAX_NUMBERS = 1 << 22
MAX_SIZES = 256
# The most sizes that are read from one tensor, and the most views that they are traced through.
_MAX_READ = 64
_MAX_TRACED = 4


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


def constant(x: Tensor) -> Array | None:
    """Like `value`, but also for a reshaped constant of any size."""
    node = x.node
    while isinstance(node.primitive, g.Reshape):
        node = node.operands[0]
    shape = [dim.value for dim in x.shape if dim.value is not None]
    if isinstance(node.primitive, g.Constant) and len(shape) == x.rank:
        return node.primitive.array.reshape(shape)
    return value(x)


def symbolic(x: Tensor) -> Array | None:
    """An object array of `Index`, for a small tensor of integers or bools."""
    if x.dtype.is_float or (known := _work_out(x.builder, x.node)) is None:
        return None
    if known.size > MAX_SIZES:
        return None
    return np.array([x.builder.resolve(size) for size in known.flat], object).reshape(known.shape)


def uniform(x: Tensor) -> Array | None:
    """The scalar that `x` repeats, whatever its shape."""
    node = x.node
    while isinstance(node.primitive, g.Broadcast | g.Reshape):
        node = node.operands[0]
    found = value(Tensor(x.builder, node))
    return found.reshape(()) if found is not None and found.size == 1 else None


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


def sizes(x: Tensor, what: str, *, natural: bool = False) -> list[Index]:
    """With `natural`, a call fails if one that the model computes is negative."""
    if not is_computed(x):
        if (known := symbolic(x)) is None:
            return [as_index(number) for number in integers(x, what)]
        return list(known.flat)
    found = []
    for element in _traced(x.builder, x.node).flat:
        if isinstance(element, _Element):
            above, below = read_signed(Tensor(x.builder, element.node))[element.position]
            if natural:
                x.builder.require(less(below, 1), f"{what} cannot hold {{}}", -below)
            element = above if natural else above - below
        found.append(x.builder.resolve(element))
    return found


def size(x: Tensor, what: str, *, natural: bool = False) -> Index:
    return as_index(_only(x, sizes(x, what, natural=natural), what))


def count(x: Tensor, what: str) -> Index:
    """One size, with 0 for any below that."""
    if is_computed(x):
        return as_index(_only(x, read_sizes(x), what))
    found = size(x, what)
    return found if x.builder.usually_at_most(0, found) else maximum(found, 0)


def some_sizes(x: Tensor) -> list[Index | None]:
    """Of a tensor that `is_computed`, with None for the elements that have to be read."""
    elements = _traced(x.builder, x.node).flat
    return [None if isinstance(each, _Element) else x.builder.resolve(each) for each in elements]


def is_computed(x: Tensor) -> bool:
    """Whether the sizes in `x` are to be read as the model runs."""
    if not x.dtype.is_integer or not _is_small(x.builder, x.node) or symbolic(x) is not None:
        return False
    if not x.builder.specialize:
        x.builder.could_specialize |= can_fix(x)
    return not (x.builder.specialize and can_fix(x))


def stays_open(builder: Builder, size: Index) -> bool:
    """Whether `size` is to be left to run time, where a number would allow more."""
    if (size := builder.resolve(size)).value is not None:
        return False
    builder.could_specialize |= not builder.is_computed(size)
    return builder.is_computed(size) or not builder.specialize


def can_fix(x: Tensor) -> bool:
    """Whether `x` would be known if some inputs had fixed shapes or values."""
    return isinstance(_unknown(x, ""), NeedsValues | NeedsShapes)


def fixed(builder: Builder, size: Index, what: str) -> int:
    """A size that has to be a number."""
    size = builder.resolve(size)
    if builder.is_computed(size):
        raise _depends_on_data(builder.blame(what))
    if size.value is None:
        raise NeedsShapes(_inputs_sized_by(builder, size.variables), what)
    return size.value


def as_sizes(x: Tensor) -> Tensor:
    """`x` without the arithmetic that made it, if it is a tensor of symbolic sizes."""
    elements = math.prod(MAX_NUMBERS if dim.value is None else dim.value for dim in x.shape)
    known = None if x.dtype.is_float or elements > MAX_SIZES else _work_out(x.builder, x.node)
    if known is None or known.dtype != object:
        return x
    wide = x.builder.sizes(known)
    return wide if x.dtype is DType.INT64 else x.builder.add(g.Cast(), [wide], x.dtype, x.shape)


@record
class _Element:
    node: g.Node
    position: int


def _traced(builder: Builder, node: g.Node, depth: int = 0) -> Array:
    """Each element as a size, or as where it was computed before it was merely moved about."""
    if (known := symbolic(Tensor(builder, node))) is not None:
        return known
    settled = _settled(builder, node)
    moves = isinstance(node.primitive, g.Reshape | g.Transpose | g.Broadcast | g.Slice | g.Concat)
    small = all(_is_small(builder, x) for x in node.operands)
    if settled and moves and small and depth < _MAX_TRACED:
        return evaluate_node(settled, [_traced(builder, x, depth + 1) for x in node.operands], {})
    shape = [builder.resolve(dim).value or 0 for dim in node.shape]
    return np.array([_Element(node, n) for n in range(math.prod(shape))], object).reshape(shape)


def _is_small(builder: Builder, node: g.Node) -> bool:
    dims = [builder.resolve(dim).value for dim in node.shape]
    return None not in dims and 0 < math.prod(dim or 0 for dim in dims) <= _MAX_READ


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
        case g.Input() | g.Control() | g.Result() | g.Quantized():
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
    if len(builder.inputs) in positions:  # the key of random draws
        return _depends_on_data(what)
    ports = [builder.inputs[position] for position in positions]
    spelled = [size for n in seen for size in (*n.shape, *_offsets(n.primitive))]
    in_loop = any(isinstance(n.primitive, g.Result) and not n.operands for n in seen)
    if in_loop or any(builder.is_computed(builder.resolve(size)) for size in set(spelled)):
        return _depends_on_data(what)
    if ports and all(_is_setting(builder, port.dtype, port.shape) for port in ports):
        return NeedsValues([port.name for port in ports], what)
    variables = frozenset().union(*(builder.resolve(size).variables for size in spelled))
    if variables and not ports:
        return NeedsShapes(_inputs_sized_by(builder, variables), what)
    return _depends_on_data(what)


def _depends_on_data(what: str) -> UnsupportedError:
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
        case Branch(test=Index() as offset) | Loop(count=offset):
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
