import numpy as np
import pytest
from support.onnx_text import floats, parse

import tenfuse


def refusal(model, **shapes):
    with pytest.raises(tenfuse.InputError) as caught:
        model.run({name: np.zeros(shape, np.float32) for name, shape in shapes.items()})
    return str(caught.value)


@pytest.fixture(scope="module")
def encoder():
    """It adds as many of 512 positions as there are tokens."""
    graph = """(float[batch, length] tokens, float[batch, length] mask) => (float[b, n] y) {
        length = Shape<start = 1>(tokens)
        used = Slice(positions, zero, length)
        placed = Add(tokens, used)
        y = Mul(placed, mask)
    }"""
    return tenfuse.compile(parse(graph, positions=floats(512), zero=[0]))


@pytest.mark.parametrize("shape", [(1, 600), (600, 600), (2, 513), (3, 100_000)])
def test_too_many_tokens(encoder, shape):
    message = refusal(encoder, tokens=shape, mask=shape)
    assert message.startswith(f"axis 1 of the input 'tokens' is {shape[1]}, and may be at most 512")
    assert "min(" not in message


@pytest.mark.parametrize(("mask", "axis"), [((2, 300), 1), ((3, 7), 0)])
def test_inputs_that_do_not_match(encoder, mask, axis):
    assert refusal(encoder, tokens=(2, 7), mask=mask).startswith(
        f"axis {axis} of the input 'tokens' is {(2, 7)[axis]}, "
        f"but axis {axis} of the input 'mask' is {mask[axis]}"
    )


def test_a_signal_shorter_than_its_window():
    graph = "(float[1, 1, n] x) => (float[1, 1, m] y) { y = Conv(x, w) }"
    message = refusal(tenfuse.compile(parse(graph, w=floats(1, 1, 400))), x=(1, 1, 20))
    assert message.startswith("axis 2 of the input 'x' is 20, and must be at least 400")


def test_a_size_that_must_be_a_multiple():
    graph = "(float[n] x) => (float[m, 32] y) { y = Reshape(x, shape) }"
    message = refusal(tenfuse.compile(parse(graph, shape=[-1, 32])), x=(100,))
    assert message.startswith(
        "axis 0 of the input 'x' is 100, and the nearest that fit are 96 and 128"
    )
