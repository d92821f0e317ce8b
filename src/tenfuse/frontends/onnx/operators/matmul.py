"""Matrix products and determinants."""

from __future__ import annotations

from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.determinant import determinant
from tenfuse.frontends.composites.matmul import matmul
from tenfuse.frontends.composites.reductions import as_float
from tenfuse.frontends.composites.shaping import move_axis
from tenfuse.frontends.onnx.registry import operator
from tenfuse.frontends.primitives import cast


@operator("MatMul")
def mat_mul(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b)


@operator("Det", since=11)
def det(x: Tensor) -> Tensor:
    return determinant(x)


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if b.rank != 2 or a.dtype is not b.dtype:
        raise a.builder.error("the second operand must be a matrix of the first one's type")
    dtype = a.dtype
    a = move_axis(a, -1, -2) if transA and a.rank > 1 else a
    b = move_axis(b, -1, -2) if transB else b
    y = matmul(cast(a, dtype.arithmetic), cast(b, dtype.arithmetic))
    if not (float(alpha).is_integer() and float(beta).is_integer()):
        y = as_float(y)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        c = cast(c, y.dtype)
        y = y + views.broadcast_to(c if beta == 1 else c * beta, y.shape)
    return cast(y, dtype)
