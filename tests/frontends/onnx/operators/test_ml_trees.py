import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import numpy_helper
from support.exported import Exported
from support.ml_models import (
    TESTS,
    Trees,
    check_against_onnxruntime,
    edge_rows,
    evaluated,
    ml_node,
)
from support.onnx_text import floats

import tenfuse

X = floats(40, 4)
TARGETS = {
    "all": lambda tree, random: range(3),
    "one a tree": lambda tree, random: [tree % 3],
    "some": lambda tree, random: random.choice(3, random.integers(3)).tolist(),
}


def regressor(trees, x, **attributes):
    return "TreeEnsembleRegressor", x, {"n_targets": 3, **trees.attributes("target"), **attributes}


def predicted(*arguments, **keywords):
    op, x, attributes = regressor(*arguments, **keywords)
    return evaluated(op, x, **attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("modes", [*((mode,) for mode in TESTS), tuple(TESTS)])
def test_every_kind_of_test_at_its_edges_and_with_missing_values(modes, dtype):
    trees, x = Trees([5, 0, 3, 6, 1], TARGETS["all"], modes, missing=0.5), edge_rows(dtype=dtype)
    assert_allclose(predicted(trees, x), trees.walked(x, 3), atol=1e-6, strict=True)


@pytest.mark.parametrize("targets", TARGETS)
@pytest.mark.parametrize(("name", "combine"), [("SUM", sum), ("MIN", min), ("MAX", max)])
def test_leaves_combine_by_target(targets, name, combine):
    trees = Trees([2, 4, 1, 3], TARGETS[targets])
    actual = predicted(trees, X, aggregate_function=name)
    assert_allclose(actual, trees.walked(X, 3, combine), atol=1e-6)


def test_the_average_comes_before_the_base_values():
    trees = Trees([2, 3], TARGETS["all"])
    op, x, attributes = regressor(trees, X, aggregate_function="AVERAGE", base_values=[1.0, 2, 3])
    check_against_onnxruntime(op, x, **attributes)


def stump(threshold, mode="BRANCH_LEQ", **changes):
    return {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": [mode, "LEAF", "LEAF"],
        "nodes_featureids": [0, 0, 0],
        "nodes_values_as_tensor": numpy_helper.from_array(np.array([threshold, 0, 0])),
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0],
        "target_nodeids": [1],
        "target_ids": [0],
        "target_weights": [1.0],
    } | changes


@pytest.mark.parametrize("mode", TESTS)
@pytest.mark.parametrize("threshold", [0.1, -0.1, 1e300, -np.inf, np.nan])
def test_a_float64_threshold_is_not_rounded_to_meet_a_float32_feature(mode, threshold):
    near = np.float32([0.1, -0.1])
    x = np.concatenate([near, *(np.nextafter(near, np.float32(s)) for s in (-1, 1))])
    x = np.append(x, np.float32([np.inf, -np.inf, 3e38]))[:, None]
    for missing in (0, 1):
        attributes = stump(threshold, mode, nodes_missing_value_tracks_true=[missing, 0, 0])
        actual = evaluated("TreeEnsembleRegressor", x, **attributes)
        assert_array_equal(actual, TESTS[mode](x.astype(np.float64), threshold))


@pytest.mark.parametrize("how", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
@pytest.mark.parametrize("targets", ["all", "one a tree"])
def test_a_classifier_of_several_classes(how, targets):
    check_against_onnxruntime(
        "TreeEnsembleClassifier",
        X,
        classlabels_int64s=[7, -2, 40],
        post_transform=how,
        **Trees([3] * 6, TARGETS[targets]).attributes("class"),
    )


@pytest.mark.parametrize(
    ("how", "base", "positive"),
    [("NONE", [], True), ("NONE", [], False), ("LOGISTIC", [0.3], False), ("LOGISTIC", [], False)],
)
def test_two_classes_share_one_score(how, base, positive):
    attributes = Trees([3] * 4, lambda *_: [0]).attributes("class")
    if positive:
        attributes["class_weights"] = (np.abs(attributes["class_weights"]) / 6).tolist()
    attributes |= {"base_values": base} if base else {}
    check_against_onnxruntime(
        "TreeEnsembleClassifier", X, classlabels_int64s=[5, 9], post_transform=how, **attributes
    )


@pytest.mark.parametrize("count", [10, 100, 300])
def test_an_even_vote_goes_to_the_first_class_as_in_scikit_learn(count):
    label, scores = evaluated(
        "TreeEnsembleClassifier",
        X[:1],
        classlabels_int64s=[0, 1],
        nodes_treeids=range(count),
        nodes_modes=["LEAF"] * count,
        nodes_values=[0.0] * count,
        **{f"nodes_{x}ids": [0] * count for x in ("node", "feature", "truenode", "falsenode")},
        class_treeids=range(count),
        class_nodeids=[0] * count,
        class_ids=[0] * count,
        class_weights=[n % 2 / count for n in range(count)],
    )
    assert label.tolist() == [0]
    assert_allclose(scores, [[0.5, 0.5]], atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_new_form_with_sets_and_a_shared_node(dtype):
    tensor = lambda values, kind=dtype: numpy_helper.from_array(np.array(values, kind))  # noqa: E731
    x = np.array([[1, 0], [3, 9], [2, 7], [2, 8], [np.nan, 7], [2, np.nan]], dtype)
    actual = evaluated(
        "TreeEnsemble",
        x,
        opset=5,
        n_targets=2,
        tree_roots=[0, 1],
        nodes_featureids=[0, 1],
        nodes_modes=tensor([6, 6], np.uint8),
        nodes_splits=tensor([0, 0]),
        membership_values=tensor([1, 3, np.nan, 7, np.nan]),
        nodes_missing_value_tracks_true=[1, 0],
        nodes_truenodeids=[0, 1],
        nodes_trueleafs=[1, 1],
        nodes_falsenodeids=[1, 2],
        nodes_falseleafs=[0, 1],
        leaf_targetids=[0, 1, 1],
        leaf_weights=tensor([1, 10, 100]),
    )
    expected = [[1, 100], [1, 100], [0, 20], [0, 200], [1, 10], [0, 200]]
    assert_array_equal(actual, np.array(expected, dtype), strict=True)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [7, 0, 0]}, "node that it does not have"),
        ({"nodes_featureids": [4, 0, 0]}, "read 5 features, but a row has 4"),
        ({"nodes_featureids": [-1, 0, 0]}, "does not exist"),
        ({"target_ids": [1]}, "does not exist"),
        ({"nodes_featureids": [0]}, "do not fit"),
        ({"nodes_colors": [0]}, "'nodes_colors' is not supported"),
    ],
)
def test_a_damaged_tree_is_refused(changes, cause):
    with pytest.raises(tenfuse.Error, match=cause):
        evaluated("TreeEnsembleRegressor", X, **stump(0.5, **changes))


def test_a_forest_compiles_for_any_batch_and_exports_as_c(tmp_path):
    trees, x = Trees([5, 0, 3, 6, 1], TARGETS["all"], tuple(TESTS), missing=0.5), edge_rows(37)
    op, _, attributes = regressor(trees, x)
    model = tenfuse.compile(ml_node(op, x, **attributes)[0])
    model.export_c(tmp_path / "forest")
    for runner in (model, Exported(tmp_path / "forest", model)):
        for rows in (x[:0], x[:1], x):
            assert_allclose(runner.run({"x0": rows})["y"], trees.walked(rows, 3), atol=1e-6)


@pytest.mark.slow
def test_the_code_stops_growing_with_the_depth():
    trees = Trees([300, 45, 2], TARGETS["one a tree"], chain=True)
    x = np.concatenate([floats(30, 4) * 2, np.full((1, 4), -9, np.float32)])
    op, _, attributes = regressor(trees, x)
    model = tenfuse.compile(ml_node(op, x, **attributes)[0])
    assert_allclose(model.run({"x0": x})["y"], trees.walked(x, 3), atol=1e-6)
    assert len(model.explain().kernels) < 20
