"""Every scalar operator, cast and combiner on a device, on the edge values of each type."""

import numpy as np
import pytest
from support.edge_values import BINARY, EXACT, samples

from tenfuse.api.settings import Settings
from tenfuse.base.dtypes import DType
from tenfuse.expr import Op
from tenfuse.expr.operators import COMBINERS, accepts
from tenfuse.frontends import primitives
from tenfuse.frontends.builder import Builder
from tenfuse.ir.evaluate import evaluate

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

# OpenCL allows its functions up to 16 units in the last place, and CUDA's are closer.
ULPS = 17
COUNT = 1000  # which takes in every pair of edge values


def results(target, dtype, make):
    """Pairs of what the device and NumPy make of the tensors that `make` names."""
    builder = Builder()
    feeds = {name: x[:COUNT] for name, x in zip("ab", samples(dtype), strict=False)}
    graph = builder.finish(make(*(builder.input(name, dtype, [COUNT]) for name in feeds)))
    model = Settings.of({"target": target, "fusion": "greedy"}).compile(lambda *_: graph)
    actual, expected = model.run(feeds), evaluate(graph, feeds)
    return {name: (actual[name], expected[name]) for name in expected}


def mismatches(actual, expected, ulps):
    if not DType.of(expected.dtype).is_float:
        return actual != expected
    with np.errstate(all="ignore"):
        step = np.abs(np.spacing(np.abs(expected))).astype(float)
        actual, expected = actual.astype(float), expected.astype(float)
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        return ~same & ~(np.abs(actual - expected) <= ulps * step)


@pytest.mark.parametrize("dtype", DType, ids=lambda dtype: dtype.value)
def test_operators_and_casts(dtype, target):
    skipped = set(Op) if dtype.arithmetic is not dtype else {Op.SELECT, Op.FMA}
    ops = [op for op in Op if accepts(op, dtype) and op not in skipped]

    def make(a, b):
        tensors = {op.name: primitives.elementwise(op, *(a, b)[: 1 + (op in BINARY)]) for op in ops}
        return tensors | {x.name: primitives.cast(a, x) for x in DType if x is not dtype}

    with np.errstate(all="ignore"):
        fits = np.abs(samples(dtype)[0][:COUNT].astype(float)) < 2.0**63
    for name, (actual, expected) in results(target, dtype, make).items():
        rough = name in Op.__members__ and Op[name] not in EXACT
        wrong = mismatches(actual, expected, ULPS * rough)
        if name in DType.__members__ and dtype.is_float and DType[name].is_integer:
            wrong &= fits
        assert not wrong.any(), (name, [x[:COUNT][wrong][:3] for x in (*samples(dtype), actual)])


@pytest.mark.parametrize("dtype", [DType.INT8, DType.UINT64], ids=lambda dtype: dtype.value)
def test_narrow_and_wide_values_pass_between_threads(dtype, target):
    def make(a, b):
        totals = {op.name: primitives.reduce(op, a, [0]) for op in COMBINERS}
        return totals | {"scan": primitives.scan(Op.ADD, a, 0)}

    for name, (actual, expected) in results(target, dtype, make).items():
        assert np.array_equal(actual, expected), name
