"""Reading images at places that the model computes: grids, regions and deformed kernels.

Every index is clamped before it is used, so no coordinate, NaN included, reads out of bounds.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import Index, Op, Size
from tenfuse.frontends import views
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.composites.activations import clip
from tenfuse.frontends.composites.convolution import Slide, convolve_windows, windows
from tenfuse.frontends.composites.einsum import einsum
from tenfuse.frontends.composites.indexing import take_along_axis
from tenfuse.frontends.composites.normalization import split_axis, widen
from tenfuse.frontends.composites.resizing import (
    Filter,
    along,
    cubic_weight,
    restored,
    working,
)
from tenfuse.frontends.composites.shaping import unsqueeze
from tenfuse.frontends.computed_sizes import read_sizes
from tenfuse.frontends.primitives import (
    cast,
    elementwise,
    gather,
    reduce,
    scatter,
    where,
)

PADDINGS = ("zeros", "border", "reflection")
_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
# Coordinates are held within this, so that they convert to integers.
_FAR = 2.0**40
# Adaptive samples are over half a pixel apart, so no more than these lie within 1 of a pixel.
_SAMPLES_NEAR_A_PIXEL = 6


def grid_sample(x: Tensor, grid: Tensor, mode: str, padding: str, *, corners: bool) -> Tensor:
    """`grid` is [batch, *places, axes], from -1 to 1, with the last axis of `x` first."""
    if x.rank < 3 or grid.rank != x.rank or padding not in PADDINGS:
        raise x.builder.error(f"cannot sample rank {x.rank} at rank {grid.rank} with {padding!r}")
    grid = views.conform(grid, 0, x.shape[0], "there are {} images, but {} grids")
    grid = views.conform(grid, x.rank - 1, x.rank - 2, "there are {} axes, but {} coordinates")
    shape, places = (*x.shape[:2], *grid.shape[1:-1]), []
    for axis, size in enumerate(x.shape[2:]):
        share = views.slice_axis(widen(grid), -1, x.rank - 3 - axis, 1) + 1.0
        place = share / 2.0 * (size - 1) if corners else (share * size - 1.0) / 2.0
        places.append(views.reshape(place, views.with_dim(shape, 1, 1)))
    leading = [views.positions(x.builder, shape, axis) for axis in (0, 1)]
    y = _sample(working(x, Filter(mode)), leading, places, mode, padding, corners=corners)
    return restored(y, x.dtype)


def affine_grid(theta: Tensor, space: Sequence[Size], *, corners: bool) -> Tensor:
    """`theta` is [batch, axes, axes + 1]. The result is a grid for `grid_sample`."""
    wide, count = widen(theta), len(space)
    wide = views.reshape(wide, (*theta.shape[:1], *[1] * count, count, count + 1))
    total = views.slice_axis(wide, -1, count, 1)
    for axis, size in enumerate(map(expr.as_index, space)):
        steps = cast(theta.builder.iota(size) * 2, wide.dtype)
        line = steps / expr.maximum(size - 1, 1) if corners else (steps + 1.0) / size
        factor = views.slice_axis(wide, -1, count - 1 - axis, 1)
        total = total + factor * along(line - 1.0, axis + 1, wide.rank)
    return cast(views.reshape(total, total.shape[:-1]), theta.dtype)


def roi_align(
    x: Tensor, images: Tensor, bins: Sequence[tuple[Tensor, Tensor]], samples: int, combiner: Op
) -> Tensor:
    """Pools `samples` squared bilinear samples in each bin, to [regions, channels, rows, columns].

    `bins` has, for rows and for columns, where each bin starts and its size, as [regions, bins].
    With `MAX`, the four weighted corners of a sample compete on their own, as ONNX has it.
    """
    builder, places, inside = x.builder, [], x.builder.constant(True, DType.BOOL)
    shares = (cast(builder.iota(samples), x.dtype.arithmetic) + 0.5) / samples
    for axis, (start, size) in enumerate(bins):
        place = along(start, 0, 3) + along(size, 0, 3) * shares
        dims: list[Size] = [images.shape[0], 1, 1, 1, 1, 1]
        dims[2 + axis], dims[4 + axis] = start.shape[1], samples
        places.append(place := views.reshape(place, dims))
        inside = inside & (place >= -1) & (place <= x.shape[2 + axis])
    places = [clip(place, 0, size - 1) for place, size in zip(places, x.shape[2:], strict=True)]
    leading = [along(images, 0, 6), along(builder.iota(x.shape[1]), 1, 6)]
    value = _sample(widen(x), leading, places, "linear", "border", combiner=combiner)
    total = reduce(combiner, where(inside, value, 0.0), [4, 5])
    return cast(total / samples**2 if combiner is Op.ADD else total, x.dtype)


def adaptive_roi_align(x: Tensor, images: Tensor, bins: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """The mean of ceil(bin size) samples along each axis, as a weight for each row and column.

    The number of samples is a value, but the number that touch one pixel is bounded.
    """
    builder, weights, lines = x.builder, [], []
    for (start, size), extent in zip(bins, x.shape[2:], strict=True):
        start, size = along(start, 0, 4), along(size, 0, 4)
        count = elementwise(Op.CEIL, size)
        divisor = elementwise(Op.MAX, count, 1.0)
        step, pixel = size / divisor, along(cast(x.builder.iota(extent), size.dtype), 0, 2)
        first = elementwise(Op.FLOOR, (pixel - 1.0 - start) / step - 0.5)
        nearby = cast(x.builder.iota(_SAMPLES_NEAR_A_PIXEL), size.dtype)
        sample = where(first > 0, first, 0.0) + nearby
        place = start + (sample + 0.5) * step
        hat = 1.0 - elementwise(Op.ABS, clip(place, 0, extent - 1) - pixel)
        counts = (sample < count) & (place >= -1) & (place <= extent) & (hat > 0)
        weight = reduce(Op.ADD, where(counts, hat / divisor, 0.0), [3])
        # Every region takes as many lines as the one that touches most.
        touched, line = reduce(Op.MAX, elementwise(Op.NE, weight, 0.0), [1]), builder.iota(extent)
        low = reduce(Op.MIN, where(touched, line, extent), [1], keepdims=True)
        (length,) = read_sizes(reduce(Op.MAX, where(touched, line + 1 - low, 0), [0, 1]))
        length = expr.minimum(length, extent)
        lines.append(elementwise(Op.MIN, low, extent - length) + builder.iota(length))
        at = views.broadcast_to(unsqueeze(lines[-1], [1]), views.with_dim(weight.shape, 2, length))
        weights.append(take_along_axis(weight, at, 2))
    rows, columns = unsqueeze(lines[0], [2, 3]), unsqueeze(lines[1], [1, 3])
    chosen = gather(widen(x), [along(images, 0, 4), builder.iota(x.shape[1]), rows, columns])
    return cast(einsum("rhwc,rph,rqw->rcpq", [chosen, *weights]), x.dtype)


def deformable_convolve(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    offsets: Tensor,
    mask: Tensor | None,
    slides: Sequence[Slide],
    groups: int,
    offset_groups: int,
) -> Tensor:
    """`offsets` is [batch, offset_groups * taps * axes, *places], and `mask` lacks the axes."""
    builder, count, grouped = x.builder, len(slides), split_axis(widen(x), 1, offset_groups)
    regular = _window_places(builder, x.shape[2:], slides)
    space, taps = regular[0].shape[:count], regular[0].shape[count:]
    shape = (*grouped.shape[:3], *space, *taps)

    def taps_last(values: Tensor, parts: int) -> Tensor:
        values = views.reshape(widen(values), (*shape[:2], *taps, parts, *space))
        return views.transpose(values, (0, 1, *range(2 + count, len(shape)), *range(2, 2 + count)))

    places = [
        views.slice_axis(taps_last(offsets, count), 2, axis, 1)
        + cast(regular[axis] - slide.before, grouped.dtype)
        for axis, slide in enumerate(slides)
    ]
    leading = [views.positions(builder, shape, axis) for axis in range(3)]
    patches = _sample(grouped, leading, places, "linear", "zeros")
    patches = patches if mask is None else patches * taps_last(mask, 1)
    patches = views.reshape(patches, (*x.shape[:2], *space, *taps))
    return cast(convolve_windows(patches, widen(weights), bias, groups), x.dtype)


def fold(columns: Tensor, space: Sequence[Size], slides: Sequence[Slide]) -> Tensor:
    """Adds patches of [batch, channels * taps, places] up into an image."""
    builder, count = columns.builder, len(slides)
    places = _window_places(builder, space, slides)
    order = (*range(count, 2 * count), *range(count))
    places = [views.transpose(place, order) for place in places]
    taps = expr.product(slide.taps for slide in slides)
    builder.require(expr.less(0, taps), "a patch cannot have {} elements", taps)
    leading = (columns.shape[0], columns.shape[1] // taps)
    patches = views.reshape(cast(columns, columns.dtype.arithmetic), (*leading, *places[0].shape))
    padded = [s.before + size + s.after for s, size in zip(slides, space, strict=True)]
    image = views.broadcast_to(builder.constant(0, patches.dtype), (*leading, *padded))
    indices = [views.positions(builder, patches.shape, axis) for axis in (0, 1)]
    image = scatter(image, [*indices, *places], patches, Op.ADD)
    for axis, (slide, size) in enumerate(zip(slides, space, strict=True), 2):
        image = views.slice_axis(image, axis, slide.before, size)
    return cast(image, columns.dtype)


def _window_places(
    builder: Builder, space: Sequence[Size], slides: Sequence[Slide]
) -> list[Tensor]:
    """For each axis, where in the padded image each tap lies, as [*places, *taps]."""
    padded = [s.before + size + s.after for s, size in zip(slides, space, strict=True)]
    bare = [Slide(slide.taps, slide.stride, slide.dilation) for slide in slides]
    return [windows(views.positions(builder, padded, axis), bare) for axis in range(len(space))]


def _sample(
    x: Tensor,
    leading: Sequence[Tensor],
    places: Sequence[Tensor],
    mode: str,
    padding: str,
    *,
    corners: bool = False,
    combiner: Op = Op.ADD,
) -> Tensor:
    """x[*leading, *places], from the weighted pixels around. Each axis's taps are a first axis."""
    count, taps, rank = len(places), _TAPS[mode], places[0].rank + len(places)
    indices, weights, inside = list(leading), [], []
    for axis, (place, size) in enumerate(zip(places, x.shape[-count:], strict=True)):
        place = clip(place, -_FAR, _FAR)
        nearest = elementwise(Op.ROUND if taps == 1 else Op.FLOOR, place)
        offsets = along(x.builder.constant(np.arange(taps) - (taps - 1) // 2), axis, rank)
        pixel = cast(nearest, DType.INT64) + offsets
        inside.append((pixel >= 0) & (pixel < size))
        pixel = _reflected(pixel, size, corners) if padding == "reflection" else pixel
        indices.append(clip(pixel, 0, size - 1))
        distance = elementwise(Op.ABS, place - nearest - cast(offsets, place.dtype))
        weights.append(cubic_weight(distance, -0.75) if mode == "cubic" else 1.0 - distance)
    pixels = gather(x, indices)
    if taps > 1:
        pixels = pixels * cast(functools.reduce(Tensor.__mul__, weights), x.dtype)
    if padding == "zeros":
        pixels = where(functools.reduce(Tensor.__and__, inside), pixels, 0)
    if taps == 1:
        return views.reshape(pixels, pixels.shape[count:])
    return reduce(combiner, pixels, range(count))


def _reflected(place: Tensor, size: Index, corners: bool) -> Tensor:
    """Mirrored at the centers of the outer pixels if `corners`, and otherwise at their edges."""
    gap = 0 if corners else 1
    period = 2 * (size - 1 + gap)
    place = elementwise(Op.REM, elementwise(Op.MAX, place, -gap - place), period)
    return elementwise(Op.MIN, place, -place + (period - gap))
