"""`fori_loop`, `while_loop` and `scan`: as Python loops, traced, and compiled."""

import dataclasses
import signal
import threading
import warnings
from unittest import mock

import numpy as np
import pytest
from support.evaluated import evaluated
from support.numpy_cases import assert_same

import tenfuse
from tenfuse import fori_loop, scan, while_loop
from tenfuse.backends.cpu.generate_c import CFiles
from tenfuse.frontends.numpy import unrolling
from tenfuse.ir import flow
from tenfuse.ir.loops import For, statements


def ramp(*shape):
    return np.random.default_rng(0).integers(1, 9, shape).astype(np.float32)


def test_outside_a_trace_they_are_python_loops():
    assert fori_loop(2, 5, lambda i, total: total + i, 0) == 9
    assert while_loop(lambda n: n < 100, lambda n: n * 3, 1) == 243
    total, (sums, nothing) = scan(lambda s, x: (s + x, (s + x, None)), 0, np.arange(4, dtype="i1"))
    assert_same((total, sums, nothing), (np.int8(6), np.array([0, 1, 3, 6], "i1"), None))


def averages(x, n):
    def step(level, value):
        level = 0.9 * level + 0.1 * value
        return level, {"level": level, "above": value > level}

    return scan(step, 0, x.ravel())


def fills(x, n):
    def body(i, out):
        out[i] = out[i - 1] / 2 + x[i] * i
        out[i, 1:] += x[i, 0] ** i
        return out

    return fori_loop(1, x.shape[0], body, x), x


def slides(x, n):
    def body(i, state):
        means, ends = state
        means[i] = x[i : i + 2].mean()
        ends[i : i + 2] = x[: i + 1].sum() - x[i + 1 : i + 9].sum() + x[i - 2 :].size
        return means, ends

    return fori_loop(0, x.shape[0] - 1, body, (np.zeros_like(x[:, 0]), np.zeros_like(x)))


def diffuses(x, n):
    def body(_, u):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] - 2 * u[1:-1, 1:-1])
        return u

    return fori_loop(0, n, body, x)


@dataclasses.dataclass
class Root:
    guess: np.ndarray
    steps: int


def converges(x, n):
    return dataclasses.astuple(
        while_loop(
            lambda root: abs(root.guess**2 - x).max() > 1e-3,
            lambda root: Root((root.guess + x / root.guess) / 2, root.steps + 1),
            Root(x, 0),
        )
    )


def nests(x, n):
    def row(i, table):
        def cell(j, table):
            table[i, j] += np.minimum(table[i - 1, j], table[i, j - 1])
            return table

        return fori_loop(1, x.shape[1], cell, table)

    return fori_loop(1, x.shape[0], row, x)


def swaps(x, n):
    def body(i, state):
        rows, other = state["rows"], state["other"]
        kept, before = rows[0].copy(), rows.copy()
        rows[i] = rows[0] + rows[i][::-1]
        rows[i // 2] = kept
        return {"other": other + before, "rows": rows}

    return fori_loop(0, x.shape[0], body, {"rows": x, "other": x})


def shares(x, n):
    def body(i, state):
        state[0][i % 2] += state[1][0]
        return state[0], state[0], state[1], x

    return fori_loop(0, n, body, (x, x, x, x))


def counts(x, n):
    def body(i, state):
        inner = while_loop(lambda k: k * k < i, lambda k: k + 1, 0)
        return state[0] + inner / 2 + 2**i, state[1] ^ (i > 1), state[2] + x[x > i].size

    return fori_loop(n - 5, n, lambda i, s: fori_loop(0, 3, body, s), (0, False, np.int32(1)))


def bounded_by_values(x, n):
    return fori_loop(x.argmin() % 2, (x[0] > 2).sum(), lambda i, y: y * 2 + i, x)


def escapes_the_disc(x, n):
    def body(i, state):
        z, steps = state
        inside = abs(z) < 2
        return np.where(inside, z * z - x / 4 + x[0] / 99, z), np.where(inside, i, steps)

    return fori_loop(0, n, body, (np.zeros_like(x), np.zeros_like(x, np.int32)))


def clusters(x, n):
    def body(_, centers):
        labels = ((x[:, :1] - centers) ** 2).argmin(1)
        sizes = np.bincount(labels, minlength=2)
        return np.where(sizes, np.bincount(labels, x[:, 0], 2) / np.maximum(sizes, 1), centers)

    return fori_loop(0, n, body, np.array([0.0, 5.0]))


def reads_a_stale_view(x, n):
    y = x + 1
    view = y[1:]
    y *= 2
    return fori_loop(0, n, lambda i, total: total + view.sum(), np.float32(0)), view


FUNCTIONS = [
    *(averages, fills, slides, diffuses, converges, nests, swaps, shares, counts),
    *(bounded_by_values, escapes_the_disc, clusters, reads_a_stale_view),
]


def check(function, *calls, **options):
    compiled = tenfuse.jit(function, **options)
    for shape, count in calls:
        x = ramp(*shape)
        assert_same((compiled(x, count), x), (function(ramp(*shape), count), ramp(*shape)), 1e-4)
    return compiled


CALLS = [((4, 5), 3), ((6, 19), 4), ((5, 3), 0), ((7, 35), 7)]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_sizes_and_counts_are_free(function):
    with evaluated() as graphs:
        check(function, *CALLS)
    assert len(graphs) <= 2


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS)
def test_compiled(function):
    check(function, *CALLS)


def test_a_scan_of_no_rows():
    def function(x):
        return scan(lambda s, row: (s + row[0], row[1] * s), x.sum(0), (x, x[:, 0]))

    with evaluated():
        assert_same(tenfuse.jit(function)(ramp(0, 3)), function(ramp(0, 3)))


def test_what_a_body_learns_of_sizes_guards_the_program():
    def function(x, n):
        return fori_loop(0, 2, lambda _, y: y * len(x) if x.shape[1] > 3 else -y, x)

    with evaluated():
        check(function, ((4, 5), 0), ((4, 3), 0), ((5, 5), 0))


def test_what_a_body_captures_is_watched():
    weights, settings = np.ones(3), {"rate": 1.0}

    def body(_, y):
        return y + weights * settings["rate"]

    def function(x):
        return fori_loop(0, 2, body, x)

    for freeze in (None, False):
        compiled = tenfuse.jit(function, freeze=freeze)
        with evaluated():
            for change in (
                lambda: None,
                lambda: weights.put(1, weights[1] + 1),
                lambda: settings.update(rate=-settings["rate"]),
            ):
                change()
                assert_same(compiled(np.zeros(3)), function(np.zeros(3)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x: fori_loop(0, 2, lambda i, s: {"a": s["a"][1:]}, {"a": x}),
            r"shape of state\['a'\]",
        ),
        (lambda x: fori_loop(0, 2, lambda i, s: s + x, 0.0), "shape of state"),
        (lambda x: fori_loop(0, 2, lambda i, s: s * np.float64(2), x), "from float32 to float64"),
        (lambda x: fori_loop(0, 2, lambda i, s: x.argmax(), 0.5), "from float to int64"),
        (lambda x: fori_loop(0, 2, lambda i, s: (s, s), x), "must give state, but"),
        (lambda x: fori_loop(0, 2, lambda i, s: None, x), "but gives None"),
        (lambda x: fori_loop(0, 2.0, lambda i, s: s, x), "whole numbers"),
        (lambda x: fori_loop(0, 2, x, x), "takes a function"),
        (lambda x: fori_loop(0, 2, lambda i, s: s, "text"), "state is a str"),
        (lambda x: while_loop(lambda s: s > 0, lambda s: s - 1, x), "one truth value"),
        (lambda x: scan(lambda s, row: s, x, x), "a pair"),
        (lambda x: scan(lambda s, row: (s, s), x, None), "use fori_loop"),
        (lambda x: scan(lambda s, row: (s, s), x, (x, x[1:])), "length|rows"),
    ],
)
def test_mistakes_get_one_error_with_and_without_a_trace(function, message):
    with pytest.raises(tenfuse.InputError, match=message):
        function(ramp(3))
    with evaluated(), pytest.raises(tenfuse.InputError, match=f"test_loops.py.*({message})"):
        tenfuse.jit(function)(ramp(3))


def writes_outside(x):
    return fori_loop(0, 2, lambda i, s: x.fill(0) or s, 0)


def appends(x):
    log = []
    return fori_loop(0, 2, lambda i, s: log.append(1) or s, x), len(log)


def leaks(x):
    class Box:
        pass

    fori_loop(0, 2, lambda i, s: setattr(Box, "kept", s + 1) or s, x)
    return Box.kept


def swallows(x):
    try:
        return fori_loop(0, 2, lambda i, s: s if i else -s, x)
    except Exception:
        return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (writes_outside, "put that in the loop's state"),
        (appends, "changes 'log'"),
        (leaks, "after the step has ended"),
        (swallows, "np.where for `if`"),
        (lambda x: len(x[x > 0]), "x.size for len"),
        (lambda x: fori_loop(0, 2, lambda i, s: s + 2**-i, x), "make the base a float"),
    ],
)
def test_what_only_a_python_loop_can_do_is_refused(function, message):
    with evaluated(), pytest.raises(tenfuse.UnsupportedError, match=message):
        tenfuse.jit(function)(ramp(3))


def unrolled(x, steps):
    for _ in range(steps):
        x = np.sin(x) + 1
    return x


def test_a_long_python_loop_gets_a_warning_and_a_longer_one_is_refused(monkeypatch):
    place = f"test_loops.py:{unrolled.__code__.co_firstlineno + 1}.*fori_loop"
    with evaluated():
        with warnings.catch_warnings(action="error"):
            tenfuse.jit(unrolled)(ramp(3), 100)
        with pytest.warns(UserWarning, match=place):
            tenfuse.jit(unrolled)(ramp(3), 500)
        monkeypatch.setattr(unrolling, "MOST_OPERATORS", 50)
        with pytest.raises(tenfuse.UnsupportedError, match=place):
            tenfuse.jit(unrolled)(ramp(3), 10**9)


def built(function, *arguments, **options):
    """The result of a call, and what the compiler made for it."""
    made = []

    def finish(files, linked, real=CFiles.finish):
        made.append(linked)
        return real(files, linked)

    with mock.patch.object(CFiles, "finish", finish):
        result = tenfuse.jit(function, **options)(*arguments)
    assert_same(result, function(*arguments), 1e-4)
    steps = (step for segment in flow.segments(made[0].flow.main) for step in segment.steps)
    return made[0], [step for step in steps if isinstance(step, flow.Repeat)]


def test_nested_loops_of_scalars_are_one_c_loop_that_writes_in_place():
    linked, loops = built(nests, ramp(40, 90), 0)
    # All that is carried is the element that the last step wrote.
    assert [(x.inline, [y.size.value for y in x.carried]) for x in loops] == [
        (True, []),
        (True, [ramp(1).itemsize]),
    ]
    (run,) = (x for x in loops[1].body[0].steps if linked.parts[x.part].signature.in_place)
    (kernel,) = linked.parts[run.part].kernels
    assert not any(isinstance(x, For) for x in statements(kernel.body))


@pytest.mark.parametrize(
    ("written", "read", "carried"),
    [
        (lambda i: i, lambda i: i - 1, 1),
        (lambda i: 8 - i, lambda i: 9 - i, 1),
        (lambda i: 2 * i - 9, lambda i: 2 * i - 11, 1),
        (lambda i: i, lambda i: i - 2, 0),
        (lambda i: i, lambda i: i + 1, 0),
    ],
)
def test_the_last_write_is_carried_to_the_step_that_reads_it(written, read, carried):
    def function(x, y):
        def body(i, x):
            x[written(i)] = 0.5 * x[read(i)] + y[i]
            return x

        return fori_loop(0, y.size - 3, body, x)

    _, (loop,) = built(function, ramp(12), ramp(12) ** 2)
    assert len(loop.carried) == carried
    # Without a step nothing is read, and the first step's read is still checked.
    assert_same(tenfuse.jit(function)(ramp(2), ramp(3)), ramp(2), 0)
    with pytest.raises(tenfuse.InputError):
        tenfuse.jit(function)(ramp(2), ramp(12))


def test_a_loop_over_independent_elements_runs_in_registers():
    def function(x):
        return fori_loop(3, 2500, lambda i, s: ((s[0] + s[1] * i) % 1009, s[0]), (x, x + 1))

    linked, (loop,) = built(function, ramp(70, 45).astype(int))
    assert loop.count.value == 3
    assert any("in registers" in note for kernel in linked.kernels for note in kernel.notes)


@pytest.mark.slow
@pytest.mark.parametrize("mix", [np.flip, np.transpose, lambda s: np.roll(s, 1), lambda s: s[0]])
def test_a_loop_whose_elements_meet_stays_outside_its_kernel(mix):
    _, (loop,) = built(lambda x: fori_loop(0, 5, lambda _, s: s / 2 + mix(s), x), ramp(50, 50))
    assert loop.count.value == 5


@pytest.mark.slow
def test_an_inline_loop_takes_large_arrays_and_fails_on_a_bad_index():
    def function(x, places):
        return scan(lambda s, at: (s / 2 + s[at], s.sum()), x, places)

    compiled = tenfuse.jit(function, threads=2)
    for size in (3, 300_000):
        assert_same(compiled(ramp(size), np.arange(3)), function(ramp(size), np.arange(3)), 1e-4)
    with pytest.raises(tenfuse.InputError, match="index 3 is out of range"):
        compiled(ramp(3), np.arange(5))


@pytest.mark.slow
def test_an_endless_loop_can_be_interrupted():
    halve = tenfuse.jit(lambda x: while_loop(lambda y: y >= 0, lambda y: y / 2, x))
    halve(np.float64(-1))
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGUSR1]).start()
    with pytest.raises(KeyboardInterrupt):
        halve(np.float64(1))
    signal.signal(signal.SIGUSR1, before)
