import numpy as np
import pytest
from support.one_node import OneNode, check_compiled, floats, integers

IMAGE = floats(2, 3, 10, 7)
WINDOWS = [
    {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1]},
    {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1},
    {"kernel_shape": [3, 3], "strides": [3, 4], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [2, 3], "dilations": [3, 2]},
    {"kernel_shape": [3, 4], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
]
NODES = [
    *(OneNode("MaxPool", IMAGE, outputs=2, **window) for window in WINDOWS),
    *(OneNode("AveragePool", IMAGE, **window) for window in WINDOWS),
    *(OneNode("AveragePool", IMAGE, count_include_pad=1, **window) for window in WINDOWS),
    OneNode("MaxPool", IMAGE, outputs=2, storage_order=1, **WINDOWS[0]),
    OneNode("MaxPool", integers(np.int8, 1, 2, 9), kernel_shape=[4], pads=[3, 3]),
    OneNode("LpPool", IMAGE, p=3, **WINDOWS[0]),
    *(OneNode(f"Global{kind}Pool", IMAGE) for kind in ("Average", "Max", "Lp")),
]


@pytest.mark.parametrize("node", NODES, ids=str)
def test_agrees_with_the_reference(node):
    node.check()


@pytest.mark.slow
def test_every_third_agrees_when_compiled():
    check_compiled(NODES[::3])


def test_a_nan_reaches_the_maximum():
    x = np.array([[[1, np.nan, 2, 3]]], np.float32)
    values, places = OneNode("MaxPool", x, outputs=2, kernel_shape=[2], strides=[2]).run()
    np.testing.assert_array_equal(values, [[[np.nan, 3]]])
    np.testing.assert_array_equal(places, [[[1, 3]]])
