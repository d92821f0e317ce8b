"""Each traced function against NumPy itself, through the graph's evaluator."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support.evaluated import evaluated
from support.numpy_cases import EXPRESSIONS, arguments, assert_same, function_of

import tenfuse
from tenfuse.frontends.numpy.ufuncs import _UFUNCS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TYPES = "bool int8 uint8 int32 int64 uint64 float16 float32 float64".split()  # noqa: SIM905
REFUSALS = (TypeError, ValueError, OverflowError, IndexError)


def agree(function, *values, tolerance=1e-5):
    """Both give the same results and leave the same arguments, or both refuse."""
    ours, theirs = ([x.copy() if hasattr(x, "copy") else x for x in values] for _ in range(2))
    with evaluated():
        try:
            expected = function(*theirs)
        except REFUSALS:
            with pytest.raises((*REFUSALS, tenfuse.InputError)):
                tenfuse.jit(function)(*ours)
        else:
            assert_same([tenfuse.jit(function)(*ours), ours], [expected, theirs], tolerance)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_one_trace_serves_two_sizes(expression):
    function = function_of(expression)
    with evaluated() as graphs:
        compiled = tenfuse.jit(function)
        for sizes in ((3, 4, 5), (4, 6, 7)):
            assert_same(compiled(*arguments(*sizes)), function(*arguments(*sizes)))
    assert len(graphs) == 1


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if "float" in dtype:
        return np.array([0, -0.0, 0.1, 1, -1, 2.5, -7, 8, 1000, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    return np.append(
        np.array([limits.min, limits.max], dtype), np.array([0, 1, 2, 3, -1, -7]).astype(dtype)
    )


@pytest.mark.parametrize("ufunc", [u for u in _UFUNCS if not u.signature], ids=lambda u: u.__name__)
def test_ufuncs_on_edge_values(ufunc):
    pairs = [(t, t) for t in TYPES] + [("int64", "uint64"), ("int8", "float32"), ("bool", "uint8")]
    for types in pairs if ufunc.nin == 2 else itertools.product(TYPES):
        values = [edge_values(dtype) for dtype in types]
        if ufunc is np.power and values[1].dtype.kind == "i":
            values[1] = np.maximum(values[1], 0)
        if ufunc is np.reciprocal and values[0].dtype.kind != "f":
            values[0] = values[0][values[0] != 0]  # NumPy leaves 1 // 0 to the processor.
        half = set(types) <= {"bool", "int8", "uint8", "float16"}
        agree(lambda *xs: ufunc(xs[0][:, None], *xs[1:]), *values, tolerance=2e-3 if half else 1e-6)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_filters_of_every_length(function, mode):
    for first, second in itertools.product(range(1, 5), repeat=2):
        agree(lambda a, v: function(a, v, mode), np.arange(first) + 1, 10 ** np.arange(second))


@pytest.mark.parametrize("mode", ["full", "same"])
@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_an_infinite_tap_stays_out_of_the_ends_that_it_does_not_reach(function, mode):
    for length, place in ((2, 0), (2, 1), (3, 0), (4, 3)):
        taps = np.where(np.arange(length) == place, np.inf, 1)
        agree(lambda a, v: (function(a, v, mode), function(v, a, mode)), np.arange(1.0, 6), taps)


# What an infinity becomes as an integer is up to the processor.
@pytest.mark.parametrize("expression", [x for x in EXPRESSIONS if "astype" not in x])
def test_infinities_and_nan_are_numpys(expression):
    random, values = np.random.default_rng(len(expression)), arguments(3, 4, 5)
    for x in values[:3]:
        odd = random.random(x.shape) < 0.2
        x[odd] = random.choice([np.inf, np.inf, -np.inf, np.nan, -0.0], odd.sum())
    agree(function_of(expression), *values)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32"])
def test_the_first_extreme_of_a_long_row(dtype):
    compiled = tenfuse.jit(
        function := lambda x: (x.argmax(1), x.argmin(-1, keepdims=True), x.argmax())
    )
    with evaluated():
        for length in (20_000, 16_384, 1025, 7):
            x = np.zeros((4, length), dtype)
            x[0, [length // 2, -1]], x[1, -1], x[2] = (
                1,
                edge_values(dtype)[-1],
                edge_values(dtype)[0],
            )
            assert_same(compiled(x), function(x))


@pytest.mark.parametrize(
    "statement", ["x[1:-1, 1:] += x[2:, :-1] * x[0, 1:] - 2", "x[:, :-1] = x[:, 1:] > 9"]
)
def test_a_formula_written_over_most_of_an_array(statement):
    agree(lambda x: exec(statement, {"x": x}), np.arange(130).reshape(13, 10))


def test_a_median_of_none_or_of_huge_elements():
    agree(lambda x: (np.median(x), np.median(x, 0), np.median(x, 1)), np.zeros((0, 3), "f"))
    agree(np.median, np.full(3, 3e38, "f"))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searches_of_every_length(side):
    values = edge_values("float32")
    for length in range(len(values)):
        agree(lambda a, v: np.searchsorted(a, v, side), np.sort(values[::-1][:length]), values)
    for length in (128, 129, 255, 256, 700):
        agree(lambda a, v: np.searchsorted(a, v, side), np.sort(np.resize(values, length)), values)


@pytest.mark.parametrize("length", [0, 1, 128, 129])
def test_membership_in_short_and_long_tables(length):
    values = edge_values("float32")
    agree(np.isin, values, np.resize(values[::2], length))
    agree(lambda x, y: np.isin(x, y, invert=True), np.arange(300), np.arange(length) * 3 % 257)


def test_values_out_of_range_are_refused():
    agree(lambda x, q: np.quantile(x, q), np.arange(3.0), np.array([0.5, 1.01]))
    for flat in (-1, 6):
        agree(lambda flat: np.unravel_index(flat, (2, 3)), np.array([flat]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.bincount(x.astype(int) - 1), "negative"),
        (lambda x: np.repeat(x, x.astype(int) - 1), "negative"),
        (lambda x: np.histogram(x / x), "finite"),
        (lambda x: np.histogram(x, -x), "must rise"),
        (lambda x: np.digitize(x, x % 2), "rise or fall"),
        (lambda x: np.nanargmax(x + np.nan), "NaN"),
        (lambda x: x[x > 9].max(), "so few"),
        (lambda x: x[x > 0][2], "out of bounds"),
    ],
)
def test_values_that_numpy_refuses_fail_the_call(function, message):
    with pytest.raises((ValueError, IndexError)):
        function(np.arange(3.0))
    with evaluated(), pytest.raises(tenfuse.InputError, match=message):
        tenfuse.jit(function)(np.arange(3.0))


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
@pytest.mark.parametrize("limits", [None, (-0.7, 2.3), (1, 1)])
def test_elements_on_an_edge_fall_in_numpys_bin(dtype, limits):
    edges = np.histogram_bin_edges(np.array([-0.7, 2.3], dtype), 30, limits).astype(dtype)
    x = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9)]).astype(dtype)
    agree(lambda x: np.histogram(x, 30, limits), x, tolerance=0)


def test_scipys_activations():
    special = pytest.importorskip("scipy.special")
    for dtype in ("int8", "float32", "float64"):
        agree(lambda x: (special.erf(x), special.expit(x)), edge_values(dtype))


BINARY = "add subtract multiply divide floor_divide remainder maximum less equal bitwise_and"
operands = st.one_of(
    st.sampled_from([True, 0, 3, -2, 200, 300, 2**40, 0.5, -1.5, np.float32(2), np.int8(-3)]),
    st.builds(
        lambda dtype, shape: np.resize(edge_values(dtype)[::-1], shape),
        st.sampled_from(TYPES),
        st.sampled_from([(), (1,), (5,), (3, 1), (3, 5), (0, 5)]),
    ),
)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(BINARY.split()), min_size=2, max_size=2), operands, operands, operands
)
def test_promotion_and_broadcasting_are_numpys(names, a, b, c):
    first, second = (getattr(np, name) for name in names)
    agree(lambda a, b, c: second(c, first(a, b)), a, b, c, tolerance=2e-3)


@settings(max_examples=100)
@given(
    st.sampled_from(["sum", "prod", "max", "mean", "var", "argmin", "cumsum", "any"]),
    st.sampled_from(TYPES),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
    st.sampled_from([None, 0, -1]),
)
def test_reductions_are_numpys(name, dtype, shape, axis):
    x = (np.arange(np.prod(shape, dtype=int)).reshape(shape) * 7 % 3).astype(dtype)
    agree(lambda x: getattr(np, name)(x, axis if x.ndim else None), x, tolerance=2e-3)


@settings(max_examples=150)
@given(st.data(), arrays.array_shapes(min_dims=1, min_side=0, max_side=5))
def test_basic_indexing_reads_and_writes(data, shape):
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))

    def function(x):
        before = x[key].copy()
        x[key] *= -2
        return before, x[key]

    agree(function, np.arange(np.prod(shape)).reshape(shape))


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from([0, -1, slice(None), slice(1, 3), None, ..., [2, 0], [[1], [0]]]),
        max_size=4,
    )
)
def test_arrays_among_other_indices(parts):
    key = tuple(parts)
    if any(part is ... for part in key) and sum(part is not None for part in key) == 4:
        key = tuple(part for part in key if part is not ...)

    def function(x):
        x[key] = -x[key]
        return x[key].copy()

    agree(function, np.arange(60).reshape(3, 4, 5))


def writes_through_views(x):
    y = x + 1
    row, turned, flat = y[0], y[:, 1:], y.reshape(-1)
    row += 10
    flat[::3] = -1
    turned.T[-1] = x[:, 0]
    return y, row, turned, flat


def writes_to_a_computed_row(x):
    row, copy = x[x[:, 0].argmax()], x[[0]]
    row += 100
    copy += 100
    x[:, 0] = 0
    return row, copy


def shifts_in_place(x):
    x[1:] = x[:-1]
    x[:, ::-1] += x
    return x


def writes_under_masks(x):
    x[x > 7] = 0
    x[1:, x[0] < 2] = x.max()
    x[x.sum(1) > 20] = 2.9


def computes_under_masks(x):
    chosen, rows = x % 3 == 0, x[:, 0] > 2
    kept = x[chosen]
    x[chosen] *= -2
    x[x < 0] = x.max() - np.abs(x[x < 0]) / 4
    x[rows, :] -= x[0] * x[rows]
    x[~rows] = [1, 2, 3, 4]
    chosen[0] = True
    return kept.sum(), x[rows].mean(0), np.std(x[chosen] + 1, ddof=1), (x[x > 99] > 0).all()


def writes_to_selections(x):
    picked = x[x > 4]
    picked[1:3] = -1
    x[x % 2 == 0] = np.arange(6)
    x[:, x[0] > 0] += x[:, :1]
    return picked, picked.sum(), picked + 1


def fills_places(x):
    np.fill_diagonal(x, [-1, -2])
    np.fill_diagonal(x[:, 1:].T, 9.5)
    np.put(x, [11, 4, 8], [20, 30])
    np.place(x, x % 3 == 0, [40, 41])
    np.putmask(x, x < 0, [50, 51, 52])
    x[[0, 2], ::-2] = x[1, :2]


def writes_through_einsum(x):
    turned = np.einsum("ij->ji", x)
    np.einsum("ii->i", x[:, 1:])[1:] = 0
    turned[0] += np.einsum("ij->i", x)
    x.conj()[0, 0] = 7
    return turned


def uses_out(x):
    total = np.zeros_like(x, shape=x.shape[1:])
    np.sum(x, axis=0, out=total)
    np.negative(x, out=x, where=x > 3)
    x.sort(0)
    return total


def writes_by_functions(x):
    np.add.at(x, ([0, 0, 2], x[0, :3] % 2), x[1, :3])
    np.maximum.at(x[1], [3, 3], [50, 40])
    np.put_along_axis(x, x.argmin(1)[:, None], -1, 1)
    np.copyto(x[2], 7, where=x[0] > 2)
    return np.nan_to_num(ratio := x / (x - 7), copy=False) is ratio, ratio


def adds_to_a_scalar(x):
    first = total = x[0, 0]
    total += 0.5
    x.fill(3)
    return first, total


def casts_unsafely(x):
    x += 0.5


@pytest.mark.parametrize(
    "function",
    [
        writes_through_views,
        writes_to_a_computed_row,
        shifts_in_place,
        writes_under_masks,
        computes_under_masks,
        writes_to_selections,
        fills_places,
        writes_through_einsum,
        uses_out,
        writes_by_functions,
        adds_to_a_scalar,
        casts_unsafely,
    ],
)
def test_writes(function):
    agree(function, np.arange(12).reshape(3, 4))
