"""When `jit` traces and compiles, what it takes and returns, and how it refuses."""

import collections
import dataclasses
import pickle
import subprocess
import sys
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.evaluated import evaluated
from support.numpy_cases import assert_same

import tenfuse

Pair = collections.namedtuple("Pair", "low high")


@pytest.fixture
def graphs():
    with evaluated() as built:
        yield built


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def compiles(graphs, function, *calls, **options):
    """How many programs these calls take. Each must agree with NumPy."""
    compiled = tenfuse.jit(**options)(function)
    for arguments in calls:
        assert_same(compiled(*arguments), function(*arguments))
    return len(graphs)


def test_importing_loads_neither_torch_nor_onnx():
    script = "import sys, tenfuse; tenfuse.jit(abs); print({'torch', 'onnx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_new_sizes_share_a_program_and_new_types_do_not(graphs):
    calls = (
        [ramp(3, 3)],
        [ramp(5, 2)],
        [ramp(1, 7)],
        [ramp(0, 2)],
        [ramp(4, 6).T],
        [np.ones((2, 2))],
    )
    assert compiles(graphs, lambda x: x.cumsum(1) / x.shape[1], *calls) == 2


def test_a_size_that_turns_out_to_be_one_broadcasts(graphs):
    calls = (ramp(4), ramp(3)), (ramp(6), ramp(1)), (ramp(2), ramp(5)), (ramp(9), ramp(8))
    assert compiles(graphs, lambda a, b: a[1:] + b, *calls) == 3


def test_a_branch_on_a_size_is_guarded(graphs):
    calls = ([ramp(size)] for size in (3, 9, 4, 20, 5))
    assert compiles(graphs, lambda x: x * 2 if x.shape[0] > 4 else -x, *calls) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(x),
        lambda x: x * len(x),
        lambda x: x + np.arange(x.size),
        lambda x: x / np.prod(x.shape),
    ],
)
def test_a_size_that_python_needs_is_pinned(graphs, function):
    assert compiles(graphs, function, [ramp(3)], [ramp(4)], [ramp(3)]) == 2


def test_a_size_too_large_for_the_type_overflows_as_in_numpy(graphs):
    compiled = tenfuse.jit(lambda x: x + x.size)
    compiled(np.zeros(3, np.int8))
    with pytest.raises(OverflowError):
        compiled(np.zeros(200, np.int8))


def test_numbers_that_change_become_inputs(graphs):
    def step(x, rate, count):
        return x - rate / (1 - 0.9**count) if rate > 0 and isinstance(count, int) else x * 0

    calls = [(ramp(3), 0.5 / count, count) for count in range(1, 9)]
    assert compiles(graphs, step, *calls, (ramp(3), -1.0, 1)) == 3


def test_numbers_that_python_compares_as_equal_are_told_apart(graphs):
    calls = ([np.ones(2, bool), number] for number in (0.0, -0.0, 0, False))
    with np.errstate(all="ignore"):
        compiles(graphs, lambda x, number: (x * number, 1 / (x * number)), *calls)


def test_keywords_and_nested_arguments_and_results(graphs):
    def function(x, weights, *more, axis=0, how="sum"):
        y = getattr(np, how)(x @ weights["w"] + weights["b"][1], axis)
        return {"y": y, "ends": Pair(y.min(), [y.max(), *more])}

    compiled, weights = tenfuse.jit(function), {"w": ramp(3, 4), "b": [None, ramp(4)]}
    for named in ({}, {"axis": 1}, {"how": "max", "axis": -1}, {"axis": 0, "how": "max"}):
        arguments = ramp(2, 3), weights, np.int8(3)
        assert_same(compiled(*arguments, **named), function(*arguments, **named))
    assert [port.name for port in graphs[0].signature.inputs] == [
        "x",
        "weights['w']",
        "weights['b'][1]",
        "more[0]",
    ]


def test_methods_and_nested_functions(graphs):
    double = tenfuse.jit(lambda x: x * 2)

    class Layer:
        def __init__(self, shift):
            self.shift = shift

        @tenfuse.jit
        def apply(self, x):
            assert isinstance(x, np.ndarray)
            return double(x) + self.shift

    assert [Layer(shift).apply(ramp(2)).tolist() for shift in (0, 5)] == [[0, 2], [5, 7]]
    assert len(graphs) == 2


def test_a_captured_name_that_is_bound_again_is_seen(graphs):
    table = ramp(3)
    compiled = tenfuse.jit(lambda x: x + table)
    compiled(ramp(3))
    table = -table
    assert not compiled(ramp(3)).any()


SETTINGS = {"gains": [1.0]}


def amplified(x):
    return x * SETTINGS["gains"][-1]


class Stack:
    power = 1

    def __init__(self):
        self.layers = [types.SimpleNamespace(weights=ramp(40, 40), bias=ramp(40))]
        self._shift, self.cache = 0.0, None

    @property
    def shift(self):
        return self._shift

    @tenfuse.jit
    def __call__(self, x):
        self.cache = ramp(40) if self.cache is None else self.cache
        for layer in self.layers:
            x = x @ layer.weights + layer.bias
        return amplified(x) ** self.power + self.shift + self.cache


CHANGES = {
    "attribute": lambda stack: setattr(stack.layers[0], "bias", -ramp(40)),
    "one element": lambda stack: stack.layers[0].bias.put(7, 1e6),
    "large array": lambda stack: stack.layers[0].weights.fill(2),
    "list": lambda stack: stack.layers.append(stack.layers[0]),
    "property": lambda stack: setattr(stack, "_shift", 1e6),
    "hidden class attribute": lambda stack: setattr(stack, "power", 0),
    "cache": lambda stack: stack.cache.fill(1e6),
    "a helper's global": lambda stack: SETTINGS["gains"].append(2.0),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_to_what_is_built_in_is_seen(graphs, change, monkeypatch):
    monkeypatch.setitem(SETTINGS, "gains", [1.0])
    stack, x = Stack(), ramp(2, 40)
    stack(x), stack(x)
    change(stack)
    for _ in range(2):
        assert_same(stack(x), Stack.__call__.__wrapped__(stack, x))
    assert len(graphs) == 2


def test_a_captured_array_that_keeps_changing_gets_one_warning(graphs):
    weights = np.zeros(2)
    compiled = tenfuse.jit(lambda x: x + weights)
    with pytest.warns(UserWarning, match="each time weights changes") as caught:
        for step in range(1, 7):
            weights += 1
            assert compiled(np.zeros(2))[0] == step
    assert [each.filename for each in caught] == [__file__]


def test_what_happens_only_in_a_trace_gets_a_warning(graphs):
    state, random = types.SimpleNamespace(steps=0), np.random.default_rng(0)

    def counts(x):
        state.steps += 1
        return x / state.steps

    functions = {
        "state.steps": counts,
        "from random": lambda x: x + random.random(),
        "np.random": lambda x: x + np.random.rand(),
    }
    for place, function in functions.items():
        with pytest.warns(UserWarning, match=place) as caught:
            tenfuse.jit(function)(ramp(2))
        assert [each.filename for each in caught] == [__file__]


def test_a_log_of_traces_causes_no_more_of_them(graphs):
    log = []
    compiled = tenfuse.jit(lambda x: log.append(x.ndim) or x + 1)
    with warnings.catch_warnings(action="error"):
        for x in (ramp(2), ramp(2, 2)) * 2:
            compiled(x)
    assert log == [1, 2]


@dataclasses.dataclass(frozen=True, slots=True)
class State:
    position: np.ndarray
    rate: float


def test_dataclasses_and_their_kin_are_taken_apart(graphs):
    def step(state, more):
        return dataclasses.replace(state, position=state.position + state.rate * more["a"].b)

    compiled = tenfuse.jit(step)
    for size in (2, 3):
        more = collections.OrderedDict(a=types.SimpleNamespace(b=ramp(size)))
        moved = compiled(State(ramp(size), 0.5), more)
        assert_same((moved.position, moved.rate), (1.5 * ramp(size), 0.5))
    assert [port.name for port in graphs[-1].signature.inputs] == ["state.position", "more['a'].b"]
    assert len(graphs) == 1


def test_items_of_an_argument_can_be_written_but_not_replaced(graphs):
    def descend(weights):
        weights["w"] -= 1

    tenfuse.jit(descend)(weights := {"w": ramp(2)})
    assert weights["w"].tolist() == [-1, 0]
    for change in (lambda d: d.update(w=d["w"] - 1), lambda d: d.update(b=d["w"]), dict.clear):
        with pytest.raises(tenfuse.UnsupportedError, match="replaces items"):
            tenfuse.jit(change)(weights)


def test_a_power_of_numbers_may_change_its_type(graphs):
    compiles(graphs, lambda x, n: x * 2**n, *((np.arange(3), n) for n in (1, 2, -1, 3)))


@tenfuse.jit
def doubled(x):
    return x * 2


def test_a_function_pickles(graphs):
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert_same(pickle.loads(pickle.dumps(tenfuse.jit(amplified)))(ramp(2)), ramp(2))


def test_declared_shapes(graphs):
    compiled = tenfuse.jit(lambda x: x + 1, shapes={"x": (tenfuse.Dim("n", max=8, typical=4), 3)})
    compiled(ramp(1, 3)), compiled(ramp(8, 3))
    (graph,) = graphs
    assert graph.signature.inputs[0].shape[1].value == 3
    assert graph.signature.symbols[0].typical == 4
    for shape in ((9, 3), (2, 4), (3,)):
        with pytest.raises(tenfuse.InputError, match="shapes declares"):
            compiled(ramp(*shape))


def test_threads_compile_once(graphs):
    compiled = tenfuse.jit(lambda x: x.sum())
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(compiled, map(np.ones, range(2, 20))))
    assert (totals, len(graphs)) == (list(range(2, 20)), 1)


def branches(x):
    return x if x.sum() > 0 else -x


def masks(x):
    return x[x > 0]


def mixes_masks(x):
    x[x > 1] = x[x > 2]


def counts_under_a_mask(x):
    return x[x > 0].size


def fills_an_outer_array(x):
    np.zeros(3)[0] = x.sum()


def transforms(x):
    return np.fft.fft(x)


def converts(x):
    return np.asarray(x)


def takes_a_number(x):
    return float(x.sum())


def adds_to_an_outer_array(x):
    return np.add(x, 1, out=np.zeros((2, 3)))


def mismatches(x):
    return x + x.T


def writes_through_a_reshape(x):
    x.T.reshape(-1)[0] = 1


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (branches, "np.where"),
        (masks, "np.where"),
        (mixes_masks, "np.where"),
        (counts_under_a_mask, "np.where"),
        (fills_an_outer_array, "np.zeros_like"),
        (transforms, "np.fft.fft cannot be compiled.*outside"),
        (converts, "Drop np.asarray"),
        (takes_a_number, "convert the function's result"),
        (adds_to_an_outer_array, "np.zeros_like"),
        (mismatches, "cannot broadcast a size of 2 with a size of 3"),
        (writes_through_a_reshape, "copy"),
    ],
)
def test_a_refusal_points_at_the_line(graphs, function, remedy):
    with pytest.raises(tenfuse.Error, match=remedy) as caught:
        tenfuse.jit(function)(ramp(2, 3))
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno + 1}: ")


def test_a_refusal_that_the_function_catches_still_counts(graphs):
    def scaled(x):
        try:
            return x * float(x.sum())
        except Exception:
            return x

    with pytest.raises(tenfuse.UnsupportedError, match=r"float\(x.sum"):
        tenfuse.jit(scaled)(ramp(2))


def test_a_write_through_a_reshape_depends_on_the_arguments_layout(graphs):
    @tenfuse.jit
    def clear_first(x):
        x.reshape(-1)[0] = -1

    clear_first(x := ramp(2, 3))
    assert x[0, 0] == -1
    with pytest.raises(tenfuse.UnsupportedError, match="memory layout"):
        clear_first(ramp(2, 3).T)


def test_a_written_argument_must_be_its_own(graphs):
    @tenfuse.jit
    def add_to(a, b):
        a += b
        return a

    x = ramp(4)
    with pytest.raises(tenfuse.InputError, match="shares memory"):
        add_to(x[1:], x[:-1])
    with pytest.raises(tenfuse.InputError, match="read-only"):
        add_to(np.broadcast_to(x, 4), ramp(4))
    assert add_to(even := x[::2], x[1::2]) is even
    assert x.tolist() == [1, 1, 5, 3]


def test_an_array_kept_from_a_trace_is_refused(graphs):
    kept = []
    with pytest.raises(tenfuse.UnsupportedError, match=r"stores an array in kept\[0\]"):
        tenfuse.jit(lambda x: kept.append(x))(ramp(2))
    with pytest.raises(tenfuse.UnsupportedError, match="return it"):
        kept[0] + 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tenfuse.jit(fusoin="none"), "no option 'fusoin'"),
        (lambda: tenfuse.jit(target="abacus"), "target"),
        (lambda: tenfuse.jit(lambda x: x, shapes={"y": (1,)})(ramp(1)), "the arrays are x"),
        (lambda: tenfuse.jit(lambda x: x)({1, 2}), "can be hashed"),
        (lambda: tenfuse.jit(lambda x: x)(np.ones(2, complex)), "complex128"),
        (lambda: tenfuse.jit(lambda x: x)(np.array(["a"])), "not supported"),
        (lambda: tenfuse.jit(lambda x: x)(np.ma.ones(2)), "plain ndarray"),
        (lambda: tenfuse.jit(lambda x: iter(x))(ramp(2)), "cannot return"),
    ],
)
def test_bad_use(graphs, call, message):
    with pytest.raises(tenfuse.Error, match=message):
        call()
