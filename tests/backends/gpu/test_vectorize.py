"""Which accesses become vectors, what that assumes, and that a call which breaks it is right."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import gpus
from support.gpu_programs import PROGRAMS, Program, integers
from support.onnx_text import floats

import tenfuse
from tenfuse.backends.gpu.vectorize import Vectorizer
from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, Var, constant, less, size
from tenfuse.expr.value import Load

N = size("n")
ROW, THREAD = Var("row", size("rows")).index, Var("thread", constant(256)).index
TYPICAL = {N.variable: 128}


def packed(start, lanes=range(4), guard=lambda lane: ONE, dtype=DType.FLOAT32, typical=TYPICAL):
    """The width and the lane that each access gets, and what is assumed."""
    loads = [Load(dtype, "x", (start + lane,), guard(lane)) for lane in lanes]
    vectorizer = Vectorizer({"x"}, typical)
    found = vectorizer.pack(loads)
    widths = [(found[x][0].lanes, found[x][1]) for x in loads if x in found]
    return widths, list(vectorizer.assumptions)


FOUR = [(4, lane) for lane in range(4)]


def test_neighbors_from_a_multiple_of_their_count_make_a_vector():
    assert packed(64 * ROW + 4 * THREAD) == (FOUR, [])
    assert packed(16 * THREAD, range(16), dtype=DType.INT8)[0] == [(16, n) for n in range(16)]
    assert packed(4 * THREAD, dtype=DType.FLOAT64)[0] == [(2, 0), (2, 1)] * 2


def test_a_near_miss_gets_what_its_alignment_allows():
    assert packed(6 * ROW + 4 * THREAD)[0] == [(2, 0), (2, 1)] * 2
    assert packed(4 * THREAD + 1)[0] == [(2, 0), (2, 1)]
    assert packed(7 * ROW + 4 * THREAD)[0] == []
    assert packed(8 * THREAD, range(0, 8, 2))[0] == []


def test_a_free_stride_is_assumed_only_if_it_typically_suits():
    assert packed(N * ROW + 4 * THREAD) == (FOUR, [(N, 4)])
    assert packed(N * ROW + 4 * THREAD, typical={N.variable: 77}) == ([], [])
    assert packed(N * ROW + 4 * THREAD, typical=None) == ([], [])
    assert packed(N - 4 - 4 * THREAD, range(3, -1, -1)) == (FOUR[::-1], [(N, 4)])


def test_the_end_of_a_tensor_may_not_cut_a_vector():
    def before(end):
        return lambda lane: less(4 * THREAD + lane, end)

    assert packed(4 * THREAD, guard=before(100)) == (FOUR, [])
    assert packed(4 * THREAD, guard=before(102))[0] == [(2, 0), (2, 1)] * 2
    assert packed(4 * THREAD, guard=before(101))[0] == []
    widths, assumed = packed(4 * THREAD, guard=before(N))
    assert widths == FOUR
    for n in range(1, 9):
        assert all(x.evaluate({N.variable: n}) % m == 0 for x, m in assumed) == (n % 4 == 0)


def test_a_test_that_all_lanes_share_assumes_nothing():
    assert packed(4 * THREAD, guard=lambda lane: less(4 * ROW + 1, N)) == (FOUR, [])


def test_the_address_of_a_callers_tensor_is_assumed():
    vectorizer = Vectorizer(set(), TYPICAL)
    vectorizer.pack(Load(DType.FLOAT32, "x", (4 * THREAD + n,), ONE) for n in range(4))
    assert list(vectorizer.assumptions) == [("x", 16)]


@pytest.mark.gpu
@pytest.mark.slow
def test_every_length_is_right_and_padding_changes_no_bit(target):
    """A length that 4 does not divide takes the other variant."""
    text = "e = Exp(x) s = ReduceSum(e, last) d = Div(e, s) y = CumSum<reverse = 1>(d, one)"
    weights = {"last": np.int64([-1]), "one": np.int64(1)}
    program = Program(text, {"x": floats(3, 64)}, weights, free={"x": ("rows", "n")})
    model = program.compile(target)
    for length in (*range(1, 10), 127, 128, 130, 516):
        program.check(model, x=floats(3, length))
    summed = Program("y = ReduceSum(x, last)", program.feeds, weights, free=program.free)
    model, x = summed.compile(target), floats(3, 131)
    assert_array_equal(*(model.run({"x": a})["y"] for a in (x, np.pad(x, ((0, 0), (0, 1))))))


def ptx(model):
    """Of the variants that an aligned call takes."""
    from cuda.bindings import nvrtc

    source = model._first.best.artifact.device.source
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels", 0, [], [])
    assert nvrtc.nvrtcCompileProgram(program, 2, [b"-arch=sm_90", b"-w"]) == (0,)
    text = b" " * nvrtc.nvrtcGetPTXSize(program)[1]
    nvrtc.nvrtcGetPTX(program, text)
    return "".join(x for x in text.decode().split(".entry")[1:] if not re.match(r" \w+_unal", x))


def bytes_moved(text):
    accesses = re.findall(r"\b(ld|st)\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", text)
    return {(kind, int(lanes or 1) * int(bits) // 8) for kind, lanes, bits in accesses}


_GATED = "a, b = Split<axis = 1, num_outputs = 2>(x) s = Sigmoid(a) y = Mul(s, b)"
WIDE = {
    "gated": Program(_GATED, {"x": floats(64, 8192)}),
    "float16": Program("y = Abs(x)", {"x": floats(64, 1024).astype(np.float16)}),
    "int8": Program("y = Abs(x)", {"x": integers(9, 64, 1024, dtype=np.int8)}),
    "float64": Program("y = Softmax(x)", {"x": floats(64, 1024).astype(np.float64)}),
    "product": Program("y = MatMul(x, w)", {"x": floats(2048, 256)}, {"w": floats(256, 512)}),
    **{name: PROGRAMS[name] for name in ("layer_norm", "scans")},
}


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("name", WIDE)
def test_nvrtc_moves_16_bytes_at_a_time(name):
    assert bytes_moved(ptx(WIDE[name].compile(gpus.installed("cuda")))) == {("ld", 16), ("st", 16)}


@pytest.mark.gpu
@pytest.mark.slow
def test_a_product_loads_the_next_terms_before_it_multiplies():
    text = ptx(WIDE["product"].compile(gpus.installed("cuda")))
    order = "".join(x[0] for x in re.findall(r"ld\.global|st\.shared|fma", text))
    assert re.fullmatch("l+s+l+f+", order), order


@pytest.mark.gpu
@pytest.mark.slow
def test_a_prefetch_checks_no_index_past_the_end(target):
    text = "g = Gather(table, i) y = MatMul(x, g)"
    feeds = {"x": floats(12, 40), "i": integers(9, 40)}
    program = Program(text, feeds, {"table": floats(9, 16)}, {"fusion": "greedy"})
    model = program.compile(target)
    program.check(model)
    with pytest.raises(tenfuse.InputError, match="index 9 is out of range"):
        model.run(feeds | {"i": np.append(feeds["i"][:-1], 9)})
