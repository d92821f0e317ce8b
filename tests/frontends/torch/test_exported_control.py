"""Branches, loops and `.item()` in a `torch.export` program, against eager."""

import math

import pytest
from support.evaluated import evaluated

import tenfuse

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore::FutureWarning")]


class Of(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear = function, torch.nn.Linear(3, 3)

    def forward(self, x, k):
        return self.function(self.linear, x, k)


def branches(linear, x, k):
    by_value = torch.cond(k > 1, lambda x: linear(x) * k, lambda x: x.sin(), (x,))
    by_size = torch.cond(x.shape[0] > 3, lambda x: x[1:] * 2, lambda x: x + 1, (x,))
    by_item = torch.cond((k < 0).item(), lambda x: x * x.shape[0], lambda x: -x, (x,))
    return by_value, by_size.cumsum(0), by_item


def loops(linear, x, k):
    def body(i, total):
        step = torch.cond(total.sum() > 0, lambda t: -linear(t).tanh(), lambda t: t.cos(), (total,))
        return i + 1, total + step + x[0] * i

    counted = torch.while_loop(lambda i, total: i < k, body, (0, x * 2))
    (halved,) = torch.while_loop(lambda y: y.abs().max() > 0.1, lambda y: (y / 2,), (x + 1,))
    return *counted, halved


def rows_in_a_loop(linear, x, k):
    def body(i, total):
        position = i.item()
        torch._check(position >= 0)
        torch._check(position < x.shape[0])
        return i + 1, linear(total) + x[position]

    return torch.while_loop(lambda i, _: i < x.shape[0], body, (torch.tensor(0), torch.zeros(3)))


def arithmetic(_, x, k):
    n, peak, flag = k.item(), x.max().item(), (k > 0).item()
    whole = n // 2, n % 3, -n + x.shape[0], torch.sym_max(n, 1), math.floor(peak), n > 1
    return x * (peak * 2 + 1), x + n / 4, x * flag, x.clamp(max=peak / 2), *whole


def sizes(_, x, k):
    n = k.item()
    length = torch.sym_max(n, 0) + 1
    return x[:n], x[n:].sum(0), torch.arange(length), x.new_ones(length, 2), x[(k % 2).item()]


def checked(_, x, k):
    n = k.item()
    torch._check(n >= 0)
    torch._check(n <= x.shape[0])
    return (x[:n] * 2,)


def exported(function):
    module = Of(function).requires_grad_(False)
    free = {0: torch.export.Dim.DYNAMIC}, None
    return module, torch.export.export(module, arguments(5, 2), dynamic_shapes=free)


def arguments(rows, k):
    return torch.randn(rows, 3, generator=torch.Generator().manual_seed(rows)), torch.tensor(k)


def check(model, module, rows, k):
    x, k = arguments(rows, k)
    results = model.run({"x": x.numpy(), "k": k.numpy()}).values()
    for ours, theirs in zip(results, module(x, k), strict=True):
        torch.testing.assert_close(torch.from_numpy(ours), torch.as_tensor(theirs))


@pytest.mark.parametrize("function", [branches, loops, rows_in_a_loop, arithmetic, sizes])
def test_one_compile_agrees_with_eager_on_every_path(function):
    module, program = exported(function)
    model = tenfuse.compile(program)
    with torch.compiler.set_stance("force_eager"):
        for rows, k in ((5, 2), (3, 0), (4, -3), (3, 7)):
            check(model, module, rows, k)
    assert len(model._variants.made) == 1


def test_arithmetic_on_an_item_does_not_cut_the_program():
    with evaluated() as graphs:
        tenfuse.compile(exported(lambda _, x, k: x * (x.max().item() + k.item() / 2))[1])
    assert "ReadSizes" not in {type(node.primitive).__name__ for node in graphs[0].nodes}


def test_a_recorded_check_of_an_item_fails_the_call():
    module, program = exported(checked)
    model = tenfuse.compile(program)
    check(model, module, 4, 3)
    for k in (-1, 5):
        with pytest.raises(tenfuse.InputError):
            check(model, module, 4, k)


def test_a_constant_condition_keeps_one_arm_and_an_arm_names_what_it_lacks():
    _, program = exported(
        lambda _, x, k: torch.cond(k > 1, lambda x: x.lgamma(), lambda x: -x, (x,))
    )
    with evaluated():
        tenfuse.compile(program, constants={"k": 0})
        with pytest.raises(tenfuse.UnsupportedError, match=r"^aten\.lgamma.*torch\.compile"):
            tenfuse.compile(program)
