"""Models of one ONNX node, checked against ONNX Runtime.

    OneNode("Conv", floats(2, 3, 9, 7), Fixed(floats(4, 3, 2, 3)), strides=[2, 1]).check()

An array is an input whose every dim is free, and a `Fixed` one is an initializer.
"""

from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from support.node_cases import PASSED, Case, judge_compiled

from tenfuse.frontends.onnx import import_onnx
from tenfuse.ir.evaluate import evaluate

MICROSOFT = "com.microsoft"


@dataclass(frozen=True)
class Fixed:
    array: np.ndarray


@dataclass(frozen=True)
class Free:
    """An input of which only the first `axes` dims are free."""

    array: np.ndarray
    axes: int


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def integers(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max + 1 if high is None else high
    return np.asarray(np.random.default_rng(shape).integers(low, high, shape, dtype))


def fixed(value, dtype=np.float32):
    return Fixed(np.array(value, dtype))


class OneNode:
    """`by_spec` compares with ONNX's own evaluator, where ONNX Runtime lacks the case."""

    def __init__(self, op, *inputs, opset=21, domain="", outputs=1, by_spec=False, **attributes):
        self.op, self.inputs, self.attributes = op, inputs, attributes
        self.opset, self.domain, self.by_spec = opset, domain, by_spec
        wanted = [True] * outputs if isinstance(outputs, int) else outputs
        self.outputs = [f"y{n}" if want else "" for n, want in enumerate(wanted)]
        self.feeds = {
            f"x{n}": x.array if isinstance(x, Free) else x
            for n, x in enumerate(inputs)
            if isinstance(x, Free | np.ndarray)
        }

    def __str__(self):
        settings = [f"{name}={value}".replace(" ", "") for name, value in self.attributes.items()]
        return "-".join([f"{self.op}{self.opset}", *settings])

    def model(self, *, free=True):
        ports, initializers = [], []
        for n, x in enumerate(self.inputs):
            if isinstance(x, Fixed):
                initializers.append(numpy_helper.from_array(x.array, f"x{n}"))
            elif x is not None:
                array = self.feeds[f"x{n}"]
                count = free * (x.axes if isinstance(x, Free) else array.ndim)
                dims = [None] * count + list(array.shape[count:])
                dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
                ports.append(helper.make_tensor_value_info(f"x{n}", dtype, dims))
        names = ["" if x is None else f"x{n}" for n, x in enumerate(self.inputs)]
        node = helper.make_node(self.op, names, self.outputs, domain=self.domain, **self.attributes)
        results = [helper.make_empty_tensor_value_info(name) for name in self.outputs if name]
        graph = helper.make_graph([node], "one", ports, results, initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def expected(self):
        model = self.model(free=False)
        if self.by_spec:
            return ReferenceEvaluator(model).run(None, self.feeds)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        # Without this, u8 x s8 products saturate at 16 bits on processors that lack VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(
            None, self.feeds
        )

    def graph(self, *, free=True, general=False):
        graph = import_onnx(self.model(free=free), general=general)
        graph.verify()
        return graph

    def run(self, *, free=True, general=False):
        return list(evaluate(self.graph(free=free, general=general), self.feeds).values())

    def case(self, name):
        return Case(name, self.model(), self.feeds, self.expected(), rtol=1e-4, atol=2e-5)

    def check(self):
        case = self.case("one")
        for free in (False, True):
            assert case.judge(lambda free=free: self.run(free=free)) == (PASSED, "")


def check_compiled(nodes):
    """All at once, with their free dims."""
    verdicts = judge_compiled([node.case(f"case{n}") for n, node in enumerate(nodes)])
    assert {
        f"{n}: {node}": verdicts[f"case{n}"]
        for n, node in enumerate(nodes)
        if verdicts[f"case{n}"][0] != PASSED
    } == {}
