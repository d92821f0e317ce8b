"""Operators that read or write images at computed places."""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Op
from tenfuse.frontends import known, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import sampling
from tenfuse.frontends.composites.normalization import widen
from tenfuse.frontends.onnx import sliding
from tenfuse.frontends.onnx.registry import Call, operator
from tenfuse.frontends.primitives import cast, elementwise


@operator("GridSample", domain="com.microsoft")
@operator("GridSample", since=16)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    """Before opset 20 the modes are called bilinear and bicubic."""
    mode = mode.removeprefix("bi")
    return sampling.grid_sample(x, grid, mode, padding_mode, corners=bool(align_corners))


@operator("AffineGrid", since=20)
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    space = known.sizes(size, "the size")[2:]
    return sampling.affine_grid(theta, space, corners=bool(align_corners))


@operator("RoiAlign", since=10)
def roi_align(
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    call: Call,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    if (x.rank, regions.rank, images.rank) != (4, 2, 1) or mode.lower() not in ("avg", "max"):
        raise x.builder.error("needs inputs of ranks 4, 2 and 1, and the mode avg or max")
    default = "half_pixel" if call.opset >= 16 else "output_half_pixel"
    centered = (coordinate_transformation_mode or default) == "half_pixel"
    regions = views.conform(regions, 0, images.shape[0], "there are {} indices for {} regions")
    corners = widen(regions) * spatial_scale - (0.5 if centered else 0.0)
    bins = []
    for column, count in ((1, output_height), (0, output_width)):
        start, end = (views.slice_axis(corners, 1, place, 1) for place in (column, column + 2))
        size = (end - start if centered else elementwise(Op.MAX, end - start, 1.0)) / count
        steps = cast(x.builder.iota(views.natural(x.builder, count)), size.dtype)
        bins.append((start + steps * size, size))
    combiner = Op.ADD if mode.lower() == "avg" else Op.MAX
    if sampling_ratio > 0:
        return sampling.roi_align(x, images, bins, sampling_ratio, combiner)
    if combiner is Op.MAX:
        raise UnsupportedError(x.builder.blame("the mode max needs a positive sampling_ratio"))
    return sampling.adaptive_roi_align(x, images, bins)


@operator("DeformConv", since=19)
def deform_conv(
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    slides = sliding.slides(x, sliding.kernel(weights, kernel_shape), strides, dilations, pads)
    return sampling.deformable_convolve(
        x, weights, bias, offsets, mask, slides, group, offset_group
    )


@operator("Col2Im", since=18)
def col2im(
    columns: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    if columns.rank != 3:
        raise columns.builder.error(f"the columns must have rank 3, not {columns.rank}")
    space = known.sizes(image_shape, "the image's shape")
    image = views.broadcast_to(columns.builder.constant(0.0), (1, 1, *space))
    taps = known.sizes(block_shape, "the block's shape")
    return sampling.fold(columns, space, sliding.slides(image, taps, strides, dilations, pads))
