import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from support.ml_models import check_against_onnxruntime, evaluated, ml_node, parse
from support.onnx_text import floats

import tenfuse

X = floats(30, 4)
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]


def listed(count, seed=0):
    return floats(count, seed=seed).tolist()


@pytest.mark.parametrize("x", [X, X[0], X.astype(np.float64), np.int64(X * 3)])
@pytest.mark.parametrize("how", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
def test_a_linear_classifier(x, how):
    attributes = {"coefficients": listed(12), "intercepts": listed(3), "post_transform": how}
    check_against_onnxruntime("LinearClassifier", x, classlabels_ints=[4, 2, 9], **attributes)


def test_a_linear_classifier_with_one_score():
    attributes = {"coefficients": listed(4), "intercepts": [0.5], "classlabels_ints": [4, 2]}
    check_against_onnxruntime("LinearClassifier", X, **attributes)
    _, scores = evaluated("LinearClassifier", X, post_transform="LOGISTIC", **attributes)
    assert_allclose(scores[:, 1], 1 / (1 + np.exp(-(X @ floats(4) + 0.5))), rtol=1e-5)
    assert_allclose(scores.sum(1), 1, rtol=1e-6)


@pytest.mark.parametrize("how", ["NONE", "PROBIT"])
def test_a_linear_regressor(how):
    attributes = {"coefficients": (floats(8) / 30).tolist(), "intercepts": [0.4, 0.7], "targets": 2}
    check_against_onnxruntime("LinearRegressor", X, post_transform=how, **attributes)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("one_class", [0, 1])
def test_support_vector_regression(kernel, one_class):
    check_against_onnxruntime(
        "SVMRegressor",
        X,
        n_supports=5,
        support_vectors=listed(20),
        coefficients=listed(5),
        rho=[0.2],
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 3.0],
        one_class=one_class,
    )


def machine(classes, kernel, with_probabilities):
    per_class, pairs = [2, 3, 1, 2][:classes], classes * (classes - 1) // 2
    vectors = sum(per_class)
    return {
        "vectors_per_class": per_class,
        "support_vectors": listed(4 * vectors),
        "coefficients": listed((classes - 1) * vectors, seed=1),
        "rho": listed(pairs),
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 2.0],
        "classlabels_ints": [3, 8, 5, 1][:classes],
    } | ({"prob_a": [-1.5] * pairs, "prob_b": listed(pairs, 2)} if with_probabilities else {})


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("with_probabilities", [False, True])
def test_support_vector_classification(kernel, classes, with_probabilities):
    check_against_onnxruntime("SVMClassifier", X, **machine(classes, kernel, with_probabilities))


@pytest.mark.slow
def test_the_coupling_of_probabilities_as_generated_code():
    model, feeds = ml_node("SVMClassifier", X, **machine(3, "RBF", True))
    sessions = [x.InferenceSession(model.SerializeToString()) for x in (tenfuse, onnxruntime)]
    for rows in (X, X[:1]):
        for ours, theirs in zip(*(x.run(None, {"x0": rows}) for x in sessions), strict=True):
            assert_allclose(ours, theirs, atol=1e-5, strict=True)
    assert sessions[0].run(None, {"x0": feeds["x0"][:0]})[1].shape == (0, 3)


def test_the_wrong_number_of_features_is_named():
    with pytest.raises(tenfuse.ModelError, match="takes 3 features, but a row has 4"):
        evaluated("LinearRegressor", X, coefficients=listed(3))


def test_a_pipeline_is_one_kernel():
    model = parse("""pipeline (float[n, 2] x) => (int64[n] label, float[n, 3] p) {
        full = ai.onnx.ml.Imputer<imputed_value_floats = [1.0, 2.0], replaced_value_float = 0.0>(x)
        scaled = ai.onnx.ml.Scaler<offset = [1.0, 0.5], scale = [2.0, 3.0]>(full)
        label, p = ai.onnx.ml.LinearClassifier<
            coefficients = [1.0, 2.0, -1.0, 0.5, 0.0, 1.0], intercepts = [0.0, 0.1, 0.2],
            classlabels_ints = [0, 1, 2], post_transform = "SOFTMAX">(scaled)
    }""")
    compiled, feeds = tenfuse.compile(model), {"x": np.round(floats(50, 2))}
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for ours, theirs in zip(compiled.run(feeds).values(), expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-6)
    assert len(compiled.explain().kernels) == 1
