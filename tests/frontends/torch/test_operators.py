"""Every translated operator against eager, on torch's own OpInfo samples.

Graphs run in the evaluator, and reach the backend without Dynamo, which would take ten times as long.
"""

import itertools
import warnings

import pytest
from support.evaluated import evaluated

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.models

NAMES = """
abs acos acosh add sub mul div.no_rounding_mode div.trunc_rounding div.floor_rounding floor_divide
""".split()  # noqa: SIM905


def compare(info, sample, dynamic, seen):
    """The reasons for which operators ran in eager. `seen` gains those that were translated."""
    from torch._functorch.aot_autograd import aot_function
    from torch.utils import _pytree as pytree

    from tenfuse.frontends.torch.partition import describe, refusals
    from tenfuse.frontends.torch.translate import decompositions
    from tenfuse.model.settings import Settings
    from tenfuse.torch_backend import compile_aten

    leaves, layout = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = {n: x for n, x in enumerate(leaves) if isinstance(x, torch.Tensor)}
    reasons = []

    def function(*values):
        given = dict(zip(tensors, values, strict=True))
        x, args, kwargs = layout.unflatten([given.get(n, leaf) for n, leaf in enumerate(leaves)])
        # A copy, or torch would take a view that is a result.
        return [y.clone() for y in pytree.tree_leaves(info.op(x, *args, **kwargs))]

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
        expected = function(*(x.clone() for x in tensors.values()))
        actual = compiled(*(x.clone() for x in tensors.values()))
    tolerance = {"rtol": 1e-4, "atol": 1e-4} if sample_type(sample) is torch.float32 else {}
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)
    return reasons


def sample_type(sample):
    first = sample.input[0] if isinstance(sample.input, list | tuple) else sample.input
    return getattr(first, "dtype", torch.float32)
