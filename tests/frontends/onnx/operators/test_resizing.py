import itertools

import numpy as np
import pytest
from support.one_node import (
    Free,
    OneNode,
    check_compiled,
    fixed,
    floats,
    integers,
)

import tenfuse
from tenfuse.ir import graph as g

IMAGE = Free(floats(2, 3, 6, 5), 4)
ALIGNMENTS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners")
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")


def by_scales(*scales, x=IMAGE, **attributes):
    return OneNode("Resize", x, None, fixed([1, 1, *scales]), **attributes)


def by_sizes(*sizes, x=IMAGE, **attributes):
    return OneNode("Resize", x, None, None, fixed(sizes, np.int64), axes=[2, 3], **attributes)


NODES = [
    *(
        by_scales(2, 4, coordinate_transformation_mode=alignment, nearest_mode=rounding)
        for alignment, rounding in itertools.product(("half_pixel", "asymmetric"), ROUNDINGS)
    ),
    *(
        by_scales(1.75, 0.5, mode="linear", coordinate_transformation_mode=alignment)
        for alignment in (*ALIGNMENTS[:3], "asymmetric")
    ),
    *(by_sizes(1, 8, mode="linear", coordinate_transformation_mode=a) for a in ALIGNMENTS),
    by_sizes(4, 9, mode="cubic"),
    by_sizes(9, 4, mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5),
    by_sizes(3, 9, coordinate_transformation_mode="align_corners"),
    by_scales(0.5, 0.25, mode="linear", antialias=1, by_spec=True),
    by_scales(0.5, 2, mode="cubic", antialias=1, exclude_outside=1, by_spec=True),
    by_scales(0.5, 3, x=integers(np.uint8, 1, 2, 6, 5)),
    by_sizes(4, 4, x=Free(IMAGE.array, 2), keep_aspect_ratio_policy="not_larger", by_spec=True),
    OneNode(
        "Resize",
        IMAGE,
        Free(np.array([0.1, -0.2, 0.8, 1.1], np.float32), 0),
        None,
        fixed([4, 7], np.int64),
        axes=[2, 3],
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
        by_spec=True,
    ),
    OneNode("Resize", IMAGE, fixed([1, 1, 0.75, 1.5]), opset=10),
    OneNode("Upsample", IMAGE, fixed([1, 1, 2, 1.5]), opset=9, mode="linear"),
    OneNode("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 3.0, 2.0]),
]


@pytest.mark.parametrize("node", NODES, ids=str)
def test_agrees_with_the_reference(node):
    node.check()


@pytest.mark.slow
def test_every_third_agrees_when_compiled():
    check_compiled(NODES[::3])


@pytest.mark.parametrize(("rounding", "is_view"), [("round_prefer_floor", True), ("floor", False)])
def test_repeating_pixels_is_a_view(rounding, is_view):
    nodes = by_scales(2, 3, nearest_mode=rounding).graph().nodes
    assert all(isinstance(node.primitive, g.Input | g.View) for node in nodes) == is_view


def test_a_scale_means_the_fraction_that_it_was_rounded_from():
    x = np.arange(10, dtype=np.float32).reshape(1, 1, 10)
    assert by_scales(0.7, x=x).run()[0].shape == (1, 1, 7)


@pytest.mark.parametrize("scale", [0, -1, np.nan, np.inf])
def test_refuses_a_scale_without_meaning(scale):
    with pytest.raises(tenfuse.ModelError, match="cannot resize by"):
        by_scales(1, scale).run()
