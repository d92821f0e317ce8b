import itertools
import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from tenfuse import expr
from tenfuse.expr import ONE, ZERO, Var, at_most, constant, less, size, substitute

n, m = size("n"), size("m")
i, j, k = Var("i", n).index, Var("j", m).index, Var("k", constant(6)).index
LEAVES = {"n": n, "m": m, "i": i, "j": j, "k": k}

# Each operator on indices, and on plain numbers.
OPERATORS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "min": (expr.minimum, min),
    "max": (expr.maximum, max),
    "<": (less, lambda a, b: int(a < b)),
    "==": (expr.equal, lambda a, b: int(a == b)),
}
divisors = st.sampled_from(
    [2, 3, 4, 6, 12, "n", "m", ("*", "n", "m"), ("*", 2, "m"), ("+", "n", 1), ("+", "n", "m")]
)
trees = st.recursive(
    st.sampled_from(sorted(LEAVES)) | st.integers(-4, 12),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "+", "-", "*", "*", "min", "max", "<", "=="]), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, divisors)
    ),
    max_leaves=8,
)
POINTS = [
    {"n": a, "m": b, "i": x, "j": y, "k": z}
    for a, b in [(1, 1), (1, 4), (3, 2), (7, 13)]
    for x, y, z in itertools.product({0, a // 2, a - 1}, {0, b - 1}, (0, 2, 5))
]


def compute(tree, leaves, plain):
    if isinstance(tree, tuple):
        operands = (compute(operand, leaves, plain) for operand in tree[1:])
        return OPERATORS[tree[0]][plain](*operands)
    if isinstance(tree, str):
        return leaves[tree]
    return tree if plain else constant(tree)


def evaluate(index, point):
    return index.evaluate({LEAVES[name].variable: value for name, value in point.items()})


@settings(max_examples=600, deadline=None, derandomize=True)
@given(trees)
def test_simplified_index_has_the_plain_value(tree):
    index = compute(tree, LEAVES, plain=False)
    for point in POINTS:
        assert evaluate(index, point) == compute(tree, point, plain=True)


@settings(max_examples=400, deadline=None, derandomize=True)
@given(trees, trees)
def test_what_is_proven_holds(a, b):
    if at_most(compute(a, LEAVES, plain=False), compute(b, LEAVES, plain=False)):
        for point in POINTS:
            assert compute(a, point, plain=True) <= compute(b, point, plain=True)


def test_a_flat_index_comes_apart():
    flat = (i * m + j) * 6 + k
    assert (flat // (m * 6), flat // 6 % m, flat % 6) == (i, j, k)


def test_a_divisor_may_be_a_sum():
    position = Var("p", n + m).index
    assert (k * (n + m) + position) // (n + m) is k


def test_quotient_and_remainder_recombine():
    x = Var("x", n * 384).index
    assert x // 384 * 384 + x // 32 % 12 * 32 + x % 32 is x


def test_a_strided_window_stays_in_range():
    position = Var("p", (n - 3) // 2 + 1).index * 2 + Var("t", constant(3)).index
    assert less(position, n) is ONE
    assert less(position, n - 1).value is None


def test_substitution_simplifies_again():
    x = Var("x", constant(24))
    assert substitute(x.index // 6 - 3, {x: k + 18}) is ZERO
