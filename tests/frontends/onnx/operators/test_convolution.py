import pytest
from support.one_node import Fixed, OneNode, check_compiled, floats

import tenfuse
from tenfuse.ir import graph as g

IMAGE = floats(2, 4, 9, 7)


def conv(shape, x=IMAGE, **attributes):
    return OneNode("Conv", x, Fixed(floats(*shape)), Fixed(floats(shape[0])), **attributes)


def transposed(shape, x=IMAGE, **attributes):
    bias = floats(shape[1] * attributes.get("group", 1))
    return OneNode("ConvTranspose", x, Fixed(floats(*shape)), Fixed(bias), **attributes)


NODES = [
    conv((6, 4, 3, 2), pads=[1, 0, 2, 1], strides=[2, 1], dilations=[1, 2]),
    conv((6, 2, 3, 2), group=2),
    conv((8, 1, 3, 3), group=4, auto_pad="SAME_UPPER", strides=[2, 3]),
    conv((3, 4, 2, 4), auto_pad="SAME_LOWER"),
    conv((3, 4, 3), floats(2, 4, 11), auto_pad="VALID"),
    conv((3, 2, 2, 1, 3), floats(1, 2, 4, 3, 5), pads=[1, 0, 1, 0, 0, 1]),
    OneNode("Conv", IMAGE, floats(5, 4, 2, 3)),
    transposed((4, 3, 2, 2), strides=[2, 2]),
    transposed((4, 3, 3, 5), strides=[2, 3], pads=[1, 2, 0, 1], output_padding=[1, 2]),
    transposed((4, 3, 3, 2), strides=[2, 4], dilations=[3, 2], group=2),
    transposed((4, 2, 1, 2), strides=[3, 3]),
    transposed((4, 2, 3, 4), strides=[2, 2], auto_pad="SAME_UPPER"),
    transposed((4, 2, 3, 4), strides=[2, 2], auto_pad="SAME_LOWER"),
    transposed((4, 2, 3, 3), strides=[2, 2], output_shape=[18, 14]),
    transposed((4, 2, 16), floats(1, 4, 5), strides=[8], pads=[4, 4]),
]


@pytest.mark.parametrize("node", NODES, ids=str)
def test_agrees_with_the_reference(node):
    node.check()


@pytest.mark.slow
def test_every_third_agrees_when_compiled():
    check_compiled(NODES[::3])


def test_a_transposed_convolution_moves_no_data_by_index():
    primitives = {type(node.primitive) for node in NODES[8].graph().nodes}
    assert g.Contract in primitives
    assert not primitives & {g.Gather, g.Scatter}


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (conv((6, 3, 3, 2)), "must agree"),
        (conv((6, 4, 10, 2)), "a window of 10"),
        (conv((6, 1, 3, 2), group=3), "3 equal parts"),
        (conv((6, 4, 3, 2), strides=[0, 1]), "strides must be"),
        (conv((6, 4, 3, 2), kernel_shape=[3, 3]), "kernel_shape"),
    ],
    ids=str,
)
@pytest.mark.parametrize("free", [False, True])
def test_refuses_what_does_not_fit(node, message, free):
    with pytest.raises(tenfuse.Error, match=message):
        node.run(free=free)
