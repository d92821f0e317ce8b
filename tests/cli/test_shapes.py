import argparse

import onnx
import pytest
from onnx import TensorProto, helper

from tenfuse import InputError
from tenfuse.base.options import Dim
from tenfuse.cli.shapes import parse_shape, shapes_option


@pytest.fixture
def path(tmp_path):
    shapes = {"x": ["batch", 4], "mask": ["batch", "n"], "unnamed": ["None", "None"], "open": None}
    inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]
    onnx.save(helper.make_model(helper.make_graph([], "g", inputs, [])), tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("text", "parsed"),
    [("x:1x128", ("x", (1, 128))), ("input:0:0x3", ("input:0", (0, 3))), ("x:", ("x", ()))],
)
def test_a_shape_flag_is_parsed(text, parsed):
    assert parse_shape(text) == parsed


@pytest.mark.parametrize("text", ["1x128", ":1", "x:1x", "x:-1", "x:1,2", "x:batch"])
def test_a_malformed_shape_flag_is_refused(text):
    with pytest.raises(argparse.ArgumentTypeError):
        parse_shape(text)


def test_free_dimensions_stay_free_with_one_typical_size(path):
    assert shapes_option(path, [("x", (2, 4)), ("mask", (1, 0))]) == {
        "x": (Dim("batch", typical=2), 4),
        "mask": (Dim("batch", typical=2), Dim("n", typical=1)),
    }


@pytest.mark.parametrize("name", ["unnamed", "open"])
def test_unnamed_dimensions_are_not_taken_as_equal(path, name):
    rows, columns = shapes_option(path, [(name, (2, 3))])[name]
    assert rows.name != columns.name
    assert (rows.typical, columns.typical) == (2, 3)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([("y", (1,))], "the inputs are x, mask"),
        ([("x", (2, 5))], r"takes \[batch, 4\]"),
        ([("x", (2,))], r"takes \[batch, 4\]"),
        ([("x", (2, 4)), ("x", (3, 4))], "twice"),
    ],
)
def test_a_shape_that_does_not_suit_the_model_is_refused(path, given, message):
    with pytest.raises(InputError, match=message):
        shapes_option(path, given)


def test_fixed_and_largest_sizes_hold_for_every_dimension_of_that_name(path):
    typical, fixed = [("mask", (2, 7))], [parse_shape("x:2x_", gaps=True)]
    most = [("mask", (None, 9)), ("x", (5, 5)), ("inner", (None, 30))]
    assert shapes_option(path, typical, fixed, most) == {
        "x": (2, 4),
        "mask": (2, Dim("n", max=9, typical=7)),
        "inner": (None, Dim("inner[1]", max=30)),
    }
    with pytest.raises(InputError, match="--max-shape gives _x3"):
        shapes_option(path, most=[("x", (None, 3))])
