"""The sizes, inputs and constants of a random graph, and the choice of a step's other operands."""

import math
from collections import defaultdict

import numpy as np
from support.reference import rounds

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.base.options import Dim
from tenfuse.expr import Op
from tenfuse.expr.operators import convert
from tenfuse.frontends import views
from tenfuse.frontends.builder import Builder
from tenfuse.frontends.primitives import cast, elementwise

# Around the widths of vectors and of register tiles.
SHORT = (1, 2, 2, 3, 4, 5, 6, 7, 8)
LONG = (9, 13, 15, 16, 17, 24, 32, 33, 48, 64, 67, 130)
MOST_ELEMENTS = 150_000
_COMPUTED_SIZE = 32  # a guess


def random_array(values, shape, dtype):
    if dtype is DType.BOOL:
        return np.asarray(values.random(shape) < 0.7)
    if dtype.is_float:
        normal = values.standard_normal(shape)
        return convert(
            np.asarray(np.round(normal * 4) / 4 if values.random() < 0.3 else normal), dtype
        )
    low, high = (
        (dtype.lowest, dtype.highest) if values.random() < 0.3 else (-9 * dtype.is_signed, 9)
    )
    return np.asarray(values.integers(low, high, shape, dtype.numpy, endpoint=True))


class Operands:
    """`pool` holds the tensors so far, and `sizes` the free sizes of each call."""

    def __init__(self, draw):
        self.draw, self.pick = draw, draw.choice
        self.builder = Builder(general=self.chance(0.1))
        self.free_share = self.pick([0, 0.4, 0.4, 0.8])
        typical = {"a": self.pick(SHORT), "b": self.pick(LONG), "c": self.pick(SHORT + LONG)}
        other = {name: self.pick(SHORT if size < 9 else LONG) for name, size in typical.items()}
        self.sizes = [
            typical,
            other,
            {name: self.pick([1, 1, 2, size]) for name, size in typical.items()},
            {**other, self.pick("abc"): 0},
        ]
        for number, sizes in enumerate(self.sizes):
            # A starred dim broadcasts in every other call, which only a general graph allows.
            sizes.update({f"{name}*": 1 if number % 2 else size for name, size in sizes.items()})
        self.inputs, self.names, self.pool, self.exact = {}, {}, [], {}
        self.takes_inputs = True

    def feeds(self, sizes, values):
        return {
            name: random_array(values, [sizes.get(dim, dim) for dim in dims], dtype)
            for name, (dims, dtype) in self.inputs.items()
        }

    def chance(self, share):
        return self.draw.random() < share

    def dim(self, long):
        if self.chance(self.free_share):
            return self.pick("bc") if long else "a"
        return self.pick(LONG if long else SHORT)

    def axis(self, x):
        return x.rank - 1 if self.chance(0.5) else self.draw.randrange(x.rank)

    def axes(self, x):
        return sorted({self.axis(x) for _ in range(self.pick([1, 1, 1, 2, 3]))})

    def fits(self, shape, most=MOST_ELEMENTS):
        for sizes in self.sizes:
            bound = defaultdict(lambda: _COMPUTED_SIZE)
            bound |= {size.variable: sizes[name] for size, name in self.names.items()}
            count = math.prod(
                sizes[dim] if isinstance(dim, str) else expr.as_index(dim).evaluate(bound)
                for dim in shape
            )
            if count > most:
                return False
        return True

    def input(self, dims, dtype):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = dims, dtype
        typical = self.sizes[0]
        specs = [Dim(dim, typical=typical[dim]) if dim in typical else dim for dim in dims]
        x = self.builder.input(name, dtype, specs)
        self.names |= {s: dim for s, dim in zip(x.node.shape, dims, strict=True) if dim in typical}
        return x

    def fresh(self, shape, dtype, may_broadcast=False):
        """A new input or constant. It repeats along an axis whose size is a formula."""
        known = [dim.value if isinstance(dim, expr.Index) else dim for dim in shape]
        dims = [
            self.names.get(dim, 1) if size is None else size
            for dim, size in zip(shape, known, strict=True)
        ]
        if not self.takes_inputs:
            dims = [dim if isinstance(dim, int) else 1 for dim in dims]
        if all(isinstance(x, int) for x in dims) and (self.chance(0.6) or not self.takes_inputs):
            values = np.random.default_rng(self.draw.getrandbits(32))
            x = self.builder.constant(random_array(values, dims, dtype))
        elif may_broadcast and self.builder.general:
            return self.input([f"{d}*" if d in ("a", "b", "c") else d for d in dims], dtype)
        else:
            x = self.input(dims, dtype)
        triples = zip(x.shape, shape, known, strict=True)
        return views.broadcast_to(x, [dim if size is None else own for own, dim, size in triples])

    def partner(self, x, exact=False):
        """A tensor of the same type that broadcasts to `x`; an earlier one if it can be."""
        earlier = [
            y
            for y in self.pool
            if y.rank <= x.rank
            and all(b in (a, expr.ONE) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))
            and (not exact or self.is_exact(y.node))
            and (y is not x or self.chance(0.2))
        ]
        if earlier and self.chance(0.6):
            return self.typed(self.pick(earlier), x.dtype)
        shape = [1 if self.chance(0.3) else dim for dim in x.shape]
        skipped = self.pick([0, self.draw.randint(0, x.rank)])
        return self.fresh(shape[skipped:], x.dtype, may_broadcast=True)

    def is_exact(self, node):
        if node not in self.exact:
            self.exact[node] = not rounds(node) and all(map(self.is_exact, node.operands))
        return self.exact[node]

    def typed(self, x, dtype):
        if x.dtype.is_float and not dtype.is_float:
            if not self.is_exact(x.node):
                return self.fresh(x.shape, dtype)
            x = elementwise(Op.MIN, elementwise(Op.MAX, x, -300), 300)
        elif x.dtype.is_integer and dtype.is_float:
            x = elementwise(Op.REM, x, 5)
        return cast(x, dtype)

    def real(self, x):
        return x if x.dtype.is_float else self.typed(x, DType.FLOAT32)

    def number(self, x):
        return cast(x, DType.INT32) if x.dtype is DType.BOOL else x

    def index(self, shape, extent):
        """Within range, and negative at times."""
        raw = self.fresh(shape, self.pick([DType.INT64, DType.INT64, DType.INT32, DType.UINT8]))
        return elementwise(Op.REM, cast(raw, DType.INT64), extent)
