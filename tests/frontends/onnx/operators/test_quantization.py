import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper
from support.one_node import Fixed, OneNode, check_compiled, fixed, floats, integers

import tenfuse
from tenfuse.ir import graph as g

X = floats(3, 10, 2) * 20
U8, I8 = np.uint8, np.int8


def scales(*shape):
    return np.asarray(np.abs(floats(*shape)) / 8 + 0.05, np.float32)


def stored(dtype, *shape):
    return integers(dtype, *shape, low=-60 if dtype is I8 else 0, high=61)


PER_TENSOR, PER_AXIS = (scales(), stored(I8)), (scales(10), stored(I8, 10))
BLOCKED = (scales(3, 3, 2), stored(I8, 3, 3, 2))
IMAGE, KERNEL = integers(U8, 2, 4, 6, 5), stored(I8, 6, 2, 3, 2)
WINDOW = {"group": 2, "pads": [1, 2, 0, 1], "strides": [2, 1]}
NODES = [
    OneNode("QuantizeLinear", X, scales()),
    OneNode("QuantizeLinear", X * 999, scales(), integers(np.int16)),
    *(OneNode("QuantizeLinear", X, *how) for how in (PER_TENSOR, PER_AXIS)),
    OneNode("QuantizeLinear", X, *BLOCKED, block_size=4),
    *(OneNode("DequantizeLinear", integers(I8, 3, 10, 2), *how) for how in (PER_TENSOR, PER_AXIS)),
    OneNode("DequantizeLinear", integers(I8, 3, 10, 2), *BLOCKED, block_size=4),
    *(OneNode("DynamicQuantizeLinear", x, outputs=3) for x in (X, np.abs(X), X * 0)),
    OneNode("MatMulInteger", integers(U8, 2, 3, 7), stored(I8, 7, 5), stored(U8), stored(I8, 5)),
    OneNode("MatMulInteger", integers(U8, 3, 7), integers(U8, 2, 7, 5), None, integers(U8)),
    OneNode("MatMulInteger", integers(I8, 7), stored(I8, 7, 5), integers(I8)),
    OneNode(
        "QLinearMatMul",
        *(integers(U8, 3, 7), scales(), integers(U8)),
        *(stored(I8, 7, 5), scales(5), stored(I8, 5)),
        *(fixed(3.1), fixed(100, U8)),
    ),
    OneNode("ConvInteger", IMAGE, Fixed(KERNEL), integers(U8), fixed(-3, I8), **WINDOW),
    OneNode(
        "QLinearConv",
        *(IMAGE, scales(), integers(U8)),
        *(Fixed(KERNEL), scales(6), Fixed(np.zeros(6, I8))),
        *(fixed(3.1), fixed(100, U8), integers(np.int32, 6, low=-999, high=999)),
        **WINDOW,
    ),
]


@pytest.mark.parametrize("node", NODES, ids=str)
def test_agrees_with_the_reference(node):
    node.check()


@pytest.mark.slow
def test_every_third_agrees_when_compiled():
    check_compiled(NODES[::3])


def test_products_do_not_saturate():
    (y,) = OneNode("MatMulInteger", np.full((1, 64), 255, U8), np.full((64, 1), 127, I8)).run()
    assert y.item() == 2072640


def test_each_row_may_have_its_zero_point():
    a, b, zero = integers(U8, 3, 3), integers(I8, 3, 4), integers(U8, 3)
    (y,) = OneNode("MatMulInteger", a, b, zero).run()
    np.testing.assert_array_equal(y, (a.astype(int) - zero[:, None]) @ b)


def test_the_contraction_reads_the_stored_integers():
    graph = OneNode(
        "MatMulInteger", integers(U8, 3, 300), integers(I8, 300, 2), stored(U8), stored(I8)
    ).graph()
    (product,) = (node for node in graph.nodes if isinstance(node.primitive, g.Contract))
    for operand in product.operands:
        assert isinstance(operand.primitive, g.Cast)
        assert operand.operands[0].dtype.bytes == 1


@pytest.mark.parametrize("precision", [None, "bfloat16"])
@pytest.mark.parametrize("depth", [256, 259])
def test_the_largest_sums_of_two_inputs_are_exact(depth, precision):
    a, b = np.full((40, depth), 255, U8), np.full((depth, 40), -128, I8)
    a[::2, 0], b[0, ::3] = 254, -127
    node = helper.make_node("MatMulInteger", ["a", "b", "", "zero"], ["y"])
    model = one_node_model(node, {"a": a, "b": b}, zero=I8(127))
    wanted = a.astype(np.int32) @ (b.astype(np.int32) - 127)
    got = tenfuse.compile(model, precision=precision).run({"a": a, "b": b})["y"]
    np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(("groups", "channels"), [(1, 3), (48, 1)])
def test_a_convolution_of_few_channels_is_exact(groups, channels):
    x, weights = integers(U8, 1, groups * channels, 40, 41), integers(I8, 48, channels, 3, 3)
    zeros = {"zero": U8(250), "zeros": integers(I8, 48)}
    node = helper.make_node("ConvInteger", ["x", "w", *zeros], ["y"], group=groups, pads=[1] * 4)
    padded = np.pad(x[0].astype(np.int32) - 250, [(0, 0), (1, 1), (1, 1)])
    patches = sliding_window_view(padded, (3, 3), (1, 2)).reshape(groups, channels, 40, 41, 3, 3)
    centered = weights.astype(np.int32) - zeros["zeros"][:, None, None, None]
    wanted = np.einsum("gchwij,gocij->gohw", patches, centered.reshape(groups, -1, channels, 3, 3))
    got = tenfuse.compile(one_node_model(node, {"x": x}, w=weights, **zeros)).run({"x": x})["y"]
    np.testing.assert_array_equal(got, wanted.reshape(1, 48, 40, 41), strict=True)


def one_node_model(node, feeds, **constants):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    weights = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    outputs = [helper.make_empty_tensor_value_info("y")]
    return helper.make_model(helper.make_graph([node], "one", inputs, outputs, weights))


def test_a_mask_keeps_hiding_after_calibration_gave_it_an_infinite_scale():
    mask = np.float32([0, -np.inf, 0])
    node = OneNode("QuantizeLinear", mask, fixed(np.inf), fixed(0, I8))
    np.testing.assert_array_equal(node.run()[0], [0, -128, 0])
    node.check()
