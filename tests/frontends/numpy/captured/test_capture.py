"""A call gives what the plain function would give now, or a warning says why it may not."""

import cProfile
import os
import pickle
import pstats
import sys
import threading
import types
import warnings
from unittest import mock

import numpy as np
import pytest
from support.captured_values import ANY, NUMBERS, arrays, program, ways
from support.evaluated import evaluated
from support.numpy_cases import assert_same

import tenfuse

pytestmark = pytest.mark.filterwarnings("error:under tenfuse.jit")

X = np.arange(1.0, 4.0)


@pytest.fixture(autouse=True)
def graphs():
    with evaluated() as built, mock.patch.dict(os.environ):
        yield built


def follows(scope, change, **options):
    plain, compiled = scope["function"], tenfuse.jit(scope["function"], **options)
    for _ in range(2):
        assert_same(compiled(X), before := plain(X))
    exec(change, scope)
    for _ in range(2):
        assert_same(compiled(X), after := plain(X))
    assert not np.array_equal(before, after)


@pytest.mark.parametrize("way", ways(ANY) + ways(NUMBERS), ids=" | ".join)
def test_a_number_is_seen_to_change(way):
    follows(program(*way[:2]), way[2])


@pytest.mark.parametrize("freeze", [None, False])
@pytest.mark.parametrize("way", ways(ANY), ids=" | ".join)
def test_an_array_is_seen_to_be_replaced_or_written(way, freeze):
    warnings.filterwarnings("ignore", ".*needs the values")
    follows(program(*way[:2], *arrays()), way[2], freeze=freeze)
    follows(program(*way[:2], *arrays()), "A[1] = B[1] = 7", freeze=freeze)


def traces_of(scope, between, calls=4, **options):
    """How often the function runs in some calls, each of which must be right."""
    plain, log = scope["function"], []
    compiled = tenfuse.jit(lambda x: log.append(None) or plain(x), **options)
    for _ in range(calls):
        assert_same(compiled(X), plain(X))
        exec(between, scope)
    return len(log)


@pytest.mark.parametrize(
    ("setup", "expression", "between"),
    [
        ("p = Plain(A); p.step = 0", "p.w", "p.step += 1"),
        ("p = Plain(A); p.log = []", "p.w", "p.log.append(1); setattr(p, str(len(p.log)), 0)"),
        ("p = Plain(A); p.step = 0", "getattr(p, 'w', None)", "p.step += 1"),
        ("p = Slotted(A); p.unset = 0", "p.w", "p.unset += 1"),
        ("w = 0.5; other = 0", "w", "other += 1; w = float('0.5')"),
        ("p = {'w': (0.5, 'a')}", "p['w'][0]", "p['w'] = (float('0.5'), 'a')"),
        ("w = float('nan')", "w", "w = float('nan')"),
        ("p = np.random.default_rng(0)", "p.normal() if name == 'v' else A", "p.normal()"),
        ("import logging; p = logging.getLogger()", "p.error('%s', A) or A", "p.info('')"),
        ("pass", "print(A) or sys.stderr.write('text')", "print(B)"),
        ("p = threading.Lock()", "p.locked() + A", "pass"),
        ("pass", "np.random.default_rng(0).normal()", "np.random.rand()"),
    ],
)
def test_what_cannot_reach_the_result_costs_no_trace(setup, expression, between):
    assert traces_of(program(setup, expression), between) == 1


def test_a_change_that_makes_no_difference_compiles_nothing(graphs):
    scope = program("p = {'w': A, 'step': 0}", "p['w']")
    assert (traces_of(scope, "p['step'] += 1", calls=3), len(graphs)) == (3, 1)


def test_a_cache_is_traced_once_more_and_then_watched(graphs):
    cache = {}

    def function(x):
        if len(x) not in cache:
            cache[len(x)] = np.ones(len(x))
        return x + cache[len(x)]

    compiled = tenfuse.jit(function)
    for size in (2, 3, 4, 5) * 4:
        assert_same(compiled(np.ones(size)), np.full(size, 2.0))
    assert len(graphs) == 4
    cache[3][1] = 5
    assert compiled(X).tolist() == [2, 7, 4]


@pytest.mark.parametrize(
    ("setup", "expression", "named"),
    [
        ("pass", "np.random.default_rng().normal()", "os.urandom"),
        ("pass", "np.random.RandomState().rand()", "os.urandom"),
        ("import random", "random.random()", "random.random"),
        ("import random", "random.gauss(0, 1) + random.randint(0, 9)", "random.(gauss|randint)"),
        ("from random import uniform", "uniform(0, 1)", "uniform"),
        ("import random", "random.Random().random()", "random.Random without a seed"),
        ("import random; p = random.Random(0)", "p.random()", "from p"),
        ("import secrets", "secrets.randbits(8)", "os.urandom"),
        ("p = Plain(np.random.default_rng(0))", "p.w.normal(size=3)", "from p.w"),
        ("from numpy.random import rand", "rand()", "from rand"),
        ("import time", "time.time()", "time.time"),
        ("from time import perf_counter", "perf_counter()", "time.perf_counter"),
        ("import datetime", "datetime.datetime.now().second", "datetime.now"),
        ("pass", "os.getpid()", "os.getpid"),
        ("import pathlib", "len(pathlib.Path(os.devnull).read_text())", "open"),
        ("pass", "len(np.fromfile(np.__file__, np.uint8))", "fromfile"),
        ("p = itertools.count()", "next(p)", "p"),
        ("p = iter(range(9))", "next(p)", "p"),
        ("p = (n for n in range(9))", "next(p)", "p, a generator"),
        ("p = [1, 2, 3, 4, 5, 6]", "p.pop()", "from p"),
        ("p = collections.deque(range(9))", "p.popleft()", "from p"),
        ("p = []", "p.append(1) or len(p)", "from p"),
        ("p = {}", "p.update(n=p.get('n', 0) + 1) or p['n']", "from p"),
        ("p = np.zeros(5000)", "p.put(1234, p[1234] + 1) or p[1234]", "from p"),
        ("import queue; p = queue.SimpleQueue()", "p.qsize()", "p, a SimpleQueue"),
        (
            "from concurrent.futures import ThreadPoolExecutor as Pool",
            "Pool(1).submit(abs, 1).result()",
            "concurrent",
        ),
    ],
)
def test_what_cannot_be_watched_gets_one_warning_that_names_it(setup, expression, named):
    compiled = tenfuse.jit(program(setup, expression)["function"])
    with pytest.warns(UserWarning, match=named) as caught:
        for x in (X, X, X, X[None]):
            compiled(x)
    assert [each.filename for each in caught] == [__file__]


def test_objects_that_call_themselves_equal_are_told_apart(graphs):
    class Named:
        def __init__(self, gain):
            self.gain = [gain]

        __eq__, __hash__ = (lambda *_: True), (lambda _: 0)

    compiled = tenfuse.jit(lambda x, p: x * p.gain[0])
    assert [compiled(X, Named(gain))[0] for gain in (2, 3, 2)] == [2, 3, 2]
    assert len(graphs) == 2
    lookup = tenfuse.jit(lambda x, table: x.astype(int) * next(iter(table)))
    for table in ({1: 0}, {1.0: 0}, frozenset([1]), frozenset([1.0])):
        assert_same(lookup(X, table), lookup.__wrapped__(X, table))


def test_the_class_of_an_argument_is_watched():
    scope = program("Record.gain = A; Record.scaled = lambda self: self.w * self.gain", "0")
    compiled, record = tenfuse.jit(lambda record: record.scaled()), scope["Record"](X)
    assert compiled(record)[0] == 2
    scope["Record"].gain = 3
    assert compiled(record)[0] == 3


def test_frozen_arrays_are_compared_by_a_sample():
    scope = program("p = np.zeros((4, 5000))", "p[2, 1234]")
    compiled = tenfuse.jit(scope["function"], freeze=True)
    compiled(X)
    scope["p"][2, 1234] = 9
    assert not compiled(X).any()
    scope["p"] += 1
    assert compiled(X)[0] == 10


@pytest.mark.parametrize(
    ("setup", "expression", "between"),
    [
        ("w = A", "w", "w[1] += 1"),
        ("w = A", "np.exp(w.T[::-1]) / w.sum()", "w = w + 1"),
        (
            "p = Plain([(A, 1.5), {'b': B}])",
            "p.w[0][0] * p.w[1]['b']",
            "p.w[0] = A + 1, 1.5; A += 1",
        ),
        ("p = Slotted(A)", "p.w", "p.w = p.w + 1"),
        ("pass", "Shared.get()", "Shared.w = Shared.w + 1"),
        ("get, put = pair(A)", "get()", "put(get() + 1)"),
        ("w = A", "w[(x > 1).astype(int)]", "w[1] += 1"),
    ],
)
def test_without_freezing_arrays_are_inputs(setup, expression, between, graphs):
    scope = program(setup, expression, *arrays())
    assert traces_of(scope, between, calls=6, freeze=False) <= 3
    assert len(graphs) == 1
    assert all(type(x).__name__ != "Borrowed" for x in scope.values())


def test_an_input_of_another_shape_or_type_is_traced_again():
    scope = program("w = A", "w.sum()", *arrays())
    assert traces_of(scope, "w = np.arange(len(w) + 1)", calls=3, freeze=False) == 6


def test_without_freezing_a_captured_array_can_be_written():
    state = types.SimpleNamespace(total=np.zeros(3))

    @tenfuse.jit(freeze=False)
    def accumulate(x):
        state.total += x
        return state.total * 2

    assert [accumulate(X)[0] for _ in range(3)] == [2, 4, 6]
    assert type(state.total) is np.ndarray


def test_arrays_whose_values_python_needs_stay_built_in(graphs):
    scope = program("w = A; counts = np.array([1, 0, 2])", "np.repeat(w * x, counts)", *arrays())
    assert traces_of(scope, "w += 1", calls=5, freeze=False) <= 5
    assert len(graphs) == 1
    scope = program("w = A", "float(w[0])", *arrays())
    with pytest.warns(UserWarning, match="needs the values"):
        follows(scope, "w[0] = 5", freeze=False)


def test_an_attempt_to_borrow_leaves_no_stand_in_behind():
    state = types.SimpleNamespace(w=np.ones(3), last=None)

    def function(x):
        state.last = state.w * 2
        return x + state.w

    with pytest.warns(UserWarning, match="needs the values"):
        tenfuse.jit(function, freeze=False)(X)
    assert_same(state.last, np.full(3, 2.0))


@pytest.mark.parametrize(
    ("rows", "expression", "in_place"),
    [
        (1, "x @ w", True),
        (1, "x @ w.T * w[7, 7]", True),
        (16, "x @ w", False),
        (1, "x @ np.exp(w)", False),
        (1, "x @ w * float(w[7, 7])", False),
        (300, "x + w", True),
    ],
)
def test_a_large_array_is_read_in_place_where_that_is_cheaper(rows, expression, in_place, graphs):
    w, x = np.ones((300, 300)), np.ones((rows, 300))
    function = eval(f"lambda x: {expression}", {"np": np, "w": w})
    compiled = tenfuse.jit(function)
    compiled(x)
    w[7, 7] = 9
    assert_same(compiled(x), function(x))
    assert [len(graph.signature.inputs) for graph in graphs] == ([2] if in_place else [1, 1])


def test_to_another_thread_a_borrowed_array_is_the_real_one():
    state, seen = types.SimpleNamespace(w=np.arange(3.0)), []
    asked, answered = threading.Lock(), threading.Lock()
    asked.acquire(), answered.acquire()

    def other():
        for _ in range(2):
            asked.acquire()
            w = state.w
            doubled = tenfuse.jit(lambda y: y + state.w)(w)
            copies = w * 1, np.asarray(w), w.copy(), pickle.loads(pickle.dumps(w)), doubled / 2
            seen.append((type(w) is np.ndarray, [x.tolist() for x in copies], float(w[2])))
            answered.release()

    def function(x):
        asked.release(), answered.acquire(timeout=60)
        return x * state.w

    (thread := threading.Thread(target=other, daemon=True)).start()
    with warnings.catch_warnings(action="ignore"):
        assert tenfuse.jit(function, freeze=False)(X).tolist() == [0, 2, 6]
    thread.join(60)
    assert seen == [(is_real, [[0, 1, 2]] * 5, 2) for is_real in (True, False)]


def test_a_write_by_another_thread_during_the_trace_is_not_lost():
    w, turn, done = np.ones(3), threading.Lock(), threading.Lock()

    def write():
        with turn:
            w[:] = 2
        done.release()
        with finished:
            pass

    def function(x):
        y = x * w
        if turn.locked():
            turn.release(), done.acquire()
        return y

    compiled, finished = tenfuse.jit(function), threading.Lock()
    with finished:
        turn.acquire(), done.acquire(), threading.Thread(target=write, daemon=True).start()
        with pytest.warns(UserWarning, match="from w"):
            compiled(X)
        assert compiled(X)[0] == 2
        w[0] = 3
        assert compiled(X)[0] == 3


def test_a_library_that_looks_for_others_is_not_traced_again_after_an_import(monkeypatch):
    monkeypatch.setitem(sys.modules, "some_other", None)
    scope = program(
        "p = installed('import sys\\ndef get(): return w + (0 in sys.modules)')", "p.get()"
    )
    assert traces_of(scope, "module('some_other')") == 1


def test_a_profiler_goes_on_after_a_trace():
    with cProfile.Profile() as profile:
        tenfuse.jit(lambda x: x + 1)(X)
        arrays()
    assert "arrays" in {name for *_, name in pstats.Stats(profile).stats}
    assert sys.getprofile() is None


@pytest.mark.models
def test_torchs_tensors_and_random_numbers():
    pytest.importorskip("torch")
    setup = "import torch; p = torch.nn.Linear(3, 1)"
    follows(program(setup, "p.weight.detach().numpy()"), "p.weight.data[0, 1] = 9")
    with pytest.warns(UserWarning, match="torch's random numbers"):
        tenfuse.jit(program(setup, "torch.rand(1).item()")["function"])(X)
