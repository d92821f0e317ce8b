"""When `jit` traces and compiles, what it takes and returns, and how it refuses."""

import collections
import dataclasses
import functools
import operator
import os
import pickle
import signal
import subprocess
import sys
import threading
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import number_cases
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


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("numbers", number_cases.NUMBERS.values(), ids=number_cases.NUMBERS)
@pytest.mark.parametrize("expression", number_cases.EXPRESSIONS)
def test_no_result_depends_on_the_numbers_of_earlier_calls(graphs, expression, numbers):
    function = number_cases.function_of(expression)
    compiled = tenfuse.jit(function)
    for number in numbers:
        try:
            expected = function(number, *number_cases.ARRAYS)
        except Exception as error:
            with pytest.raises((type(error), tenfuse.Error)):
                compiled(number, *number_cases.ARRAYS)
        else:
            assert_same(compiled(number, *number_cases.ARRAYS), expected, 2e-3)


def test_asking_for_a_type_costs_no_program_and_leaves_no_name(graphs):
    def function(x, k):
        plain = isinstance(type(x), type) and type(type(x)) is type and type("A", (), {})
        return x * k if plain and type(k) is type(x.size) is int else -x

    assert compiles(graphs, function, *((ramp(k), k) for k in range(2, 7))) == 2
    assert "type" not in globals()


def test_a_number_that_a_trace_leaves_behind_is_that_number(graphs):
    state = types.SimpleNamespace(size=None)

    def function(x):
        state.size = state.size or x.size
        return x * state.size

    compiled = tenfuse.jit(function)
    assert [compiled(ramp(size))[1] for size in (3, 4, 5)] == [3, 3, 3]
    assert (state.size + 1, f"{state.size:02}") == (4, "03")


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (np.median, 1),
        (np.tanh, 1),
        (np.add.reduce, 1),
        (np.linalg.norm, 1),
        (functools.partial(np.sum, axis=0), 1),
        (operator.methodcaller("cumsum", 1), 1),
        (operator.itemgetter(1), 1),
        (abs, 1),
        (sum, 1),
        (np.maximum, 2),
        (np.kron, 2),
        (operator.add, 2),
    ],
)
def test_any_callable_can_be_compiled(graphs, function, count):
    compiles(graphs, function, [ramp(2, 3)] * count, [ramp(4, 2)] * count)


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


def counts_under_a_mask(x):
    return len(x[x > 0])


def turns_complex(x):
    return np.exp(1j * x)


def gathers_in_a_list(x):
    return np.array([x.min(), x.max()])


def solves(x):
    return np.linalg.solve(x[:, :2], x)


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
        (counts_under_a_mask, "x.size for len"),
        (turns_complex, "the real and the imaginary part"),
        (gathers_in_a_list, "np.stack"),
        (solves, "np.linalg.solve cannot be compiled.*outside"),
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


@pytest.mark.parametrize(
    "refused",
    [
        np.linalg.inv,
        np.spacing,
        lambda x: x.flags,
        lambda x: np.pad(x, 1, "median"),
        lambda x: np.add(x, 1, out=np.zeros((2, 2))),
        lambda x: np.roll(x, 1.0),
        lambda x: setattr(x, "shape", 4),
        lambda x: x.astype(complex),
    ],
)
@pytest.mark.parametrize("reraises", [False, True])
def test_no_refusal_can_be_swallowed(graphs, refused, reraises):
    def function(x):
        try:
            return refused(x)
        except Exception:
            if reraises:
                raise KeyError from None
            return np.zeros_like(x)

    with pytest.raises(tenfuse.UnsupportedError):
        tenfuse.jit(function)(ramp(2, 2))


def test_a_function_that_catches_numpys_own_error_goes_its_way(graphs):
    def function(a, b):
        try:
            return a @ b[2]
        except ValueError:
            return a + 1
        except Exception:
            return a + 2

    shapes = [(3, 3), (3, 4), (2, 3), (5, 3)]
    compiles(graphs, function, *((ramp(2, 3), ramp(*shape)) for shape in shapes))


def test_floating_point_errors_that_would_be_raised_are_refused(graphs):
    def function(x):
        with np.errstate(divide="raise"):
            return number_cases.attempt(lambda: 1 / x)

    with pytest.raises(tenfuse.UnsupportedError, match="errstate"):
        tenfuse.jit(function)(ramp(2))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("borrowed", [False, True])
def test_a_child_forked_during_another_threads_trace_can_call(graphs, borrowed):
    inside, forked, weights, main = (
        threading.Lock(),
        threading.Lock(),
        ramp(2),
        threading.get_ident(),
    )

    def function(x):
        if threading.get_ident() != main and hasattr(weights, "array") == borrowed:
            inside.release(), forked.acquire(timeout=60)
        return x + weights

    compiled = tenfuse.jit(function, freeze=False)
    inside.acquire(), forked.acquire()
    (thread := threading.Thread(target=compiled, args=[ramp(2)])).start()
    assert inside.acquire(timeout=60)
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL), signal.alarm(30)
            os._exit(type(weights) is not np.ndarray or compiled(ramp(2)).tolist() != [0, 2])
        finally:
            os._exit(2)
    forked.release(), thread.join()
    assert os.waitpid(child, 0)[1] == 0


FORKS = """
import os, signal, sys, threading, time
import numpy as np, tenfuse

compiled = tenfuse.jit(lambda x: x + 1)
threading.Thread(target=compiled, args=[np.ones(2)]).start()
while "tenfuse.pipeline" not in sys.modules:
    time.sleep(0.001)
if not os.fork():
    signal.alarm(100)
    os._exit(compiled(np.ones(2)).tolist() != [2, 2])
sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.slow
def test_a_child_forked_while_the_compiler_is_imported_can_call():
    subprocess.run([sys.executable, "-c", FORKS], check=True, timeout=200)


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


def test_a_captured_array_too_large_to_copy_is_a_lack_of_memory(graphs):
    huge = np.broadcast_to(np.float32(1), (1 << 23, 1 << 23))
    with pytest.raises(tenfuse.ResourceError, match="cannot copy"):
        tenfuse.jit(lambda x: (x + huge).sum())(np.float32(1))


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
        (lambda: tenfuse.jit(freeze=1), "freeze must be"),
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
