import numpy as np
import pytest
from support.one_node import OneNode, check_compiled, fixed, floats


def suppression(boxes, scores, most, *thresholds, **attributes):
    limits = fixed([most], np.int64), *(np.array([x], np.float32) for x in thresholds)
    return OneNode("NonMaxSuppression", boxes, scores, *limits, **attributes)


BOXES, SCORES = floats(2, 150, 4), floats(2, 3, 150)
# Each box hides the next and no other, so whether one is kept depends on all before it.
CHAIN = (np.arange(150.0)[:, None] * [0, 1, 0, 1] + [0, 0, 1, 3]).astype(np.float32)[None]
NODES = [
    suppression(BOXES, SCORES, 1000, 0.4, -0.5),
    suppression(CHAIN, -np.arange(150, dtype=np.float32).reshape(1, 1, -1), 70, 0.4),
    suppression(BOXES, SCORES.round(), 20, 0.1),
    suppression(np.abs(BOXES), SCORES, 65, 0.6, 0.0, center_point_box=1),
    suppression(BOXES, SCORES, 5, 0.5, 99.0),
    suppression(BOXES, SCORES, 0, 0.5),
    *(
        OneNode("Pad", floats(2, 5, 4), fixed([0, 3, 0, 1, 2, 3], np.int64), mode=mode)
        for mode in ("reflect", "wrap", "edge")
    ),
]


@pytest.mark.parametrize("node", NODES, ids=str)
def test_agrees_with_the_reference(node):
    node.check()


@pytest.mark.slow
def test_agrees_when_compiled():
    check_compiled([NODES[0], *NODES[-3:]])
