import numpy as np
import pytest
from support.one_node import OneNode, check_compiled, floats

import tenfuse

SHAPES = {
    "bij,bjk->bik": [(2, 3, 4), (2, 4, 5)],
    "ij, jk, k -> i": [(2, 3), (3, 4), (4,)],
    "ji": [(2, 3)],
    "iij->ji": [(3, 3, 2)],
    "ii": [(3, 3)],
    "i,j": [(2,), (3,)],
    "ab,cb->": [(2, 3), (4, 3)],
    "...ij,...j->...i": [(2, 5, 3, 4), (2, 5, 4)],
    "a...b,Bb": [(2, 5, 3), (4, 3)],
}
NODES = [
    OneNode("Einsum", *(floats(*shape) for shape in shapes), equation=equation, by_spec=True)
    for equation, shapes in SHAPES.items()
]


@pytest.mark.parametrize("node", NODES, ids=str)
def test_agrees_with_the_reference(node):
    node.check()


@pytest.mark.slow
def test_every_third_agrees_when_compiled():
    check_compiled(NODES[::3])


def test_dims_of_one_broadcast():
    a, b = floats(2, 1, 3, 4), floats(5, 4, 1)
    (y,) = OneNode("Einsum", a, b, equation="...ij,...jk->...ik").run(free=False)
    np.testing.assert_allclose(y, a @ b, rtol=1e-5)


@pytest.mark.parametrize("equation", ["ij,jk", "i", "ijk", "ij->k", "ij->ii", "i.j", "ii", "i1"])
def test_refuses_a_wrong_equation(equation):
    with pytest.raises(tenfuse.ModelError):
        OneNode("Einsum", floats(2, 3), equation=equation).run(free=False)
