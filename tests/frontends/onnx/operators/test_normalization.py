import numpy as np
import pytest
from support.one_node import OneNode, check_compiled, floats

X = floats(2, 6, 5, 3)
SCALE, BIAS = floats(6), floats(6, seed=1)
NODES = [
    *(
        OneNode(op, X, opset=opset, axis=1)
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for opset in (11, 13)
    ),
    OneNode("LogSoftmax", np.zeros((2, 17), np.float32)),
    OneNode("LayerNormalization", X, floats(5, 3), floats(5, 3, seed=1), axis=2, outputs=3),
    OneNode("RMSNormalization", X, floats(3), opset=23, epsilon=0.1),
    OneNode("SimplifiedLayerNormalization", X, floats(3), opset=14, axis=-1, epsilon=0.1),
    OneNode("InstanceNormalization", X, SCALE, BIAS),
    OneNode("GroupNormalization", X, SCALE, BIAS, num_groups=2, by_spec=True),
    OneNode("BatchNormalization", X, SCALE, BIAS, floats(6, seed=2), np.abs(SCALE)),
    OneNode("MeanVarianceNormalization", X, opset=9, axes=[0, 2]),
    OneNode("LpNormalization", X, axis=1, p=1),
    OneNode("LRN", X, size=3, alpha=0.5),
]


@pytest.mark.parametrize("node", NODES, ids=str)
def test_agrees_with_the_reference(node):
    node.check()


@pytest.mark.slow
def test_every_third_agrees_when_compiled():
    check_compiled(NODES[::3])


def test_the_variance_does_not_cancel():
    x = np.arange(40000, 40004, dtype=np.float32)
    (y,) = OneNode("LayerNormalization", x, np.ones_like(x)).run()
    np.testing.assert_allclose(y, [-1.3416, -0.4472, 0.4472, 1.3416], rtol=1e-4)


def test_the_log_of_a_near_certainty_is_not_zero():
    (y,) = OneNode("LogSoftmax", np.array([0, -20], np.float32)).run()
    np.testing.assert_allclose(y, [-np.exp(-20), -20], rtol=1e-6)
