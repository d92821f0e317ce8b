import itertools

import numpy as np
import pytest
from support.one_node import (
    Fixed,
    OneNode,
    check_compiled,
    fixed,
    floats,
)

IMAGE = floats(2, 4, 9, 7)
GRID = floats(2, 3, 5, 2) * 1.5
REGIONS = np.array([[1, 0.5, 12, 15], [-5, -4, 20, 30], [3, 3, 3.2, 4]], np.float32)


def roi_align(**attributes):
    images = np.array([1, 0, 1])
    sizes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    return OneNode("RoiAlign", IMAGE, REGIONS, images, **sizes, **attributes)


NODES = [
    *(
        OneNode("GridSample", IMAGE, GRID, mode=mode, padding_mode=padding, align_corners=corners)
        for mode, padding, corners in [
            *itertools.product(["linear", "nearest"], ["zeros", "border", "reflection"], [0, 1]),
            ("cubic", "zeros", 0),
            ("cubic", "reflection", 1),
        ]
    ),
    OneNode("GridSample", floats(1, 2, 3, 4, 5), floats(1, 2, 3, 2, 3)),
    OneNode("GridSample", IMAGE, GRID, opset=16, mode="bilinear"),
    OneNode("AffineGrid", floats(2, 2, 3), fixed([2, 1, 4, 5], np.int64)),
    OneNode("AffineGrid", floats(1, 3, 4), fixed([1, 1, 2, 4, 3], np.int64), align_corners=1),
    roi_align(),
    roi_align(opset=10),
    roi_align(sampling_ratio=2),
    roi_align(sampling_ratio=3, mode="max", by_spec=True),
    OneNode(
        "DeformConv",
        IMAGE,
        Fixed(floats(6, 2, 2, 3)),
        floats(2, 24, 5, 5),
        Fixed(floats(6)),
        floats(2, 12, 5, 5),
        group=2,
        offset_group=2,
        strides=[2, 1],
        pads=[1, 0, 1, 0],
    ),
    OneNode(
        "Col2Im",
        floats(2, 18, 12),
        fixed([6, 7], np.int64),
        fixed([2, 3], np.int64),
        strides=[2, 1],
        dilations=[1, 2],
        pads=[1, 0, 0, 1],
    ),
]


@pytest.mark.parametrize("node", NODES, ids=str)
def test_agrees_with_the_reference(node):
    node.check()


@pytest.mark.slow
def test_every_third_agrees_when_compiled():
    check_compiled(NODES[::3])


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_no_coordinate_reads_out_of_bounds(padding):
    grid = np.array([[[[np.nan, 0], [np.inf, -np.inf], [3e38, -3e38]]]], np.float32)
    (y,) = OneNode(
        "GridSample", np.ones((1, 1, 4, 3), np.float32), grid, padding_mode=padding
    ).run()
    np.testing.assert_array_equal(y[0, 0, 0, 1:], padding != "zeros")
