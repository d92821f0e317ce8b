"""Random numbers as a pure function of a key and each element's position.

The generator is Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as
1, 2, 3"): only additions, rotations and exclusive ors of 32 bits, so it fuses and vectorizes like
any map, and gives the same bits on every target and thread count. It keeps no state: an operator's
key follows from that of the call, and from the iteration of each loop around it.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import Op, Size
from tenfuse.frontends import views
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.composites.normalization import softmax, widen
from tenfuse.frontends.primitives import cast, elementwise, reduce, scan

Key = tuple[Tensor, Tensor]  # of uint32

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_FRACTION_BITS = 24
# 2**64 over the golden ratio, whose multiples lie far apart.
_SPREAD = 0x9E3779B97F4A7C15


def fresh_key(builder: Builder, seed: int | None = None) -> Key:
    """Equal seeds give equal sequences of draws. Without one, no other operator draws alike."""
    builder.streams += 1
    name = f"stream {builder.streams}" if seed is None else f"seed {seed}"
    key = builder.key() if seed is None else builder.key() & (2**32 - 1)
    key = key + int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
    for iteration in builder.iterations:
        key = key * _SPREAD + cast(builder.sizes(iteration), DType.UINT64)
    return _halves(key)


def threefry(key: Key, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Two random uint32 for each counter of two uint32."""
    keys = (*key, key[0] ^ key[1] ^ _PARITY)
    first, second = first + keys[0], second + keys[1]
    for block in range(1, 6):
        for turn in _ROTATIONS[(block - 1) % 2]:
            first = first + second
            rotated = elementwise(Op.SHL, second, turn) | elementwise(Op.SHR, second, 32 - turn)
            second = rotated ^ first
        first, second = first + keys[block % 3], second + keys[(block + 1) % 3] + block
    return first, second


def uniform(builder: Builder, key: Key, shape: Sequence[Size]) -> Tensor:
    """float32 in [0, 1)."""
    return _fractions(builder, key, shape)[0]


def normal(builder: Builder, key: Key, shape: Sequence[Size]) -> Tensor:
    """float32 of mean 0 and variance 1, by the method of Box and Muller."""
    size, angle = _fractions(builder, key, shape)
    radius = elementwise(Op.SQRT, elementwise(Op.LOG, 1.0 - size) * -2.0)
    return radius * elementwise(Op.COS, angle * math.tau)


def categorical(key: Key, logits: Tensor, count: Size) -> Tensor:
    """[batch, count] int64 draws from the classes of `logits`, which is [batch, classes]."""
    if logits.rank != 2:
        raise logits.builder.error(f"the logits must have rank 2, not {logits.rank}")
    batch, classes = logits.shape
    bounds = views.reshape(scan(Op.ADD, softmax(widen(logits), [1]), 1), (batch, 1, classes))
    draws = cast(uniform(logits.builder, key, (batch, count, 1)), bounds.dtype)
    # Scaled by the last bound, so that rounding never picks a last class of probability 0.
    passed = bounds <= draws * views.slice_axis(bounds, 2, classes - 1, 1)
    return reduce(Op.ADD, cast(passed, DType.INT64), [2])


def _fractions(builder: Builder, key: Key, shape: Sequence[Size]) -> list[Tensor]:
    dims = [views.natural(builder, size) for size in shape]
    place = views.reshape(builder.iota(expr.product(dims)), dims)
    return [
        cast(elementwise(Op.SHR, bits, 32 - _FRACTION_BITS), DType.FLOAT32) * 2.0**-_FRACTION_BITS
        for bits in threefry(key, *_halves(place))
    ]


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    return cast(x, DType.UINT32), cast(elementwise(Op.SHR, x, 32), DType.UINT32)
