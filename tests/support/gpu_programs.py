"""Small programs that between them take every way through the GPU schedule, with NumPy's results.

    python -m support.gpu_programs opencl [NAME ...] [--without TEXT]

`--without` takes out each barrier whose reason has that text, and then checks no result.
"""

import argparse
import re
from dataclasses import dataclass, field, replace
from unittest import mock

import numpy as np
from numpy.testing import assert_allclose
from support.onnx_text import floats, parse, run

import tenfuse
from tenfuse.backends.gpu import backend

_TYPES = {"float32": "float", "float64": "double"}
i64 = np.int64


@dataclass(frozen=True)
class Program:
    """`free` names the dims of each input that are left free, with their typical sizes."""

    nodes: str
    feeds: dict
    weights: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    free: dict = field(default_factory=dict)

    @property
    def model(self):
        ports = ", ".join(
            f"{_TYPES.get(x.dtype.name, x.dtype.name)}[{', '.join('?' * x.ndim)}] {name}"
            for name, x in self.feeds.items()
        )
        return parse(f"({ports}) => (float[] y) {{ {self.nodes} }}", **self.weights)

    def compile(self, target, **options):
        shapes = {name: x.shape for name, x in self.feeds.items()} | self.free
        return tenfuse.compile(self.model, shapes=shapes, target=target, **self.options | options)

    def check(self, compiled, **feeds):
        feeds = self.feeds | feeds
        actual, expected = compiled.run(feeds)["y"], run(self.model, **feeds)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind == "f":
            assert_allclose(actual, expected, rtol=0, atol=2e-5 * np.abs(expected).max(initial=0))
        else:
            assert np.array_equal(actual, expected)


def integers(high, *shape, dtype=i64):
    return np.random.default_rng(shape).integers(0, high, shape).astype(dtype)


def scans(rows, length, count=6, **options):
    """Prefix sums along each row, forward and reverse in turn."""
    names = ["x", *"abcde"[: count - 1], "y"]
    nodes = (f"{names[n + 1]} = CumSum<reverse = {n % 2}>({names[n]}, one)" for n in range(count))
    x = integers(1000, rows, length, dtype=np.int32)
    return Program(" ".join(nodes), {"x": x}, {"one": i64(1)}, options)


_ATTENTION = "t = Transpose<perm = [1, 0]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)"
_NORM = "s = Add(x, r) y = LayerNormalization(s, w, w)"
_SCAN_AND_MAX = "e = CumSum(x, one) s = ReduceMax(e, last) y = Sub(e, s)"
_ROWS = {"one": i64(1), "last": i64([-1])}

PROGRAMS = {
    "scans": scans(2, 2048, memory="color"),
    "scans_in_place": scans(2, 1100),
    "short_scans": scans(37, 5),
    "column_scan": Program(
        "y = CumSum<reverse = 1>(x, zero)", {"x": floats(150, 19)}, {"zero": i64(0)}
    ),
    "layer_norm": Program(_NORM, {"x": floats(11, 300), "r": floats(300)}, {"w": floats(300)}),
    "column_sums": Program("y = ReduceSum(x, first)", {"x": floats(301, 35)}, {"first": i64([0])}),
    "long_softmax": Program("y = Softmax(x)", {"x": floats(2, 2500)}, {}, {"scratch_limit": 4096}),
    "outgrown_row": Program(
        _SCAN_AND_MAX,
        {"x": floats(3, 1500)},
        _ROWS,
        {"scratch_limit": 4096, "fusion": "greedy"},
        {"x": (tenfuse.Dim("rows", typical=64), tenfuse.Dim("length", typical=512))},
    ),
    "transpose": Program(
        "t = Transpose(x) y = Add(t, z)", {"x": floats(45, 70), "z": floats(70, 45)}
    ),
    "product": Program(
        "m = MatMul(x, w) s = Add(m, b) y = Relu(s)",
        {"x": floats(70, 37)},
        {"w": floats(37, 21), "b": floats(21)},
    ),
    "product_in_vectors": Program(
        "e = Exp(x) y = MatMul(e, z)", {"x": floats(20, 40), "z": floats(40, 24)}
    ),
    "product_in_global_memory": Program(
        "y = MatMul(x, z)",
        {"x": floats(2, 17, 20), "z": floats(2, 20, 9)},
        {},
        {"scratch_limit": 0},
    ),
    "one_row": Program("y = MatMul(x, w)", {"x": floats(1, 200)}, {"w": floats(200, 21)}),
    "convolution": Program(
        "c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w) "
        "y = MaxPool<kernel_shape = [2, 2]>(c)",
        {"x": floats(1, 3, 9, 11)},
        {"w": floats(10, 3, 3, 3)},
    ),
    "attention": Program(
        _ATTENTION,
        {"q": floats(20, 8), "k": floats(210, 8), "v": floats(210, 8)},
        {},
        {"scratch_limit": 12 << 10, "fusion": "greedy"},
    ),
    "sort": Program("v, y = TopK(x, k)", {"x": integers(40, 3, 301)}, {"k": i64([301])}),
    "top": Program("v, y = TopK(x, k)", {"x": integers(40, 3, 301)}, {"k": i64([5])}),
    "scatter": Program(
        "y = ScatterElements<axis = 1>(x, i, u)",
        {"x": floats(40, 7), "i": integers(7, 40, 12), "u": floats(40, 12)},
    ),
    "wide_concatenation": Program(
        f"c = Concat<axis = 0>({', '.join(f'x{n}' for n in range(130))}) y = Neg(c)",
        {f"x{n}": floats(2, seed=n) for n in range(130)},
    ),
}


def without_barriers(text):
    generate = backend.generate_gpu

    def generate_fewer(loops, gpu):
        code, device = generate(loops, gpu)
        source, count = re.subn(rf"TF_\w*BARRIER\(\); /\*[^*]*{text}.*", "", device.source)
        assert count, "there is no such barrier"
        return code, replace(device, source=source)

    return mock.patch.object(backend, "generate_gpu", generate_fewer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("names", nargs="*", default=PROGRAMS)
    parser.add_argument("--without")
    arguments = parser.parse_args()
    for name in arguments.names:
        program = PROGRAMS[name]
        if arguments.without:
            with without_barriers(arguments.without):
                program.compile(arguments.target).run(program.feeds)
        else:
            program.check(program.compile(arguments.target))
        print(name, flush=True)


if __name__ == "__main__":
    main()
