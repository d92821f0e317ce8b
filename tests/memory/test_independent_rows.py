import pickle

import numpy as np
import pytest
from support.programs import Program, normal

import tenfuse
from examples.demo import build_encoder
from tenfuse.base.dtypes import DType
from tenfuse.expr import Op
from tenfuse.frontends import views
from tenfuse.frontends.primitives import cast, concat, gather, reduce, scan
from tenfuse.memory.independent_rows import find_slicing


def slicing(function, *inputs):
    program = Program(function, *(inputs or [("n", 6)]))
    return find_slicing(program.stages, program.target, 2)


def flat_neighbors(x):
    flat = views.pad(views.reshape(x, (x.shape[0] * 6,)), 0, 0, 1)
    return views.reshape(views.slice_axis(flat, 0, 1, x.shape[0] * 6), x.shape)


def test_rows_stay_apart_through_reductions_lookups_and_concatenation():
    def function(table, x, ids):
        found = gather(table, [ids])
        return concat([x - reduce(Op.MAX, x, [1], keepdims=True), scan(Op.ADD, found, 1)], 1)

    assert slicing(function, (9,), ("n", 6), (DType.INT64, ("n", "m"))).inputs == (1, 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - reduce(Op.ADD, x, [0], keepdims=True),
        lambda x: scan(Op.ADD, x, 0),
        lambda x: x * x.shape[0],
        lambda x: x + cast(views.positions(x.builder, x.shape, 0), x.dtype),
        lambda x: x + views.slice_axis(x, 0, 0, 1),
        lambda x: views.slice_axis(-x, 0, x.shape[0] - 1, x.shape[0], -1),
        lambda x: gather(x, [cast(x, DType.INT64), views.positions(x.builder, x.shape, 1)]),
        lambda x: (x, views.transpose(x, [1, 0])),
        lambda x: concat([x, x], 0),
        flat_neighbors,
    ],
)
def test_rows_that_meet_are_not_sliced(function):
    assert slicing(function) is None


def test_a_batch_runs_in_slices_to_meet_a_limit():
    encoder, tokens = build_encoder(), (abs(normal(7, 24)) * 100).astype(np.int64)
    whole = tenfuse.compile(encoder)
    two_rows = whole.workspace_bytes({"tokens": (2, 24)})
    assert whole.workspace_bytes({"tokens": tokens.shape}) > two_rows
    limited = pickle.loads(pickle.dumps(tenfuse.compile(encoder, workspace_limit=two_rows)))
    report = limited.explain({"tokens": tokens.shape}).to_dict()
    assert (report["slices"], report["workspace_bytes"]) == (4, two_rows)
    np.testing.assert_array_equal(
        limited.run({"tokens": tokens})["hidden"], whole.run({"tokens": tokens})["hidden"]
    )
    with pytest.raises(tenfuse.ResourceError, match="needs a workspace of"):
        limited.run({"tokens": np.zeros((2, 240), np.int64)})
    assert whole.workspace_bytes({"tokens": (4096, 128)}) <= 2 * whole.workspace_bytes(
        {"tokens": (256, 128)}
    )
