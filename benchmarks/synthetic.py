"""Programs of any number of operators, to see how the time to compile grows with that number.

    python -m benchmarks.synthetic [--layers 10 100 1000]

The tensors are small, so that the time is the compiler's and none of it the weights'.
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import tenfuse
from benchmarks.engines import THREADS
from benchmarks.tables import markdown


class _Graph:
    def __init__(self, *shape: int) -> None:
        self.input = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
        self.nodes, self.weights, self.random = [], [], np.random.default_rng(0)

    def weight(self, *shape: int) -> str:
        values = self.random.standard_normal(shape, np.float32) / np.float32(sum(shape) ** 0.5)
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, operator: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def dense(self, x: str) -> str:
        product = self.add("MatMul", x, self.weight(16, 16))
        return self.add("Relu", self.add("Add", product, self.weight(16)))

    def finish(self, result: str) -> bytes:
        output = helper.make_tensor_value_info(result, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "synthetic", [self.input], [output], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
        return model.SerializeToString()


def deep_mlp(layers: int) -> bytes:
    graph, x = _Graph(16, 16), "x"
    for _ in range(layers):
        x = graph.dense(x)
    return graph.finish(x)


def fan_out(layers: int) -> bytes:
    """Every layer reads the input, and their results are summed."""
    graph = _Graph(16, 16)
    total = graph.dense("x")
    for _ in range(layers - 1):
        total = graph.add("Add", total, graph.dense("x"))
    return graph.finish(total)


def convolutions(layers: int) -> bytes:
    graph, x, pads = _Graph(1, 8, 16, 16), "x", [1] * 4
    for _ in range(layers):
        x = graph.add("Conv", x, graph.weight(8, 8, 3, 3), graph.weight(8), pads=pads)
        x = graph.add("MaxPool", graph.add("Relu", x), kernel_shape=[3, 3], pads=pads)
    return graph.finish(x)


PROGRAMS: dict[str, Callable[[int], bytes]] = {
    program.__name__: program for program in (deep_mlp, fan_out, convolutions)
}


def compile_seconds(program: bytes) -> float:
    """With an empty cache."""
    with tempfile.TemporaryDirectory() as os.environ["TENFUSE_CACHE"]:
        start = time.perf_counter()
        tenfuse.compile(program, threads=THREADS)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.synthetic", description=__doc__)
    parser.add_argument("--layers", type=int, nargs="+", default=[10, 100, 1000])
    counts, rows = parser.parse_args().layers, []
    compile_seconds(deep_mlp(1))  # so that no program pays for the imports
    for name, program in PROGRAMS.items():
        seconds = [compile_seconds(program(count)) for count in counts]
        ratios = (f"{large / small:.1f}" for small, large in pairwise(seconds))
        rows.append([name, *(f"{x:.2f}" for x in seconds), *ratios])
    steps = (f"{large} / {small}" for small, large in pairwise(counts))
    print(markdown(["Seconds to compile", *(f"{x} layers" for x in counts), *steps], rows))


if __name__ == "__main__":
    main()
