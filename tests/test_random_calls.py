"""Random sequences of calls, between which numbers, sizes, weights and captured objects change.

Each call must give what the plain function or module gives at that moment.
"""

import contextlib
import random
import warnings

import numpy as np
import pytest
from support.captured_values import ANY, program, ways
from support.evaluated import evaluated
from support.numpy_cases import assert_same

import tenfuse

NUMBERS = (2, 3, 0, -1, 300, 0.5, 1.5, 2.0, -0.0, float("inf"), float("nan"))
STEPS = (
    "x * k",
    "x ** k",
    "x + k if type(k) is int else x - k",
    "x / 2 if k > 1 else x.cumsum(-1)",
    "np.clip(x, -1, k)",
    "x * x.shape[0] if x.shape[0] > 2 else -x",
    "(x @ big)[:, :3]",
    "x + big[2, 4567]",
    "np.maximum(x, big[:, 7].sum())",
    "x * function(1.0)",
    "x - function(x)",
)


def runs(compiled):
    return contextlib.nullcontext() if compiled else evaluated()


def seeds(evaluated, compiled):
    slow = (pytest.param(n, True, marks=pytest.mark.slow) for n in range(compiled))
    return pytest.mark.parametrize(
        ("seed", "compiled"), [*((n, False) for n in range(evaluated)), *slow]
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@seeds(evaluated=60, compiled=3)
def test_a_jit_function_follows_every_change(seed, compiled):
    draw, values = random.Random(seed), np.random.default_rng(seed)
    setup, expression, change = draw.choice(ways(ANY))
    scope = program(setup, expression, np.full(3, 2.0), np.full(3, 3.0))
    scope["big"] = values.integers(-3, 4, (3, 12_000)).astype(float)
    body = "".join(f"    x = {step}\n" for step in draw.sample(STEPS, 3))
    exec(f"def whole(x, k):\n{body}    return function(x)", scope)
    changes = [
        *("A[n % 3] += 1", "B[n % 3] -= 1", "big[2, 4567] += 1", "big[n % 3, n % 8] = n"),
        *("big = big + 1", "big = np.asfortranarray(big)", "pass", "pass"),
    ]
    ours, rows, k = tenfuse.jit(scope["whole"], freeze=draw.choice([None, None, False])), 1, 2
    with runs(compiled), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(is traced again|needs the values)")
        warnings.filterwarnings("error", "under tenfuse.jit", append=True)
        for scope["n"] in range(6 if compiled else 12):
            x = values.integers(-4, 5, (rows, 3)).astype(float)
            x[values.random(x.shape) < 0.1] = draw.choice([np.inf, -np.inf, np.nan, -0.0])
            assert_same(ours(x, k), scope["whole"](x, k))
            rows, k = draw.choice([rows, rows, 0, 1, 2, 5]), draw.choice([k, *NUMBERS])
            exec(change if scope["n"] == seed % 5 else draw.choice(changes), scope)


@pytest.mark.models
@seeds(evaluated=5, compiled=1)
def test_a_torch_module_follows_every_change(seed, compiled):
    torch = pytest.importorskip("torch")
    nn, draw = torch.nn, random.Random(seed)
    torch.compiler.reset(), torch.manual_seed(seed)
    width = draw.choice([40, 300])
    layers = nn.Linear(width, width), nn.BatchNorm1d(width), nn.GELU(), nn.Linear(width, 7)
    module = nn.Sequential(*layers).eval()

    def fused_step(weight):
        weight.grad = torch.zeros_like(weight).index_fill(0, torch.tensor(5), 1)
        torch.optim.Adam([weight], lr=0.5, fused=True).step()

    changes = [
        fused_step,
        lambda weight: weight.data.clamp_(max=weight.max() * 0.9),
        lambda weight: weight.data.view(-1)[draw.randrange(weight.numel())].add_(3),
        lambda weight: weight.detach().numpy().put(draw.randrange(weight.numel()), 2),
        lambda weight: setattr(weight, "data", weight.data * 1.5),
        lambda weight: weight.mul_(0.5),
        lambda weight: layers[1].running_mean.data[draw.randrange(width)].add_(5),
        lambda weight: None,
    ]
    ours = torch.compile(lambda x, k: module(x) * k, backend="tenfuse", dynamic=True)
    rows = draw.choice([[1], [2, 5, 9]])
    with runs(compiled), torch.no_grad():
        for _ in range(6 if compiled else 14):
            x, k = torch.randn(draw.choice(rows), width), draw.choice([0.5, 1.5, -2.0])
            torch.testing.assert_close(ours(x, k), module(x) * k, rtol=1e-4, atol=1e-4)
            draw.choice(changes)(draw.choice([*module.parameters()]))
