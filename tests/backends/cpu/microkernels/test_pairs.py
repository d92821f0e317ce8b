from dataclasses import replace

import numpy as np
import pytest
from support.programs import Program, normal

from tenfuse.backends.cpu.microkernels.pairs import Pairs, is_dense
from tenfuse.frontends import views
from tenfuse.frontends.composites.activations import relu
from tenfuse.frontends.composites.matmul import matmul
from tenfuse.frontends.composites.normalization import softmax
from tenfuse.runtime.executable import Executable, Resources
from tenfuse.system.target import named_target, usable_targets

# Any processor can run such code, whether or not it gains.
PAIRING = replace(named_target(usable_targets()[0]), spare_adders=True)


def times(x, weights):
    return matmul(x, x.builder.constant(weights))


def product(weights, **options):
    program = Program(
        lambda x: times(x, weights), ("rows", len(weights)), target=PAIRING, **options
    )
    assert paired(program) == 1
    return program


def paired(program):
    return sum(isinstance(nest.microkernel, Pairs) for plan in program.plans for nest in plan.nests)


def run(program, x, threads=2):
    return Executable(program.compiled.artifact, Resources(threads)).run({"x0": x})["y0"]


def worst_error(result, x, weights):
    """As a share of each result's usual size: the root of the sum of its terms' squares."""
    x, weights = x.astype(np.float64), weights.astype(np.float64)
    return (abs(result - x @ weights) / np.sqrt(x**2 @ weights**2)).max()


@pytest.fixture(scope="module")
def square():
    weights = normal(386, 400) / 30
    return product(weights), weights


@pytest.mark.parametrize(("depth", "width"), [(384, 512), (193, 257), (1022, 330)])
def test_any_depth_width_and_number_of_rows(depth, width):
    program = product(normal(depth, width))
    for rows in (0, 1, 3, 29, 128, 611):
        program.check(normal(rows, depth))


ACTIVATIONS = {
    "normal": lambda x: x,
    "positive": lambda x: np.maximum(x, 0),
    "offset": lambda x: x + 100,
    "heavy tails": lambda x: x**3,
    "rows of every size": lambda x: x * np.logspace(-30, 30, len(x), dtype=np.float32)[:, None],
}


@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_errors_are_like_those_of_a_plain_sum(square, kind):
    program, weights = square
    x = ACTIVATIONS[kind](normal(128, 386))
    assert worst_error(run(program, x), x, weights) < 1e-5


def test_features_and_results_in_very_different_units():
    features, results = (np.logspace(-5, 5, n, dtype=np.float32) for n in (300, 320))
    weights, x = normal(300, 320) / features[:, None] * results, normal(64, 300) * features
    assert worst_error(run(product(weights), x), x, weights) < 1e-5


def test_rows_that_pairs_would_spoil_are_summed_plainly(square):
    program, weights = square
    x = normal(40, 386)
    x[0], x[1] = 0, np.eye(386)[7]
    x[2, 3], x[3, 385], x[4, 9], x[5, :2] = np.inf, -np.inf, np.nan, np.inf
    x[6, 200] = 1e9
    result = run(program, x)
    assert result[0].tobytes() == bytes(4 * 400)
    np.testing.assert_array_equal(result[1], weights[7])
    with np.errstate(invalid="ignore"):
        expected = np.einsum("rk,kn->rn", x.astype(np.float64), weights)
    np.testing.assert_array_equal(result[2:6], expected[2:6])
    np.testing.assert_allclose(result[6], expected[6], 1e-5)
    assert worst_error(result[7:], x[7:], weights) < 1e-5


def test_a_row_does_not_depend_on_its_neighbors_or_the_threads(square):
    program, x = square[0], normal(300, 386)
    whole = run(program, x, threads=1)
    for threads in (2, 3, 7):
        np.testing.assert_array_equal(run(program, x, threads), whole)
    np.testing.assert_array_equal(run(program, x[17:20]), whole[17:20])


def test_rows_are_prepared_anew_for_each_launch_and_call():
    first, second = normal(576, 576) / 24, normal(576, 576, seed=1) / 24

    def layers(x):
        return times(relu(times(relu(times(x, first)), second)), first)

    program = Program(layers, ("rows", 576), target=PAIRING, max_ops=2)
    assert all(plan.invariant for plan in program.plans)
    executable = Executable(program.compiled.artifact, Resources(1))
    for seed in range(2):
        x = normal(30, 576, seed=seed)
        np.testing.assert_array_equal(executable.run({"x0": x})["y0"], program.check(x)[0])


@pytest.mark.parametrize("memory", ["pack", "color", "none"])
def test_products_that_share_a_kernel(memory):
    gate, up, down = normal(200, 450) / 14, normal(200, 450, seed=1) / 14, normal(450, 200) / 21

    def block(x):
        heads = views.reshape(times(relu(times(x, gate)) * times(x, up), down), (3, 70, 4, 50))
        return softmax(heads, [3])

    program = Program(block, (3, 70, 200), target=PAIRING, memory=memory)
    assert paired(program) == 3
    program.check(normal(3, 70, 200))


def test_weights_with_structure_are_not_dense():
    weights = normal(256, 256)
    assert is_dense(weights)
    blocks = np.kron(np.eye(2), np.ones((128, 128)))
    patch, unused, endless = weights.copy(), weights.copy(), weights.copy()
    patch[:20, :20] *= 1e-6
    unused[5], endless[1, 1] = 0, np.inf
    for other in (weights * blocks, np.triu(weights), np.eye(256), patch, unused, endless):
        assert not is_dense(other.astype(np.float32))


@pytest.mark.parametrize(
    ("weights", "rows", "target"),
    [
        (np.triu(normal(256, 256)), 128, PAIRING),
        (np.sign(normal(256, 256)), 128, PAIRING),
        (normal(64, 256), 128, PAIRING),
        (normal(256, 32), 128, PAIRING),
        (normal(256, 256), 4, PAIRING),
        (normal(256, 256), 128, replace(PAIRING, spare_adders=False)),
    ],
)
def test_near_misses_stay_plain(weights, rows, target):
    assert not paired(Program(lambda x: times(x, weights), (rows, len(weights)), target=target))


def test_a_deep_sum_rounds_no_more_than_a_shallow_one():
    weights, x = normal(3072, 256), normal(30, 3072)
    exact = x.astype(np.float64) @ weights
    assert (run(product(weights), x) - exact).std() < 5e-7 * exact.std()  # in one run, 1e-6


@pytest.mark.parametrize("size", [64, 80])
def test_columns_that_are_split_into_heads(size, monkeypatch):
    monkeypatch.setattr(Pairs, "cycles", lambda *_: -100)
    weights = normal(256, 4 * size) / 16

    def heads(x):
        return views.transpose(views.reshape(times(x, weights), (100, 4, size)), (1, 0, 2))

    program = Program(heads, (100, 256), target=PAIRING)
    assert paired(program) == 1
    program.check(normal(100, 256))
