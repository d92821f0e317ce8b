"""Made-up programs of any length, for judging the fusion policies.

random_program(seed=7, operators=20)      maps, casts, reductions and matmuls on large tensors
transformer(layers=30)                    an encoder whose layers all read one mask
"""

from __future__ import annotations

import random
from collections.abc import Callable

import numpy as np

from tenfuse.base.dtypes import DType
from tenfuse.base.options import Dim
from tenfuse.expr import Op
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.composites.normalization import layer_norm, softmax
from tenfuse.frontends.primitives import cast, contract, elementwise, reduce, scan, where
from tenfuse.frontends.views import reshape, transpose
from tenfuse.ir.graph import Graph

_FLOATS = (DType.FLOAT16, DType.FLOAT32, DType.FLOAT64)


def random_program(seed: int, operators: int) -> Graph:
    """Each operator reads one or two of the last few results. Those left unread are outputs."""
    draw, builder = random.Random(seed), Builder()
    rows, columns = draw.choice((512, 2048, 4096)), draw.choice((256, 1024))
    pool = [builder.input(name, DType.FLOAT32, (rows, columns)) for name in ("x", "y")]
    weight = builder.input("weight", DType.FLOAT32, (columns, columns))
    unread: list[Tensor] = []

    def take() -> Tensor:
        x = pool[-1] if draw.random() < 0.5 else draw.choice(pool[-5:])
        unread[:] = [other for other in unread if other is not x]
        return x

    def step(kind: str, x: Tensor) -> Tensor:
        whole = (x.shape[0].value, x.shape[1].value) == (rows, columns)
        if kind == "cast":
            return cast(x, draw.choice([dtype for dtype in _FLOATS if dtype is not x.dtype]))
        if kind == "binary":
            return elementwise(draw.choice((Op.ADD, Op.MUL, Op.SUB)), x, cast(take(), x.dtype))
        if kind == "reduce" and whole:
            return reduce(draw.choice((Op.ADD, Op.MAX)), x, [draw.choice((0, 1, 1))], keepdims=True)
        if kind == "scan" and whole:
            return scan(Op.ADD, x, 1)
        if kind == "matmul" and whole and x.dtype is weight.dtype:
            return contract(x, "mk", weight, "kn", "mn")
        return elementwise(draw.choice((Op.EXP, Op.TANH, Op.SQRT, Op.ERF, Op.ABS)), x)

    kinds = ("unary", "binary", "cast", "reduce", "scan", "matmul")
    for number in range(operators):
        [kind] = draw.choices(kinds, weights=(5, 7, 4, 3, 0.5, 0.5))
        with builder.operator(f"{kind}_{number}", kind):
            pool.append(step(kind, take()))
        unread.append(pool[-1])
    return builder.finish({f"z{number}": z for number, z in enumerate(unread)})


def transformer(layers: int, width: int = 128, heads: int = 4) -> Graph:
    builder, values = Builder(), np.random.default_rng(0)
    x = builder.input("x", DType.FLOAT32, (Dim("sequence", typical=128), width))
    keep = builder.input("keep", DType.INT64, (Dim("sequence", typical=128),))
    length, count = x.shape[0], iter(range(1 << 30))

    def named(kind: str, make: Callable[..., Tensor], *arguments: object) -> Tensor:
        with builder.operator(f"{kind}_{next(count)}", kind):
            return make(*arguments)

    def weight(*shape: int) -> Tensor:
        return builder.constant(values.standard_normal(shape, np.float32) / 16)

    def linear(x: Tensor, inner: int, outer: int) -> Tensor:
        x = named("MatMul", contract, x, "mk", weight(inner, outer), "kn", "mn")
        return named("Add", elementwise, Op.ADD, x, weight(outer))

    def add_and_norm(x: Tensor, y: Tensor) -> Tensor:
        x = named("Add", elementwise, Op.ADD, x, y)
        return named("LayerNormalization", layer_norm, x, [1], weight(width), weight(width), 1e-5)

    mask = named("Where", lambda: where(keep > 0, builder.constant(0, x.dtype), -1e9))
    for _ in range(layers):
        split = (length, heads, width // heads)
        q, k, v = (reshape(linear(x, width, width), split) for _ in range(3))
        scores = named("MatMul", contract, q, "qhd", k, "khd", "hqk")
        scores = named("Mul", elementwise, Op.MUL, scores, (width // heads) ** -0.5)
        scores = named("Softmax", softmax, named("Add", elementwise, Op.ADD, scores, mask), [2])
        mixed = named("MatMul", contract, scores, "hqk", v, "khd", "hqd")
        mixed = reshape(transpose(mixed, (1, 0, 2)), (length, width))
        x = add_and_norm(x, linear(mixed, width, width))
        wide = linear(x, width, 4 * width)
        wide = named("Gelu", lambda y: (elementwise(Op.ERF, y * 0.5**0.5) + 1) * y * 0.5, wide)
        x = add_and_norm(x, linear(wide, 4 * width, width))
    return builder.finish({"y": x})
