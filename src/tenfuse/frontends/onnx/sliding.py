"""Reads the attributes that convolutions and pools share into one `Slide` for each spatial axis."""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.expr import Size
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.convolution import Slide

SAME = ("SAME_UPPER", "SAME_LOWER")


def slides(
    x: Tensor,
    taps: Sequence[Size],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
    auto_pad: str = "NOTSET",
) -> list[Slide]:
    """An empty list of attributes stands for the default."""
    count = x.rank - 2
    if count < 1 or len(taps) != count:
        raise x.builder.error(f"a kernel of {len(taps)} axes does not suit a rank of {x.rank}")
    if auto_pad not in ("", "NOTSET", "VALID", *SAME):
        raise x.builder.error(f"auto_pad cannot be {auto_pad!r}")
    strides = numbers(x, "strides", strides, count, least=1)
    dilations = numbers(x, "dilations", dilations, count, least=1)
    pads = numbers(x, "pads", () if auto_pad == "VALID" else pads, 2 * count, least=0)
    if any(isinstance(size, int) and size < 1 for size in taps):
        raise x.builder.error("the kernel's sizes must be positive")
    given = list(map(Slide, taps, strides, dilations, pads[:count], pads[count:]))
    if auto_pad not in SAME:
        return given
    upper = auto_pad == "SAME_UPPER"
    return [s.same(size, more_after=upper) for s, size in zip(given, x.shape[2:], strict=True)]


def kernel(weights: Tensor, kernel_shape: Sequence[int]) -> Sequence[Size]:
    """The weights' spatial sizes, checked against the attribute that repeats them."""
    if not kernel_shape:
        return weights.shape[2:]
    stated = numbers(weights, "kernel_shape", kernel_shape, weights.rank - 2, least=1)
    for size, actual in zip(stated, weights.shape[2:], strict=True):
        weights.builder.same(size, actual, "kernel_shape has a size of {}, but the weights have {}")
    return stated


def numbers(x: Tensor, name: str, given: Sequence[int], count: int, *, least: int) -> list[int]:
    """An attribute of `count` numbers, which are all `least` by default."""
    values = list(given) or [least] * count
    if len(values) != count or any(value < least for value in values):
        raise x.builder.error(f"{name} must be {count} numbers of at least {least}, not {values}")
    return values
