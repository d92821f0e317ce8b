"""The tree ensembles of `ai.onnx.ml`: the regressor, the classifier, and their successor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Op
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.trees import Forest, Test, predict
from tenfuse.frontends.onnx import ml_scores
from tenfuse.frontends.onnx.ml_scores import ML, as_rows, transformed
from tenfuse.frontends.onnx.registry import Call, operator
from tenfuse.frontends.primitives import cast

# In the order in which TreeEnsemble numbers them.
_AGGREGATES = {"AVERAGE": Op.ADD, "SUM": Op.ADD, "MIN": Op.MIN, "MAX": Op.MAX}
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_LEAF = -1
_MODES = {f"BRANCH_{test.name}": test for test in Test if test is not Test.MEMBER} | {"LEAF": _LEAF}
_NODE_COLUMNS = """
    treeids nodeids featureids modes values truenodeids falsenodeids missing_value_tracks_true
"""


@operator("TreeEnsembleRegressor", domain=ML)
def tree_ensemble_regressor(
    x: Tensor,
    *,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **columns: Any,
) -> Tensor:
    forest, base = _listed_forest(columns, "target")
    return transformed(_scores(x, forest, n_targets, base, aggregate_function), post_transform)


@operator("TreeEnsembleClassifier", domain=ML)
def tree_ensemble_classifier(
    x: Tensor,
    *,
    call: Call,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **columns: Any,
) -> tuple[Tensor, Tensor]:
    labels = ml_scores.class_labels(call, classlabels_int64s, classlabels_strings)
    forest, base = _listed_forest(columns, "class")
    if len(labels) == 2 and len(np.unique(forest.targets)) == 1:
        # Whichever class the weights name, they are the second one's.
        forest = replace(forest, targets=np.zeros_like(forest.targets))
        score = _scores(x, forest, 1, base[-1:])
        is_probability = post_transform != "LOGISTIC" and bool(np.all(forest.weights >= 0))
        position = ml_scores.is_above(score, 0.5 if is_probability else 0)
        scores = ml_scores.both_classes(score, post_transform, is_probability=is_probability)
    else:
        scores = _scores(x, forest, len(labels), base)
        position, scores = ml_scores.best(scores), transformed(scores, post_transform)
    return ml_scores.label_at(position, labels), scores


@operator("TreeEnsemble", domain=ML, since=5)
def tree_ensemble(
    x: Tensor,
    *,
    tree_roots: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_truenodeids: Sequence[int],
    nodes_trueleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_falseleafs: Sequence[int],
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: Array | None = None,
    membership_values: Array | None = None,
    n_targets: int = 1,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Tensor:
    def children(positions: Sequence[int], are_leaves: Sequence[int]) -> Array:
        if min(positions, default=0) < 0 or len(positions) != len(are_leaves):
            raise ValueError("a child is missing")
        return np.where(are_leaves, ~np.array(positions, np.int64), positions)

    aggregate = dict(enumerate(_AGGREGATES))[aggregate_function]
    members = np.zeros(0) if membership_values is None else membership_values.reshape(-1)
    sets = [part[~np.isnan(part)] for part in np.split(members, np.flatnonzero(np.isnan(members)))]
    tests = nodes_modes.reshape(-1)
    forest = Forest(
        children(tree_roots, [0] * len(tree_roots)),
        np.array(nodes_featureids, np.int64),
        tests,
        nodes_splits.reshape(-1),
        {node: sets[n] for n, node in enumerate(np.flatnonzero(tests == Test.MEMBER).tolist())},
        np.array(nodes_missing_value_tracks_true or [0] * len(tests), bool),
        children(nodes_truenodeids, nodes_trueleafs),
        children(nodes_falsenodeids, nodes_falseleafs),
        np.arange(len(leaf_targetids)),
        np.array(leaf_targetids, np.int64),
        leaf_weights.reshape(-1),
    )
    if min(forest.passed.min(initial=0), forest.failed.min(initial=0)) < -len(leaf_targetids):
        raise x.builder.error("a tree refers to a leaf that it does not have")
    scores = _scores(x, forest, n_targets, np.zeros(0), aggregate, x.dtype.arithmetic)
    how = dict(enumerate(_TRANSFORMS))[post_transform]
    return cast(transformed(scores, how), x.dtype)


def _scores(
    x: Tensor,
    forest: Forest,
    width: int,
    base: Array,
    aggregate: str = "SUM",
    dtype: DType = DType.FLOAT32,
) -> Tensor:
    scores = predict(as_rows(x), forest, width, _AGGREGATES[aggregate])
    scores = scores / len(forest.roots) if aggregate == "AVERAGE" else scores
    return cast(scores + x.builder.constant(base, scores.dtype) if np.any(base) else scores, dtype)


def _listed_forest(given: Mapping[str, Any], scored: str) -> tuple[Forest, Array]:
    """And the base values. Nodes and leaves share one list, and go by their tree and their id."""
    left = {name.removesuffix("_as_tensor"): column for name, column in given.items()}
    trees, ids, features, modes, thresholds, passed, failed, missing = (
        left.pop(f"nodes_{name}", ()) for name in _NODE_COLUMNS.split()
    )
    leaf_trees, leaf_ids, leaf_targets, weights = (
        left.pop(f"{scored}_{name}", ()) for name in ("treeids", "nodeids", "ids", "weights")
    )
    base = np.ravel(left.pop("base_values", ()))
    if unknown := left.keys() - {"nodes_hitrates"}:
        raise UnsupportedError(f"the attribute {min(unknown)!r} is not supported")

    def keys(trees: Sequence[int], ids: Sequence[int]) -> Array:
        return np.asarray(np.array(trees, np.int64) << 32 | np.array(ids, np.int64))

    tests = np.array([_MODES[mode] for mode in modes], np.int64)
    is_inner, own = tests != _LEAF, keys(trees, ids)
    numbers = np.where(is_inner, np.cumsum(is_inner) - 1, -np.cumsum(~is_inner))
    order = np.argsort(own)

    def find(wanted: Array) -> Array:
        found = order[np.searchsorted(own, wanted, sorter=order).clip(max=len(own) - 1)]
        if np.any(own[found] != wanted):
            raise ValueError("a tree refers to a node that it does not have")
        return np.asarray(numbers[found])

    leaves = ~find(keys(leaf_trees, leaf_ids))
    held = leaves >= 0  # Some converters also give weights to inner nodes, which never count.
    forest = Forest(
        numbers[np.sort(np.unique(trees, return_index=True)[1])],
        np.array(features, np.int64)[is_inner],
        tests[is_inner],
        np.ravel(thresholds)[is_inner],
        {},
        np.array(missing or [0] * len(tests), bool)[is_inner],
        find(keys(trees, passed)[is_inner]),
        find(keys(trees, failed)[is_inner]),
        leaves[held],
        np.array(leaf_targets, np.int64)[held],
        np.ravel(weights)[held],
    )
    return forest, base
