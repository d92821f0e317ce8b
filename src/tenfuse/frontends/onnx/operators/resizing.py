"""Resize, and Upsample before it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from tenfuse.expr import ZERO, product
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import resizing
from tenfuse.frontends.composites.resizing import Filter, Stretch
from tenfuse.frontends.onnx.registry import operator


@operator("Upsample", since=7)
def upsample_by_attribute(x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Tensor:
    y = x
    for stretch in _by_scales(x, range(x.rank), scales):
        # These opsets leave the rounding open. Their exporters expect what ONNX Runtime does.
        rounding = "ceil" if scales[stretch.axis] < 1 else "floor"
        y = resizing.resize(y, [stretch], "asymmetric", Filter(mode.removeprefix("bi"), rounding))
    return y


@operator("Upsample", since=9)
@operator("Resize", since=10)
def upsample(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    return upsample_by_attribute(x, scales=_floats(scales), mode=mode)


@operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    axes = [views.axis_of(x, axis) for axis in axes or range(x.rank)]
    if len(set(axes)) != len(axes):
        raise x.builder.error(f"the axes {axes} repeat")
    if sizes is not None and product(sizes.shape) is not ZERO:
        stretches = _by_sizes(x, axes, sizes, keep_aspect_ratio_policy)
    else:
        stretches = _by_scales(x, axes, [] if scales is None else _floats(scales))
    kernel = Filter(mode, nearest_mode, bool(antialias), cubic_coeff_a, bool(exclude_outside))
    if coordinate_transformation_mode != "tf_crop_and_resize":
        return resizing.resize(x, stretches, coordinate_transformation_mode, kernel)
    if roi is None:
        raise x.builder.error("tf_crop_and_resize needs the input roi")
    roi = views.reshape(roi, [2 * len(axes)])
    ends = [views.reshape(views.slice_axis(roi, 0, n, 1), ()) for n in range(2 * len(axes))]
    crops = list(zip(stretches, ends[: len(axes)], ends[len(axes) :], strict=True))
    return resizing.crop_and_resize(x, crops, kernel, extrapolation_value)


def _floats(scales: Tensor) -> list[float]:
    return [float(scale) for scale in known.array(scales, "the scales").flat]


def _by_scales(x: Tensor, axes: Sequence[int], scales: Sequence[float]) -> list[Stretch]:
    if len(scales) != len(axes):
        raise x.builder.error(f"there are {len(scales)} scales for {len(axes)} axes")
    return [resizing.scaled(x, axis, scale) for axis, scale in zip(axes, scales, strict=True)]


def _by_sizes(x: Tensor, axes: Sequence[int], sizes: Tensor, policy: str) -> list[Stretch]:
    lengths = known.sizes(sizes, "the sizes")
    if len(lengths) != len(axes):
        raise x.builder.error(f"there are {len(lengths)} sizes for {len(axes)} axes")
    if policy == "stretch":
        return list(map(Stretch, axes, lengths))
    if policy not in ("not_larger", "not_smaller"):
        raise x.builder.error(f"keep_aspect_ratio_policy cannot be {policy!r}")
    what = "a size that keeps its aspect ratio"
    have = [known.fixed(x.builder, x.shape[axis], what) for axis in axes]
    want = [known.fixed(x.builder, length, what) for length in lengths]
    if min(*have, *want) < 1:
        raise x.builder.error("an empty tensor has no aspect ratio")
    scale = (min if policy == "not_larger" else max)(map(Fraction, want, have))
    return [
        Stretch(axis, math.floor(scale * size + Fraction(1, 2)), scale)
        for axis, size in zip(axes, have, strict=True)
    ]
