import numpy as np
import pytest
from support.one_node import OneNode, check_compiled, floats, integers

from tenfuse.ir import graph as g

QUERY, KEY, VALUE = floats(2, 6, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 4)
PAST = floats(2, 2, 4, 8), floats(2, 2, 4, 4)
ANGLES = floats(9, 3), floats(9, 3, seed=1)
POSITIONS = integers(np.int64, 2, 3, low=0, high=9)


def attention(*inputs, **attributes):
    return OneNode("Attention", *inputs, opset=25, by_spec=True, **attributes)


NODES = [
    attention(QUERY, KEY, VALUE),
    attention(QUERY, KEY, VALUE, floats(3, 5) > 0, is_causal=1, scale=0.3),
    attention(
        QUERY,
        KEY,
        VALUE,
        floats(2, 6, 3, 9),
        *PAST,
        softcap=1.5,
        outputs=4,
        qk_matmul_output_mode=2,
    ),
    attention(QUERY, KEY, VALUE, None, *PAST, is_causal=1, left_window_size=2, outputs=3),
    attention(QUERY, KEY, VALUE, floats(3, 4), None, None, np.array([4, 2]), is_causal=1),
    attention(floats(2, 3, 12), floats(2, 5, 4), floats(2, 5, 7), q_num_heads=3, kv_num_heads=1),
    *(
        OneNode(
            "RotaryEmbedding",
            QUERY,
            *ANGLES,
            POSITIONS,
            opset=23,
            rotary_embedding_dim=6,
            interleaved=interleaved,
        )
        for interleaved in (0, 1)
    ),
    OneNode(
        "RotaryEmbedding", floats(2, 3, 12), *(a[POSITIONS] for a in ANGLES), opset=23, num_heads=2
    ),
]


@pytest.mark.parametrize("node", NODES, ids=str)
def test_agrees_with_the_reference(node):
    node.check()


@pytest.mark.slow
def test_every_third_agrees_when_compiled():
    check_compiled(NODES[::3])


def test_a_query_that_sees_nothing_yields_zeros():
    mask = np.zeros((3, 130), np.float32)
    mask[0, :-1], mask[1], mask[2] = -np.inf, -1e6, -np.inf
    value = np.ones((1, 1, 130, 1), np.float32)
    (y,) = attention(floats(1, 1, 3, 4), floats(1, 1, 130, 4), value, mask).run()
    np.testing.assert_allclose(y.ravel(), [1, 1, 0], rtol=1e-6)


def test_shared_keys_are_not_repeated():
    nodes = NODES[0].graph(free=False).nodes
    scores = next(node for node in nodes if isinstance(node.primitive, g.Contract))
    assert isinstance(scores.operands[1].primitive, g.Input)
