"""NumPy's matmul, as one contraction.

    [b, m, k] @ [k, n]   ->   contract("bmk", "kn", "bmn")

An operand has no label for a batch axis along which it would only repeat, so a weight stays
one matrix.
"""

from __future__ import annotations

from collections.abc import Hashable

from tenfuse.expr import ONE
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.primitives import contract


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if not a.rank or not b.rank:
        raise a.builder.error("cannot take the matrix product of a scalar")
    batch = views.broadcast_shape(a.builder, a.shape[:-2], b.shape[:-2])
    rows, columns = ["m"][: a.rank - 1], ["n"][: b.rank - 1]
    # An axis of size 1 in both goes with the first operand.
    left = _varying(a, len(batch))
    right = _varying(b, len(batch))
    left = [axis for axis in range(len(batch)) if axis in left or axis not in right]

    def over(x: Tensor, axes: list[int]) -> Tensor:
        own = (ONE,) * (len(batch) - len(x.shape[:-2])) + x.shape[:-2]
        x = views.reshape(x, [*(own[axis] for axis in axes), *x.shape[-2:]])
        return views.broadcast_to(x, [*(batch[axis] for axis in axes), *x.shape[len(axes) :]])

    labels: list[Hashable] = [*range(len(batch)), *rows, *columns]
    return contract(
        over(a, left), [*left, *rows, "k"], over(b, right), [*right, "k", *columns], labels
    )


def _varying(x: Tensor, batch_rank: int) -> list[int]:
    dims = x.shape[:-2]
    return [axis for axis, dim in enumerate(dims, batch_rank - len(dims)) if dim is not ONE]
