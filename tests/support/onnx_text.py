"""Small ONNX models written as text, and their results without a C compile."""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from tenfuse.frontends.onnx import import_onnx
from tenfuse.ir.evaluate import evaluate
from tenfuse.optimize.fold_constants import fold_constants
from tenfuse.optimize.simplify_graph import simplify_graph


def parse(text, opset=18, **weights):
    """`text` is a graph after its name, then any functions of the domain `local`."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header} graph {text}")
    tensors = (numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    model.graph.initializer.extend(tensors)
    return model


def optimized(model, **options):
    graph = simplify_graph(fold_constants(import_onnx(model, **options)))
    graph.verify()
    return graph


def run(model, general=False, **feeds):
    """The only output, or a list of them."""
    arrays = {name: np.asarray(x) for name, x in feeds.items()}
    results = list(evaluate(optimized(model, general=general), arrays).values())
    return results[0] if len(results) == 1 else results


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)
