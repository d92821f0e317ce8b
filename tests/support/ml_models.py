"""Models of `ai.onnx.ml` nodes, and random trees with a plain walk to judge them by."""

import operator

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper
from support.onnx_text import run

TESTS = {
    "BRANCH_LEQ": operator.le,
    "BRANCH_LT": operator.lt,
    "BRANCH_GTE": operator.ge,
    "BRANCH_GT": operator.gt,
    "BRANCH_EQ": operator.eq,
    "BRANCH_NEQ": operator.ne,
}


def parse(graph, **weights):
    header = '<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3]>'
    model = onnx.parser.parse_model(header + graph)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def ml_node(op, *inputs, opset=3, **attributes):
    """The model, whose rows are free, and its feeds."""
    feeds = {f"x{n}": x for n, x in enumerate(inputs)}
    outputs = ["label", "scores"] if op.endswith("Classifier") else ["y"]
    ports = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None, *x.shape[1:]]
        )
        for name, x in feeds.items()
    ]
    node = helper.make_node(op, feeds, outputs, domain="ai.onnx.ml", **attributes)
    graph = helper.make_graph([node], op, ports, map(helper.make_empty_tensor_value_info, outputs))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", opset)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), feeds


def evaluated(op, *inputs, **attributes):
    model, feeds = ml_node(op, *inputs, **attributes)
    return run(model, **feeds)


def check_against_onnxruntime(op, *inputs, **attributes):
    model, feeds = ml_node(op, *inputs, **attributes)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    actual = run(model, **feeds)
    for ours, theirs in zip(actual if len(expected) > 1 else [actual], expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)


class Trees:
    """Thresholds are few, so that rows meet them exactly. A `chain` has one path of full depth."""

    def __init__(self, depths, targets, modes=("BRANCH_LEQ",), seed=0, chain=False, missing=0.0):
        random, self.nodes, self.weights = np.random.default_rng(seed), {}, []

        def grow(tree, depth):
            own = len(self.nodes)
            self.nodes[tree, own] = ("LEAF", 0, 0.0, 0, 0, 0)
            if not depth:
                self.weights += [(tree, own, k, random.normal()) for k in targets(tree, random)]
                return own
            depths = [depth - 1, 0 if chain else int(random.integers(depth))]
            children = [grow(tree, below) for below in depths]
            bound = 3.0 - 6 * (depth % 50 == 1) if chain else random.choice([-1, 0, 0.5, 1, np.inf])
            test = str(random.choice(modes)), int(random.integers(4)), float(bound)
            self.nodes[tree, own] = (*test, *children, int(random.random() < missing))
            return own

        self.roots = [grow(tree, depth) for tree, depth in enumerate(depths)]

    def attributes(self, scored):
        names = "treeids nodeids modes featureids values truenodeids falsenodeids"
        rows = [(*key, *node) for key, node in self.nodes.items()]
        nodes = zip([*names.split(), "missing_value_tracks_true"], zip(*rows), strict=True)  # noqa: B905
        leaves = zip(("treeids", "nodeids", "ids", "weights"), zip(*self.weights), strict=True)  # noqa: B905
        return {f"nodes_{name}": x for name, x in nodes} | {f"{scored}_{n}": x for n, x in leaves}

    def walked(self, x, width, combine=sum):
        result = np.zeros((len(x), width), np.float32)
        for row, scores in zip(x, result, strict=True):
            leaves = {self._leaf(row, *root) for root in enumerate(self.roots)}
            for target in range(width):
                found = [w for *leaf, k, w in self.weights if k == target and tuple(leaf) in leaves]
                scores[target] = combine(found) if found else 0
        return result

    def _leaf(self, row, tree, at):
        while (node := self.nodes[tree, at])[0] != "LEAF":
            mode, feature, bound, passed, failed, missing = node
            passes = missing if np.isnan(row[feature]) else TESTS[mode](row[feature], bound)
            at = passed if passes else failed
        return tree, at


def edge_rows(count=60, dtype=np.float32):
    values = [-np.inf, -1, -0.0, 0, 0.5, np.nextafter(dtype(0.5), 1), 1, 2, np.inf, np.nan]
    return np.random.default_rng(0).choice(np.array(values, dtype), (count, 4))
