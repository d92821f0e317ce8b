import numpy as np
import pytest
from support.one_node import OneNode, check_compiled, floats, integers

import tenfuse

SCORES, LABELS = floats(3, 5, 4), integers(np.int64, 3, 4, low=0, high=5)
WEIGHTS = np.abs(floats(5))
NODES = [
    *(
        OneNode("SoftmaxCrossEntropyLoss", SCORES, LABELS, WEIGHTS, outputs=2, reduction=reduction)
        for reduction in ("none", "sum", "mean")
    ),
    OneNode(
        "SoftmaxCrossEntropyLoss", SCORES, np.where(LABELS < 2, -100, LABELS), ignore_index=-100
    ),
    OneNode("NegativeLogLikelihoodLoss", SCORES, LABELS, WEIGHTS, ignore_index=3),
]


@pytest.mark.parametrize("node", NODES, ids=str)
def test_agrees_with_the_reference(node):
    node.check()


@pytest.mark.slow
def test_every_third_agrees_when_compiled():
    check_compiled(NODES[::3])


def test_a_label_out_of_range_is_an_error():
    with pytest.raises(tenfuse.InputError, match="out of range"):
        OneNode("SoftmaxCrossEntropyLoss", SCORES, LABELS + 5).run()
