"""Weights of 2, 4 and 8 bits stay packed, under both kinds of product."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.programs import normal

import tenfuse
from tenfuse.system.target import runnable_targets

FLOATS, BYTES = 0, 4  # as `accuracy_level`


def model_of(nodes, depth, outputs=("y",), inputs=(), **weights):
    ports = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", depth]), *inputs]
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(
        helper.make_graph(nodes, "g", ports, results, tensors), opset_imports=opsets
    )


def in_bytes(fields, bits):
    padded = np.pad(fields, [(0, 0), (0, -fields.shape[1] % (8 // bits))]).astype(np.uint8)
    return sum(padded[:, n :: 8 // bits] << np.uint8(n * bits) for n in range(8 // bits))


class Matrix:
    def __init__(self, columns, depth, bits=4, block=32, zeros=None, scales=np.float32):
        random, blocks = np.random.default_rng(columns), -(-depth // block)
        self.shape, self.bits, self.block = (columns, depth), bits, block
        self.fields = random.integers(0, 1 << bits, (columns, blocks * block))
        self.fields[0], self.fields[-1] = (1 << bits) - 1, 0
        self.scales = random.normal(size=(columns, blocks)).astype(scales).astype(np.float32)
        self.weights = {"b": in_bytes(self.fields, bits).reshape(columns, blocks, -1)}
        self.weights["s"], self.zeros = self.scales, np.full((columns, blocks), 1 << bits - 1)
        if zeros:
            self.zeros = random.integers(0, 1 << bits, (columns, blocks)) + (zeros is float) * 0.25
            is_whole = zeros is int
            self.weights["z"] = in_bytes(self.zeros, bits) if is_whole else np.float32(self.zeros)
        spread = [x.repeat(block, 1) for x in (self.zeros, self.scales)]
        self.real = ((self.fields - spread[0]) * spread[1])[:, :depth]

    def node(self, level, x="x", y="y"):
        sizes = dict(zip("NK", self.shape, strict=True), bits=self.bits, block_size=self.block)
        return helper.make_node(
            "MatMulNBits",
            [x, *self.weights],
            [y],
            domain="com.microsoft",
            accuracy_level=level,
            **sizes,
        )

    def model(self, level, **options):
        return tenfuse.compile(
            model_of([self.node(level)], self.shape[1], **self.weights), **options
        )

    def times(self, x, level):
        x = x.astype(np.float64)
        if level == BYTES:
            padded = np.pad(np.float32(x), [(0, 0), (0, -x.shape[1] % self.block)])
            blocks = padded.reshape(len(x), padded.shape[1] // self.block, self.block)
            largest = abs(blocks).max(2, keepdims=True)
            steps = np.rint(blocks * (np.float32(127) / np.where(largest, largest, np.float32(1))))
            x = (
                (steps * (largest / 127.0))
                .reshape(padded.shape)[:, : x.shape[1]]
                .astype(np.float64)
            )
        return x @ self.real.T


def assert_close(result, expected):
    np.testing.assert_allclose(result, expected, 0, 3e-6 * abs(expected).max(initial=0))


def notes(model):
    return {note for kernel in model.explain().kernels for note in kernel.notes}


def held_bytes(model):
    return sum(x.nbytes for x in model._first.best.artifact.weights)


FORMS = {
    "usual": {"columns": 96, "depth": 128, "scales": np.float16},
    "ragged": {"columns": 37, "depth": 601, "zeros": int},
    "2 bits": {"columns": 50, "depth": 100, "bits": 2, "block": 16, "zeros": float},
    "8 bits": {"columns": 16, "depth": 300, "bits": 8, "block": 128},
    "long blocks": {"columns": 70, "depth": 512, "block": 256, "zeros": int},
}


def cases():
    """The usual form on this processor is quick. The others are slow."""
    for cpu in runnable_targets():
        for form in FORMS if "bf16" not in cpu and "amx" not in cpu else ():
            for level in (FLOATS, BYTES) if cpu not in ("x86-64", "armv8-a") else (FLOATS,):
                is_quick = form == "usual" and cpu in ("x86-64-v3", "armv8-a")
                yield pytest.param(cpu, form, level, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("cpu", "form", "level"), list(cases()))
def test_every_form_and_number_of_rows(cpu, form, level):
    matrix = Matrix(**FORMS[form])
    model = matrix.model(level, cpu=cpu)
    assert f"{matrix.bits}-bit weights" + ", rows in int8" * (level == BYTES) in notes(model)
    x = normal(131, matrix.shape[1])
    x[1], x[2] = 0, 1  # the second makes the largest sums
    whole = model.run({"x": x})["y"]
    assert_close(whole, matrix.times(x, level))
    for rows in range(9):  # and a row's bits do not depend on how many there are
        np.testing.assert_array_equal(model.run({"x": x[:rows]})["y"], whole[:rows], strict=True)


@pytest.mark.parametrize("level", [FLOATS, BYTES])
def test_a_row_that_is_not_finite_spoils_only_itself(level):
    matrix, x = Matrix(**FORMS["usual"]), normal(4, 128)
    x[0, 40], x[1, 127], x[2] = np.nan, np.inf, 1e-44
    y = matrix.model(level).run({"x": x})["y"]
    assert np.isnan(y[0]).all() and not np.isfinite(y[1]).any() and (abs(y[2]) < 1e-38).all()
    assert np.isfinite(y[3]).all()


def test_a_table_that_is_also_the_head_is_held_once_with_narrow_scales():
    matrix = Matrix(320, 64, scales=np.float16)
    nodes = [
        helper.make_node("Reshape", ["b", "flat"], ["table"]),
        helper.make_node(
            "GatherBlockQuantized",
            ["table", "ids", "s"],
            ["e"],
            domain="com.microsoft",
            block_size=32,
        ),
        matrix.node(FLOATS),
    ]
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, ["count"])
    weights = matrix.weights | {"flat": np.array([320, 32])}
    model = tenfuse.compile(model_of(nodes, 64, ("y", "e"), [ids], **weights))
    assert held_bytes(model) == 320 * (64 // 2 + 2 * 2)
    feeds = {"x": normal(3, 64), "ids": np.array([0, 17, -1])}
    outputs = model.run(feeds)
    np.testing.assert_array_equal(outputs["e"], np.float32(matrix.real[feeds["ids"]]))
    assert_close(outputs["y"], matrix.times(feeds["x"], FLOATS))
    with pytest.raises(tenfuse.InputError, match="320 is out of range"):
        model.run(feeds | {"ids": np.array([320])})


@pytest.mark.parametrize(("low", "high", "bits"), [(-8, 8, 4), (0, 4, 2), (-128, 128, 8)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_blocked_dequantize_before_a_product(low, high, bits, axis):
    """Blocks along the columns do not suit the microkernels."""
    random, x = np.random.default_rng(0), normal(7, 80)
    stored = random.integers(low, high, (80, 48)).astype(np.int8)
    shape = (3, 48) if axis == 0 else (80, 2)
    scales, zeros = normal(*shape), random.integers(low, high, shape).astype(np.int8)
    nodes = [
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["w"], axis=axis, block_size=32),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    model = tenfuse.compile(model_of(nodes, 80, q=stored, s=scales, z=zeros))
    assert (f"{bits}-bit weights" in notes(model)) == (axis == 0)
    scales, zeros = (a.repeat(32, axis)[:80, :48].astype(np.float64) for a in (scales, zeros))
    assert_close(model.run({"x": x})["y"], x @ ((stored - zeros) * scales))


def test_a_norm_and_a_gate_join_their_products():
    gate, up, x = Matrix(512, 256), Matrix(512, 256, scales=np.float16), normal(40, 256)
    nodes = [
        helper.make_node("LayerNormalization", ["x", "g"], ["n"]),
        gate.node(FLOATS, "n", "a"),
        up.node(FLOATS, "n", "c"),
        helper.make_node("Mul", ["a", "c"], ["y"]),
    ]
    nodes[2].input[1:] = "b2", "s2"
    weights = gate.weights | {"b2": up.weights["b"], "s2": up.weights["s"], "g": normal(256)}
    shapes = {"x": (tenfuse.Dim("rows", typical=1), 256)}
    model = tenfuse.compile(model_of(nodes, 256, **weights), shapes=shapes, threads=2)
    (launch,) = model.explain().kernels
    assert launch.tiles > 1
    n = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * weights["g"]
    assert_close(model.run({"x": x})["y"], gate.times(n, FLOATS) * up.times(n, FLOATS))


@pytest.mark.gpu
def test_a_gpu_reads_them_packed_too(target):
    matrix, x = Matrix(**FORMS["ragged"]), normal(5, 601)
    model = matrix.model(FLOATS, target=target)
    assert held_bytes(model) < matrix.real.size
    assert_close(model.run({"x": x})["y"], matrix.times(x, FLOATS))


def test_float32_forbids_the_rounding():
    matrix, x = Matrix(**FORMS["usual"]), normal(5, 128)
    assert_close(
        matrix.model(BYTES, precision="float32").run({"x": x})["y"], matrix.times(x, FLOATS)
    )
