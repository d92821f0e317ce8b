"""Random graphs at the edges: dims fixed at 0, hundreds of operands, infinities and NaN.

case = extreme_case("empty", seed=7)
"""

import math
from dataclasses import replace

import numpy as np
from support.fuzz import random_case
from support.random_graphs import Maker, random_graph
from support.random_operands import SHORT

from tenfuse.base.dtypes import DType
from tenfuse.base.errors import ModelError
from tenfuse.expr import Op
from tenfuse.expr.operators import convert
from tenfuse.frontends import views
from tenfuse.frontends.primitives import concat, elementwise


class EmptyMaker(Maker):
    """A step that needs an element, as a window does, is left out."""

    def dim(self, long):
        return 0 if self.chance(0.3) else super().dim(long)

    def begin(self):
        def if_possible(step):
            def attempt(x):
                try:
                    return step(x)
                except ModelError:
                    return None

            attempt.__name__ = step.__name__
            return attempt

        return list(map(if_possible, super().begin()))

    def is_complete(self, graph):
        return any(dim.value == 0 for node in graph.nodes for dim in node.shape)


class CrowdMaker(Maker):
    """Hundreds of tensors are joined, combined or each mapped, and a few usual steps follow."""

    def begin(self):
        dims = [self.dim(long=False), self.pick([*SHORT, 17])]
        first = self.input(dims, self.pick([DType.FLOAT32, DType.FLOAT32, DType.INT32]))
        count, self.apart = self.pick([70, 130, 350]), []
        with self.builder.operator("crowd", "crowd"):
            kind = self.draw.randrange(3)
            if kind == 0:
                shapes = (
                    views.with_dim(first.shape, 1, self.pick([0, 1, 2])) for _ in range(count)
                )
                x = concat([first, *(self.fresh(shape, first.dtype) for shape in shapes)], 1)
            elif kind == 1:
                x = first
                for _ in range(count):
                    x = elementwise(
                        self.pick([Op.ADD, Op.SUB, Op.MAX]), x, self.input(dims, x.dtype)
                    )
            else:
                x, self.apart = first, [self.input(dims, first.dtype) * 3 for _ in range(count)]
        self.pool.append(x)
        return [self.unary, self.binary, self.reduction, self.transposed, self.sliced, self.scanned]

    def build(self, count):
        finish = self.builder.finish
        self.builder.finish = lambda outputs: finish(
            outputs | {f"z{number}": x for number, x in enumerate(self.apart)}
        )
        return super().build(min(count, 3))


class NonFiniteMaker(Maker):
    """Without convolutions and attention, whose rewrites may move a NaN, and casts to integers."""

    def begin(self):
        left_out = self.convolved, self.attention
        return [step for step in super().begin() if step not in left_out]

    def typed(self, x, dtype):
        truncates = x.dtype.is_float and dtype.is_integer
        return self.fresh(x.shape, dtype) if truncates else super().typed(x, dtype)

    def feeds(self, sizes, values):
        feeds = super().feeds(sizes, values)
        odd = self.pick([[math.inf], [-math.inf], [math.nan], [math.inf, -math.inf, math.nan]])
        for x in feeds.values():
            if DType.of(x.dtype).is_float and x.size:
                places = values.integers(x.size, size=self.pick([1, 1, 1 + x.size // 16]))
                x.flat[places] = convert(values.choice(odd, places.size), DType.of(x.dtype))
        return feeds

    def is_complete(self, graph):
        return any(port.dtype.is_float for port in graph.signature.inputs)


MAKERS = {"empty": EmptyMaker, "crowded": CrowdMaker, "non-finite": NonFiniteMaker}


def extreme_case(kind, seed, **options):
    with np.errstate(all="ignore"):
        graph, calls = random_graph(seed, MAKERS[kind])
    return replace(random_case(seed, **options), graph=graph, calls=calls)
