import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import numpy_helper
from support.ml_models import check_against_onnxruntime, evaluated, ml_node
from support.onnx_text import floats

import tenfuse

X = np.concatenate([floats(5, 3), np.zeros((1, 3), np.float32)])
WHOLE = np.int64([[1, 7, -3], [0, 2, 7]])
GAPS = np.float32([[np.nan, 1, 2], [7, np.nan, -0.0]])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        *(("Scaler", [x], {"offset": [1.0, 2, 3], "scale": [2.0, 0, 4]}) for x in (X, X[0], WHOLE)),
        ("Scaler", [X.astype(np.float64)], {"offset": [1.0], "scale": [3.0]}),
        *(("Normalizer", [x], {"norm": n}) for n in ("MAX", "L1", "L2") for x in (X, X[1], WHOLE)),
        ("Binarizer", [X], {"threshold": 0.25}),
        ("Imputer", [GAPS], {"imputed_value_floats": [4.0, 5, 6], "replaced_value_float": np.nan}),
        ("Imputer", [GAPS], {"imputed_value_floats": [4.0], "replaced_value_float": 7.0}),
        ("Imputer", [WHOLE], {"imputed_value_int64s": [4, 5, 6], "replaced_value_int64": 7}),
        *(("ArrayFeatureExtractor", [x, np.int64([[2], [0]])], {}) for x in (X, X[0], X[None])),
        ("FeatureVectorizer", [X, X[:, :1], X], {"inputdimensions": [3, 2, 1]}),
        *(("OneHotEncoder", [x], {"cats_int64s": [7, 0, 2]}) for x in (WHOLE, GAPS, X * 2)),
        ("OneHotEncoder", [WHOLE], {"cats_int64s": [7, 0, 2, 1, -3], "zeros": 0}),
        ("LabelEncoder", [WHOLE], {"keys_int64s": [7, -3, 9, 0, 4], "values_int64s": range(5)}),
        (
            "LabelEncoder",
            [WHOLE],
            {"keys_int64s": [2], "values_floats": [0.5], "default_float": 9.0},
        ),
        (
            "LabelEncoder",
            [GAPS],
            {"keys_floats": [7, np.nan, 0.0], "values_int64s": [1, 2, 3], "opset": 4},
        ),
    ],
)
def test_as_in_onnxruntime(op, inputs, attributes):
    check_against_onnxruntime(op, *inputs, **attributes)


def test_the_last_of_equal_keys_holds():
    keys, values = np.int16([2, 1, 2]), np.float64([5, 6, 7])
    tensors = {"keys_tensor": keys, "values_tensor": values, "default_tensor": np.float64([0.5])}
    tensors = {name: numpy_helper.from_array(x) for name, x in tensors.items()}
    actual = evaluated("LabelEncoder", np.int16([1, 2, 3]), opset=4, **tensors)
    assert_array_equal(actual, np.float64([6, 7, 0.5]), strict=True)


@pytest.mark.parametrize("categories", [[1, 7], [1]])
def test_an_unknown_category_fails_the_call_if_the_model_says_so(categories):
    model, _ = ml_node("OneHotEncoder", WHOLE[0], cats_int64s=categories, zeros=0)
    compiled = tenfuse.compile(model)
    assert compiled.run({"x0": [1]})["y"][0, 0] == 1
    with pytest.raises(tenfuse.InputError, match="OneHotEncoder"):
        compiled.run({"x0": [1, 3]})


def test_strings_are_refused():
    with pytest.raises(tenfuse.UnsupportedError, match="strings are supported only as labels"):
        evaluated("OneHotEncoder", WHOLE, cats_strings=["a"])
