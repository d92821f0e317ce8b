"""Every translated operator against eager, on torch's own OpInfo samples.

Graphs run in the evaluator, and reach the backend without Dynamo, which takes ten times as long.
"""

import warnings

import pytest
from support.evaluated import evaluated

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.models

PLAIN = """
abs acos acosh add sub mul div.no_rounding_mode div.trunc_rounding div.floor_rounding floor_divide
arange addmm baddbmm bmm mm matmul asin asinh atan atan2 atanh bitwise_not bitwise_left_shift
bitwise_right_shift bitwise_and bitwise_or bitwise_xor ceil clamp clamp_min copysign cos cosh cumsum
cumprod exp exp2 expm1 expand diagonal eq ne lt le gt ge fmax fmin fmod remainder floor flip log
log1p log2 log10 logical_not logical_and logical_or logical_xor masked_fill max.reduction_with_dim
max.reduction_no_dim min.reduction_with_dim min.reduction_no_dim maximum minimum var_mean var std
softmax log_softmax log_softmax.with_dtype native_group_norm native_layer_norm native_batch_norm
constant_pad_nd torch.ops.aten._safe_softmax.default topk sort neg permute pow __rpow__ roll round
round.decimals_3 round.decimals_neg_3 sin sinh sign signbit split split_with_sizes select
select_scatter slice slice_scatter tan tanh trunc reciprocal rsqrt sqrt isinf isnan einsum reshape
gather index_select index_add index_copy __getitem__ index_put scatter scatter_add
scatter_reduce.sum scatter_reduce.prod scatter_reduce.mean scatter_reduce.amax half bool int
full_like full eye scalar_tensor cat stack hypot unfold repeat squeeze squeeze.multiple unsqueeze
fill logsumexp tril sigmoid erf where all any amax amin argmax argmin mean prod sum
linalg.vector_norm grid_sampler_2d
"""
FUNCTIONAL = """
batch_norm cross_entropy normalize adaptive_avg_pool2d avg_pool1d avg_pool2d avg_pool3d relu
conv_transpose1d conv_transpose2d conv1d conv2d conv3d instance_norm rms_norm pad.reflect
pad.circular unfold interpolate.nearest interpolate.bilinear leaky_relu max_pool1d max_pool2d
max_pool3d linear glu elu silu hardtanh gelu embedding softplus scaled_dot_product_attention
"""
WITH_FREE_SIZES = """
addmm arange cat diagonal gather index_put matmul roll slice slice_scatter split var
"""
# The only reasons for which part of a sample may run in eager.
KNOWN_GAPS = (
    "indexes with a mask",
    "embedding_renorm",
    "but got int64",
    "aten.bernoulli",
    "aten.native_dropout",
)


def compare(operator, sample, dynamic, seen):
    """The reasons for which operators ran in eager. `seen` gains those that were translated."""
    from torch._functorch.aot_autograd import aot_function
    from torch.utils import _pytree as pytree

    from tenfuse.api.settings import Settings
    from tenfuse.api.torch_backend import compile_aten
    from tenfuse.frontends.torch.partition import describe, refusals
    from tenfuse.frontends.torch.translate import decompositions

    leaves, layout = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = {n: x for n, x in enumerate(leaves) if isinstance(x, torch.Tensor)}
    reasons = []

    def function(*values):
        given = dict(zip(tensors, values, strict=True))
        x, args, kwargs = layout.unflatten([given.get(n, leaf) for n, leaf in enumerate(leaves)])
        # A copy, or torch would take a view that is a result.
        return [y.clone() for y in pytree.tree_leaves(operator(x, *args, **kwargs))]

    def compiler(module, inputs):
        refused = refusals(module.graph)
        reasons.extend(describe(refused))
        seen.update(node.target for node in module.graph.nodes if node not in refused)
        compiled = compile_aten(Settings.of({}), False, module, inputs)
        # Nothing may fall back on the whole graph.
        module.forward = None
        return compiled

    compiled = aot_function(function, compiler, decompositions=decompositions(), dynamic=dynamic)
    with evaluated(), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(42)  # OpInfo's own seed, which it sets in eager but not in a graph.
        expected = function(*(x.clone() for x in tensors.values()))
        torch.manual_seed(42)
        actual = compiled(*(x.clone() for x in tensors.values()))
    tolerance = {"rtol": 1e-4, "atol": 1e-4} if sample_type(sample) is torch.float32 else {}
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)
    return reasons


def sample_type(sample):
    first = sample.input[0] if isinstance(sample.input, list | tuple) else sample.input
    return getattr(first, "dtype", torch.float32)


def opinfo_cases():
    from torch.testing._internal.common_methods_invocations import op_db

    by_name = {info.full_name: info for info in op_db}
    names = [*PLAIN.split(), *(f"nn.functional.{name}" for name in FUNCTIONAL.split())]
    plans = [(name, torch.float32, 4, False) for name in names]
    # Eager leaves the order of equal elements open, and integers have many.
    plans += [(name, torch.int64, 1, False) for name in names if name != "topk"]
    plans += [(name, torch.float32, 2, True) for name in WITH_FREE_SIZES.split()]
    for name, dtype, most, dynamic in plans:
        if dtype in by_name[name].supported_dtypes("cpu"):
            samples = [x for x in by_name[name].sample_inputs("cpu", dtype) if not selects(name, x)]
            for sample in samples[:: -len(samples) // most]:
                yield name, by_name[name].op, sample, dynamic


def selects(name, sample):
    """By a mask, which only Dynamo can trace."""
    return name == "__getitem__" and "torch.bool" in sample.summary()


def direct_cases():
    """Overloads that the samples above may not reach."""
    from torch.testing._internal.opinfo.core import SampleInput

    aten, prims = torch.ops.aten, torch.ops.prims
    x, whole = torch.tensor([[1.5, -2, 0], [3, -4.5, 7]]), torch.tensor([[2, 0, 1], [1, 2, 0]])
    for name in "add sub mul div fmod remainder copysign eq ne lt le gt ge".split():  # noqa: SIM905
        yield getattr(aten, name).Scalar, SampleInput(x, -2)
    for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "__lshift__", "__rshift__"):
        yield getattr(aten, name).Scalar, SampleInput(whole - 1, 2)
        yield getattr(aten, name).Tensor, SampleInput(whole - 1, whole)
    yield aten.bitwise_left_shift.Tensor_Scalar, SampleInput(whole, 3)
    yield aten.bitwise_right_shift.Tensor_Scalar, SampleInput(-whole, 1)
    statistics = x[0], x[1].abs()
    yield torch.nn.functional.batch_norm, SampleInput(x, *statistics, *x)
    yield aten.div.Scalar_mode, SampleInput(x, 2, rounding_mode="floor")
    yield aten.pow.Scalar, SampleInput(2, x)
    for exponent in (0, 1, 2, 3, 4, 0.5, -0.5, -1, -2):
        yield aten.pow.Tensor_Scalar, SampleInput(x, exponent)
    yield aten.fill.Tensor, SampleInput(x, torch.tensor(3))
    yield aten.addmv.default, SampleInput(x[:, 0], x, x[0], beta=2)
    yield lambda x: x[:, None].as_strided((2, 1, 3), (3, 1, 1)), SampleInput(x)
    for sizes in ((1, 1), (2, 3)):
        yield aten.adaptive_max_pool2d.default, SampleInput(torch.randn(2, 3, 4, 9), sizes)
    yield aten.view.dtype, SampleInput(x, torch.int32)
    yield aten.scatter.value, SampleInput(x, 1, whole[:, :2], 3)
    yield aten.scatter.value_reduce, SampleInput(x, 1, whole[:, :2], 3, reduce="multiply")
    yield aten.scatter.reduce, SampleInput(x, 1, whole[:, :2], x, reduce="add")
    yield prims.convert_element_type.default, SampleInput(x, torch.int8)
    yield (
        lambda x: (
            x
            + prims.iota(
                3, start=1, step=2, dtype=torch.int64, device=x.device, requires_grad=False
            )
        ),
        SampleInput(x),
    )
    yield lambda x: torch.empty_strided((2, 3), (1, 2)).copy_(x), SampleInput(x)
    yield lambda x: torch.empty_permuted((2, 3), (1, 0)).copy_(x), SampleInput(x)
    yield lambda x: x.index_put([x > 0], torch.tensor(9.0), accumulate=True), SampleInput(x)


def resizing_case():
    from torch.testing._internal.opinfo.core import SampleInput

    sample = SampleInput(torch.randn(2, 3, 4, 5), size=(6, 7), mode="bilinear", align_corners=True)
    return "interpolate", torch.nn.functional.interpolate, sample, True


def test_every_operator_agrees_with_eager():
    from tenfuse.frontends.torch.registry import OPERATORS

    direct = ((str(operator), operator, sample, False) for operator, sample in direct_cases())
    seen, failures = set(), []
    for name, operator, sample, dynamic in (*opinfo_cases(), *direct, resizing_case()):
        try:
            reasons = compare(operator, sample, dynamic, seen)
            assert all(any(gap in reason for gap in KNOWN_GAPS) for reason in reasons), reasons
        except Exception as error:
            failures.append(f"{name} on {sample.summary()}: {error!r}")
    failures += [f"no sample reaches {operator}" for operator in OPERATORS if operator not in seen]
    assert not failures, "\n".join(failures)
