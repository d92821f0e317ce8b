import numpy as np
import pytest
from support.one_node import Fixed, Free, OneNode, check_compiled, floats

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
LENGTHS = np.array([2, 4, 0], np.int32)


def layer(op, *, lengths=None, bare=False, **attributes):
    ways, width = 1 + (attributes.get("direction") == "bidirectional"), 5 * GATES[op]
    states = 1 + (op == "LSTM")
    x, state = floats(4, 3, 6), (ways, 3, 5)
    if attributes.get("layout"):
        x, state = floats(3, 4, 6), (3, ways, 5)
    inputs = [Free(x, 0), Fixed(floats(ways, width, 6)), Fixed(floats(ways, width, 5))]
    if not bare:
        inputs += [floats(ways, 2 * width), lengths]
        inputs += [floats(*state, seed=seed) for seed in range(states)]
        inputs += [floats(ways, 15)] * (op == "LSTM")
    return OneNode(op, *inputs, outputs=1 + states, hidden_size=5, **attributes)


NODES = [
    *(layer(op, bare=True) for op in GATES),
    *(layer(op, lengths=LENGTHS, direction="bidirectional") for op in GATES),
    layer("GRU", linear_before_reset=1, direction="reverse", clip=0.7),
    layer("LSTM", input_forget=1, clip=0.7),
    layer("LSTM", layout=1, by_spec=True),
    layer(
        "LSTM",
        activations=["HardSigmoid", "LeakyRelu", "Softsign"],
        activation_alpha=[0.3, 0.1],
        activation_beta=[0.4],
    ),
]


@pytest.mark.parametrize("node", NODES, ids=str)
def test_agrees_with_the_reference(node):
    node.check()


@pytest.mark.slow
def test_every_third_agrees_when_compiled():
    check_compiled(NODES[::3])
