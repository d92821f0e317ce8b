"""Compile a model with and without fusion and memory reuse, check it, and show what each buys.

python examples/demo.py               a small transformer encoder, built here
python examples/demo.py model.onnx    your own file
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tenfuse

LAYERS, WIDTH, HEADS, VOCABULARY = 2, 256, 4, 1000
LENGTH = 128
TOLERANCE = 1e-4
SETTINGS = {
    "neither": {"fusion": "none", "memory": "none"},
    "memory reuse": {"fusion": "none"},
    "fusion": {"memory": "none"},
    "both (the default)": {},
}


def build_encoder() -> onnx.ModelProto:
    """An encoder with random weights that takes tokens[batch, sequence]."""
    random = np.random.default_rng(0)
    nodes, constants = [], []

    def apply(operator, *inputs, **attributes):
        name = f"{operator}_{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(value, dtype=np.float32):
        constants.append(numpy_helper.from_array(np.array(value, dtype), f"c{len(constants)}"))
        return constants[-1].name

    def weight(*shape):
        return constant(random.standard_normal(shape) / np.sqrt(shape[0]))

    def dense(x, rows=WIDTH, columns=WIDTH):
        return apply("Add", apply("MatMul", x, weight(rows, columns)), weight(columns))

    def normalize(x):
        return apply("LayerNormalization", x, constant(random.normal(1, 0.1, WIDTH)), weight(WIDTH))

    def heads(x, order):
        split = apply("Reshape", dense(x), constant([0, 0, HEADS, WIDTH // HEADS], np.int64))
        return apply("Transpose", split, perm=order)

    def attention(x):
        scores = apply("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
        shares = apply("Softmax", apply("Div", scores, constant(np.sqrt(WIDTH // HEADS))))
        mixed = apply("MatMul", shares, heads(x, [0, 2, 1, 3]))
        joined = apply("Transpose", mixed, perm=[0, 2, 1, 3])
        return dense(apply("Reshape", joined, constant([0, 0, WIDTH], np.int64)))

    def feed_forward(x):
        wide = dense(x, columns=4 * WIDTH)
        gate = apply("Add", apply("Erf", apply("Div", wide, constant(np.sqrt(2)))), constant(1))
        return dense(apply("Mul", apply("Mul", wide, gate), constant(0.5)), rows=4 * WIDTH)

    x = normalize(apply("Gather", weight(VOCABULARY, WIDTH), "tokens"))
    for _ in range(LAYERS):
        x = normalize(apply("Add", x, attention(x)))
        x = normalize(apply("Add", x, feed_forward(x)))
    nodes[-1].output[0] = "hidden"
    tokens = helper.make_tensor_value_info("tokens", TensorProto.INT64, ["batch", "sequence"])
    hidden = helper.make_tensor_value_info(
        "hidden", TensorProto.FLOAT, ["batch", "sequence", WIDTH]
    )
    graph = helper.make_graph(nodes, "encoder", [tokens], [hidden], constants)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])


def seeded_inputs(model):
    """A free first axis is taken for the batch. Integers are 0 or 1, fit for an index or a mask."""
    random = np.random.default_rng(0)
    sizes, feeds = {}, {}
    for item in model.inputs:
        shape = [
            dim if isinstance(dim, int) else sizes.setdefault(dim, LENGTH if axis else 1)
            for axis, dim in enumerate(item.shape)
        ]
        whole = np.dtype(item.dtype).kind in "biu"
        values = random.integers(0, 2, shape) if whole else random.standard_normal(shape)
        feeds[item.name] = values.astype(item.dtype)
    return feeds


def reference_outputs(source, feeds):
    try:
        return ReferenceEvaluator(source).run(None, feeds)
    except Exception as error:  # It has no error type of its own.
        raise tenfuse.Error(
            f"onnx's reference evaluator cannot run this model ({error}), so there is nothing "
            "to check against. `tenfuse bench` times a model without a check."
        ) from error


def relative_error(ours, theirs):
    """The largest difference as a share of the largest value. Equal NaN and infinities agree."""
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    finite = np.isfinite(theirs)
    if ours.shape != theirs.shape or not np.array_equal(ours[~finite], theirs[~finite], True):
        return np.inf
    largest = np.abs(theirs[finite]).max(initial=0) or 1
    return np.abs(ours[finite] - theirs[finite]).max(initial=0) / largest


def median_seconds(model, feeds):
    times, deadline = [], time.perf_counter() + 0.5
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        model.run(feeds)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(source) -> bool:
    """Print the table, and say whether every result was right."""
    default = tenfuse.compile(source)
    feeds = seeded_inputs(default)
    shapes = {name: array.shape for name, array in feeds.items()}
    expected = reference_outputs(source, feeds)
    print("Inputs:", ", ".join(f"{name}{list(shape)}" for name, shape in shapes.items()))
    print(f"\n{'':18}{'kernels':>9}{'workspace':>14}{'time':>13}{'error':>10}")
    right = True
    for label, options in SETTINGS.items():
        model = tenfuse.compile(source, **options) if options else default
        outputs = model.run(feeds).values()
        error = np.max([relative_error(*pair) for pair in zip(outputs, expected, strict=True)])
        right &= bool(error <= TOLERANCE)
        print(
            f"{label:18}{len(model.explain(shapes).to_dict()['kernels']):9}"
            f"{model.workspace_bytes(shapes) / 1024:10,.0f} KiB"
            f"{median_seconds(model, feeds) * 1e3:10.3f} ms{error:10.1e}",
            flush=True,
        )
    verdict = "Every result is" if right else "NOT every result is"
    print(f"\n{verdict} within {TOLERANCE:g} of onnx's reference evaluator.")
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", type=Path, help="an ONNX file")
    path = parser.parse_args().model
    print(f"Compiling {path or f'an encoder of {LAYERS} layers'} in four ways.", flush=True)
    try:
        return 0 if compare(str(path.expanduser()) if path else build_encoder()) else 1
    except tenfuse.Error as error:
        print(f"demo: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
