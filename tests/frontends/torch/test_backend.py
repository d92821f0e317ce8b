"""torch.compile against eager. Graphs run in the evaluator; `test_compiled.py` runs real code."""

import copy
import gc
import math
import warnings
import weakref
from unittest import mock

import pytest
from support.evaluated import evaluated

import tenfuse

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional
pytestmark = pytest.mark.models


@pytest.fixture(autouse=True)
def graphs():
    torch.compiler.reset()
    torch.manual_seed(0)
    with evaluated() as built, torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "tenfuse")  # Nothing falls back on eager unnoticed.
        yield built


def compiled(function, **settings):
    return torch.compile(function, backend="tenfuse", **settings)


def agree(function, *calls, **settings):
    """In results, strides and what happens to the arguments."""
    ours = compiled(function, **settings)
    for arguments in calls:
        copies = copy.deepcopy(arguments)
        torch.testing.assert_close(
            (ours(*arguments), arguments),
            (function(*copies), copies),
            check_stride=True,
            equal_nan=True,
        )


def input_count(graph):
    return len(graph.signature.inputs)


def test_a_new_length_compiles_nothing(graphs):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, dropout=0.0)
    agree(layer, *([torch.randn(*shape, 16)] for shape in ((2, 5), (3, 9), (7, 4))), dynamic=True)
    assert [input_count(graph) for graph in graphs] == [1]


@pytest.mark.parametrize(
    ("settings", "masks"),
    [
        ({}, {}),
        ({"norm_first": True}, {"src_mask": torch.eye(3).bool()}),
        ({"activation": "gelu"}, {"src_key_padding_mask": torch.ones(3, 3).triu().bool()}),
        ({}, {"src_mask": torch.eye(3) / 2, "src_key_padding_mask": torch.ones(3, 3).triu(2)}),
    ],
)
def test_an_encoder_layer_in_eval_mode_is_compiled(settings, masks):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **settings).eval()
    for parameter in layer.parameters():
        parameter += torch.randn_like(parameter) / 10
    agree(lambda x: layer(x, **masks), [torch.randn(3, 3, 8)])


def test_symbolic_numbers(graphs):
    def function(x, shift, rate, rows):
        scaled = x[1:] * rate / x.shape[1] ** 0.5 + shift
        return scaled[:, ::2].sum(0), torch.arange(rows) * 2, x.shape[0] * 2

    calls = [(torch.randn(4, 5), -3, 0.5, 7), (torch.randn(6, 9), 11, 0.25, 3)]
    agree(function, *calls, dynamic=True)
    assert len(graphs) == 1


def test_sizes_that_are_rounded_fractions(graphs):
    def function(x):
        halved = functional.interpolate(x, scale_factor=0.5, mode="linear")
        return halved, torch.arange(math.ceil(x.shape[2] / 4)), torch.arange(int(x.shape[2] * 1.5))

    agree(function, *([torch.randn(2, 3, length)] for length in (9, 12, 15)), dynamic=True)
    assert len(graphs) == 1


def test_type_promotion():
    def function(byte, half, double):
        return byte + 200, byte / 2, byte * half, half * double[0], byte > 2.5, (byte > 2) + 1

    byte = torch.arange(98, 102, dtype=torch.uint8)
    agree(function, (byte, torch.randn(4).bfloat16(), torch.randn(4).double()))


def test_strided_inputs_and_results():
    x = torch.randn(2, 3, 4, 6)
    views = x.to(memory_format=torch.channels_last), x.mT, x[..., ::2], x[:1].expand(5, 3, 4, 6)
    agree(lambda x: x.sin() + 1, *([view] for view in views), dynamic=False)


def test_changed_inputs_are_written_back_in_order():
    def function(destination, source):
        destination.copy_(source)
        source.add_(1)
        source[0] *= 3

    agree(function, (torch.zeros(2), torch.tensor([1.0, 2.0])))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.unfold(0, 2, 3),
        lambda x: x.unfold(0, 5, 5).t(),
        lambda x: x.unfold(0, 3, 1)[1],
        lambda x: x.view(2, 4)[:, 1:].as_strided((2,), (3,)),
    ],
)
def test_a_write_that_torch_cannot_make_functional_runs_in_eager(view):
    def function(x):
        view(x).mul_(2)
        view(y := x + 1).fill_(7)
        return y

    with pytest.warns(UserWarning, match="leaves a graph to torch"):
        agree(function, [torch.arange(8.0)])


def test_an_exported_write_through_unfold_is_refused():
    class Doubling(nn.Module):
        def forward(self, x):
            (y := x + 1).unfold(0, 2, 3).mul_(2)
            return y

    with pytest.raises(tenfuse.UnsupportedError, match="unfold"):
        tenfuse.compile(torch.export.export(Doubling(), (torch.arange(8.0),)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("number", [0.3, torch.tensor(0.3), 2049], ids=str)
def test_a_number_is_rounded_to_16_bits_where_eager_rounds_it(dtype, number):
    def function(x, k):
        rounded = x - k, k + x, x % k, torch.fmod(x, k), x**k, torch.mul(k, x), torch.div(k, x)
        return *rounded, x * k, x / k, torch.div(x, k, rounding_mode="trunc")

    x = (torch.tensor([1.0, -1.0, 2.0, 3.0, 5.0, 7.0, 1e3]) * number).to(dtype)
    ours, theirs = compiled(function)(x, number), function(x, number)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)


def test_a_count_is_not_rounded_to_16_bits():
    x = torch.zeros(1, 1, 257, dtype=torch.bfloat16).index_fill(2, torch.tensor(0), 256)
    for function in (lambda x: x.var(correction=256), lambda x: functional.avg_pool1d(x, 257)):
        assert compiled(function)(x) == function(x)


def test_inputs_that_share_memory():
    def function(a, b):
        a.add_(1)
        return a[1:] * b

    ours, theirs = torch.arange(4.0), torch.arange(4.0)
    with pytest.warns(UserWarning, match="as_strided"):
        assert torch.equal(compiled(function)(ours, ours[1:]), function(theirs, theirs[1:]))
    assert torch.equal(ours, theirs)


def test_results_alias_as_in_eager():
    def function(x):
        y = x + 1
        return y, y.view(-1)[1:], x.t(), y.clone(), x * 1

    x = torch.zeros(2, 2)
    y, part, turned, clone, product = compiled(function)(x)
    y += 1
    x += 5
    assert part.tolist() == [2, 2, 2]
    assert (turned[0, 0], clone[0, 0], product[0, 0]) == (5, 1, 0)


def test_as_strided_sees_eagers_layout():
    with pytest.warns(UserWarning, match="as_strided"):
        agree(lambda x: (x.t() + 1).as_strided((2, 2), (1, 2)) * 2, [torch.randn(3, 4)])


def test_buffers_that_the_module_changes(graphs):
    ours, theirs = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    for x in torch.randn(4, 5, 3):
        torch.testing.assert_close(compiled(ours)(x), theirs(x))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert len(graphs) == 1


def fused_step(module):
    module.weight.grad = torch.zeros(64, 64).index_fill(0, torch.tensor(3), 1)
    torch.optim.Adam([module.weight], lr=1, fused=True).step()


CHEAPLY_SEEN = {
    "load_state_dict": lambda m: m.load_state_dict(nn.Linear(64, 64).state_dict()),
    "assign": lambda m: m.load_state_dict(nn.Linear(64, 64).state_dict(), assign=True),
    "one element": lambda m: m.weight[5, 7].add_(1),
    "through data": lambda m: m.weight.data.mul_(2),
    "one bias through data": lambda m: m.bias.data[41].add_(1),
    "new data": lambda m: setattr(m.weight, "data", torch.randn(64, 64)),
}
UNCOUNTED = {
    "one element through data": lambda m: m.weight.data[5, 7].add_(1),
    "NumPy": lambda m: m.weight.detach().numpy().put(4095, m.weight[-1, -1].item() + 1),
    "clamp": lambda m: m.weight.data.clamp_(max=m.weight.max() - 1e-3),
    "fused optimizer": fused_step,
}
UPDATES = [
    *(pytest.param(x, None, id=name) for name, x in (CHEAPLY_SEEN | UNCOUNTED).items()),
    *(pytest.param(x, True, id=f"{name}, frozen") for name, x in CHEAPLY_SEEN.items()),
]


@pytest.mark.parametrize(("update", "freeze"), UPDATES)
def test_new_weights_are_used_and_restless_ones_become_inputs(update, freeze, graphs):
    module, x = nn.Linear(64, 64), torch.randn(2, 64)
    ours = compiled(module, options={"freeze": freeze})
    for _ in range(6):
        for _ in range(2):
            torch.testing.assert_close(ours(x), module(x))
        update(module)
    assert [input_count(graph) > 1 for graph in graphs] == [False, False, False, True]


@pytest.mark.parametrize(("rows", "inputs", "builds"), [(1, 2, 1), (16, 1, 2)])
def test_a_large_weight_is_read_in_place_unless_packing_pays(rows, inputs, builds, graphs):
    module, x = nn.Linear(300, 300), torch.randn(rows, 300)
    ours = compiled(module)
    ours(x)
    module.weight.data[123, 45] += 1
    torch.testing.assert_close(ours(x), module(x))
    assert [input_count(graph) for graph in graphs] == [inputs] * builds


def test_a_write_to_a_folded_buffer_or_a_strided_weight_shows():
    module = nn.Sequential(nn.Conv2d(16, 64, 3), nn.BatchNorm2d(64)).eval()
    module, x = module.to(memory_format=torch.channels_last), torch.randn(1, 16, 5, 5)
    ours = compiled(module)
    for weight in (module[1].running_var, module[0].weight, module[1].bias):
        ours(x)
        weight.data[37].mul_(2).add_(1)
        torch.testing.assert_close(ours(x), module(x), rtol=1e-4, atol=1e-4)


def test_loading_the_same_weights_builds_nothing(graphs):
    module, x = nn.Linear(4, 4), torch.randn(2, 4)
    ours = compiled(module)
    for _ in range(2):
        ours(x)
        module.load_state_dict(copy.deepcopy(module.state_dict()))
    assert len(graphs) == 1


def test_without_freezing_any_write_shows(graphs):
    module, x = nn.Linear(64, 64), torch.randn(2, 64)
    ours = compiled(module, options={"freeze": False})
    ours(x)
    module.weight.data[5, 7] += 1
    torch.testing.assert_close(ours(x), module(x))
    assert len(graphs) == 1


def test_modules_that_share_a_graph_keep_their_own_weights(graphs):
    modules, x = [nn.Linear(4, 4) for _ in range(5)], torch.randn(2, 4)
    ours = compiled(lambda module, x: module(x))
    for module in modules * 2:
        torch.testing.assert_close(ours(module, x), module(x))
    assert [input_count(graph) for graph in graphs] == [1] * 5


def test_a_dropped_module_frees_its_model(graphs):
    module = nn.Linear(4, 4)
    ours = compiled(lambda module, x: module(x))
    ours(module, torch.randn(2, 4))
    graph = weakref.ref(graphs.pop())
    del module
    gc.collect()
    assert graph() is None


def test_one_checkpoint_for_modules_that_share_a_graph_is_one_change(graphs):
    modules, x = [nn.Linear(4, 4) for _ in range(5)], torch.randn(2, 4)
    ours = compiled(lambda module, x: module(x))
    for _ in range(2):
        for module in modules:
            torch.testing.assert_close(ours(module, x), module(x))
        for module in modules:
            module.weight.data[1, 1] += 1
    assert [input_count(graph) for graph in graphs] == [1] * 10


@pytest.mark.parametrize("freeze", [None, True])
def test_weights_made_in_inference_mode(freeze):
    with torch.inference_mode():
        module, x = nn.Linear(4, 4), torch.randn(2, 4)
        ours = compiled(module, options={"freeze": freeze})
        ours(x)
        module.weight.mul_(2)
        torch.testing.assert_close(ours(x), module(x))


def test_an_unsupported_operator_runs_in_eager_between_compiled_parts(graphs):
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    with pytest.warns(UserWarning, match="aten.lgamma") as caught:
        agree(
            lambda x: second(first(x).lgamma().lgamma()), [torch.randn(3, 4)], [torch.randn(3, 4)]
        )
    assert len([each for each in caught if "tenfuse" in str(each.message)]) == 1
    assert [input_count(graph) for graph in graphs] == [1, 1]


def test_complex_numbers_randomness_and_sizes_that_depend_on_values(graphs):
    def function(x):
        spectrum = (torch.fft.rfft(x * 2)[:, 1:] * 1j).abs()
        kept = spectrum[spectrum > 1]
        return kept.exp() + torch.rand(1), functional.dropout(x + 1)

    x, results = torch.randn(3, 8), []
    for run in (compiled(function, fullgraph=True), function):
        torch.manual_seed(1)
        with warnings.catch_warnings(action="ignore"):
            results.append(run(x))
    torch.testing.assert_close(*results)
    assert len(graphs) >= 3


@pytest.mark.parametrize("index", [5, -1])
def test_a_bad_index_raises_torchs_error(index):
    ours = compiled(nn.Embedding(5, 2))
    with pytest.raises(IndexError):
        ours(torch.tensor([index]))


def test_a_fully_masked_row_attends_to_nothing():
    mask = torch.tensor([[False] * 3, [True, False, True], [True] * 3])
    for shape in ((1, 2, 3, 4), (2, 3, 4)):
        arguments = (*torch.randn(3, *shape), mask)
        ours = compiled(functional.scaled_dot_product_attention, dynamic=False)(*arguments)
        assert not ours[..., 0, :].any()
        torch.testing.assert_close(ours, functional.scaled_dot_product_attention(*arguments))


def test_gradients_are_left_to_torch(graphs):
    module, x = nn.Linear(4, 1), torch.randn(3, 4)
    with torch.enable_grad(), pytest.warns(UserWarning, match="needs gradients"):
        compiled(module)(x).sum().backward()
    torch.testing.assert_close(module.weight.grad, x.sum(0, keepdim=True))
    assert not graphs


def test_no_grad_inside_the_function_is_inference(graphs):
    module = nn.Linear(4, 1)
    with torch.enable_grad():
        agree(torch.no_grad()(lambda x: module(x)), [torch.randn(3, 4)])
    assert len(graphs) == 1


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="no option 'fusoin'"):
        compiled(torch.sin, options={"fusoin": "none"})(torch.ones(1))
    with pytest.raises(Exception, match="freeze must be None, True or False"):
        compiled(torch.cos, options={"freeze": "yes"})(torch.ones(1))


def test_what_the_compiler_refuses_runs_in_eager():
    def refuse(settings, recipe):
        raise tenfuse.UnsupportedError("too hard")

    # Undone here and not by a fixture, which would put back the patch of `graphs` for good.
    with mock.patch("tenfuse.api.settings.Settings.compile", refuse):
        with warnings.catch_warnings(record=True, action="always") as caught:
            agree(lambda x: x + 1, [torch.ones(2)], [torch.ones(2)])
        assert sum("too hard" in str(each.message) for each in caught) == 1


def permissions(graph):
    return [x.primitive.allows for x in graph.nodes if hasattr(x.primitive, "allows")]


def test_torchs_setting_permits_matrix_products_and_no_convolutions(graphs, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    ours = compiled(nn.Sequential(nn.Conv1d(3, 4, 1), nn.Linear(5, 6)))
    for setting, allowed in (("medium", "bfloat16"), ("high", "bfloat16x3"), ("highest", None)):
        torch.set_float32_matmul_precision(setting)
        ours(torch.randn(2, 3, 5))
        assert permissions(graphs[-1]) == [None, allowed]


def test_autocast_permits_only_the_products_that_it_rounds(graphs):
    def layers(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            y = functional.scaled_dot_product_attention(x @ w, x, x)
        return y.float() @ w

    compiled(layers)(torch.randn(1, 2, 5, 8), torch.randn(8, 8))
    assert permissions(graphs[-1]) == ["bfloat16"] * 3 + [None]
