from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from support.node_cases import PASSED
from support.one_node import (
    MICROSOFT,
    Fixed,
    Free,
    OneNode,
    check_compiled,
    fixed,
    floats,
    integers,
)
from support.random_microsoft import DRAWS, Draw

import tenfuse
from tenfuse.frontends.onnx.registry import definitions

X, ROW = floats(2, 5, 12), floats(12)
KEPT = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)
PACKED = Fixed(floats(12, 36) / 3), Fixed(floats(36))
U8, I8 = np.uint8, np.int8


def node(op, *inputs, **attributes):
    return OneNode(op, *inputs, domain=MICROSOFT, **attributes)


def int32(values):
    return np.array(values, np.int32)


def stored(*shape, scale=0.03, zero=120):
    return integers(U8, *shape), fixed(scale), fixed(zero, U8)


def grouped(batch, fresh, past, lasts, *rest, **attributes):
    """Four heads of queries and two of keys, of 16 features each."""
    query, key, value = (floats(batch, fresh, n, seed=seed) for seed, n in enumerate((64, 32, 32)))
    cache = [floats(batch, 2, past, 16, seed=seed) if past else None for seed in (0, 1)]
    total = fixed(max(lasts) + 1, np.int32)
    inputs = (query, key, value, *cache, int32(lasts), total, *rest)
    return node("GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2, **attributes)


def n_bits(bits, zeros=None, bias=None):
    packed, scales = integers(U8, 6, 3, 2 * bits), floats(18) / 2**bits
    inputs = floats(2, 3, 40), Fixed(packed), Fixed(scales), zeros, None, bias
    return node("MatMulNBits", *inputs, K=40, N=6, bits=bits, block_size=16)


def bitsandbytes(quant_type):
    """An odd number of weights, in blocks that run across rows."""
    inputs = floats(2, 3, 13), Fixed(integers(U8, 85)), Fixed(floats(11))
    return node("MatMulBnb4", *inputs, K=13, N=13, block_size=16, quant_type=quant_type)


def nibbles(dtype, *shape):
    return Fixed(integers(U8, *shape, high=16).view(dtype))


def quantized_lstm(dtype, *channels):
    """Both ways, 6 features into 5."""
    weights = [Fixed(integers(dtype, 2, n, 20, low=0, high=60)) for n in (6, 5)]
    zero = Fixed(np.full((2, *channels), 30 * (dtype is U8), dtype))
    steps = [x for n in (0, 1) for x in (Fixed(abs(floats(2, *channels, seed=n)) / 99), zero)]
    states = floats(2, 3, 5), floats(2, 3, 5, seed=1)
    inputs = floats(7, 3, 6), *weights, floats(2, 40), None, *states, None, *steps
    return node("DynamicQuantizeLSTM", *inputs, direction="bidirectional", hidden_size=5, outputs=3)


RESULT = fixed(0.037), fixed(110, U8)
WEIGHTS = Fixed(integers(I8, 12, 36, low=-60, high=60))
NODES = [
    node("Gelu", X),
    node("BiasGelu", X, ROW),
    node("FastGelu", X, ROW),
    node("QuickGelu", X, alpha=1.3),
    node("SkipLayerNormalization", X, X[::-1], ROW, -ROW, ROW**2, outputs=[1, 0, 0, 1]),
    node("SkipSimplifiedLayerNormalization", X, X[0], ROW, outputs=[1, 0, 0, 1], epsilon=0.1),
    node(
        "EmbedLayerNormalization",
        *(integers(np.int32, 2, 5, low=0, high=9), 1 - KEPT),
        *(floats(9, 12), floats(7, 12), floats(2, 12), ROW, -ROW, KEPT),
        outputs=3,
    ),
    node("FusedMatMul", X, floats(2, 3, 12), transB=1, alpha=0.5),
    node("FusedMatMul", floats(4, 2, 3), floats(2, 4, 5), transA=1, transBatchA=1),
    node(
        "FusedGemm",
        X[0],
        floats(3, 12),
        floats(3),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.2,
    ),
    node(
        "FusedConv",
        X,
        floats(4, 5, 3),
        strides=[2],
        activation="Clip",
        activation_params=[-1.0, 2.0],
    ),
    *(
        node("Attention", X, *PACKED, mask, num_heads=3)
        for mask in (
            None,
            int32([5, 3]),
            KEPT,
            int32(floats(2, 5, 5) > -1),
        )
    ),
    node(
        "Attention",
        X,
        *PACKED,
        None,
        floats(2, 2, 3, 4, 4),
        num_heads=3,
        unidirectional=1,
        outputs=2,
    ),
    node(
        "Attention",
        X,
        *PACKED,
        KEPT,
        None,
        floats(2, 3, 5, 5),
        num_heads=3,
        qkv_hidden_sizes=[9, 9, 18],
        scale=0.4,
    ),
    node(
        "MultiHeadAttention",
        X,
        floats(2, 5, 12, seed=1),
        floats(2, 5, 6),
        floats(30),
        KEPT,
        num_heads=3,
    ),
    node("Attention", Free(X, 0), *PACKED, Free(int32([5, 4, 1, 2]), 0), num_heads=3),
    node("MultiHeadAttention", X, floats(2, 3, 7, 4), floats(2, 3, 7, 4, seed=1), num_heads=3),
    node(
        "MultiHeadAttention",
        *(X, -X, X**2, None, None, None, floats(2, 3, 2, 4), floats(2, 3, 2, 4, seed=1)),
        num_heads=3,
        unidirectional=1,
        outputs=3,
    ),
    grouped(2, 5, 0, [4, 4], outputs=3, softcap=2.0),
    grouped(2, 1, 6, [6, 3], outputs=3, local_window_size=3),
    grouped(1, 3, 4, [6], floats(9, 8), floats(9, 8, seed=1), do_rotary=1, outputs=3),
    node(
        "RotaryEmbedding",
        Free(X, 2),
        np.array([2]),
        Fixed(floats(9, 2)),
        Fixed(floats(9, 2, seed=1)),
    ),
    node(
        "RotaryEmbedding",
        floats(2, 3, 5, 4),
        KEPT.astype(np.int64),
        floats(9, 2),
        floats(9, 2, seed=1),
        interleaved=1,
    ),
    n_bits(4),
    n_bits(4, Fixed(integers(U8, 12)), floats(6)),
    n_bits(8, Fixed(integers(U8, 18))),
    node(
        "GatherBlockQuantized",
        Fixed(integers(U8, 9, 16)),
        KEPT + 3,
        Fixed(floats(9, 2)),
        block_size=16,
    ),
    node(
        "GatherBlockQuantized",
        nibbles(ml_dtypes.uint4, 9, 40),
        KEPT + 3,
        Fixed(floats(9, 3)),
        nibbles(ml_dtypes.uint4, 9, 3),
        block_size=16,
    ),
    node(
        "GatherBlockQuantized",
        nibbles(ml_dtypes.int4, 20, 3, 9),
        KEPT + 3,
        Fixed(floats(2, 3, 9)),
        block_size=16,
        gather_axis=2,
        quantize_axis=0,
    ),
    bitsandbytes(0),
    bitsandbytes(1),
    quantized_lstm(U8),
    quantized_lstm(I8, 20),
    node(
        "QEmbedLayerNormalization",
        *(integers(np.int32, 2, 5, low=0, high=9), 1 - KEPT),
        *(Fixed(integers(U8, *rows, 12)) for rows in ([9], [7], [2], [], [])),
        KEPT,
        *(fixed(0.01 * n) for n in range(1, 6)),
        *(fixed(100 + n, U8) for n in range(5)),
        outputs=2,
    ),
    node("DynamicQuantizeMatMul", X, WEIGHTS, Fixed(floats(36) / 99), None, floats(36)),
    node(
        "MatMulIntegerToFloat",
        integers(U8, 2, 5, 12),
        WEIGHTS,
        fixed(0.01),
        fixed(0.02),
        fixed(99, U8),
        fixed(3, I8),
    ),
    node(
        "QAttention",
        *(
            integers(U8, 2, 5, 12),
            WEIGHTS,
            PACKED[1],
            fixed(0.01),
            fixed(0.01),
            KEPT,
            fixed(128, U8),
        ),
        num_heads=3,
    ),
    node(
        "QGemm",
        *stored(12, 5),
        WEIGHTS,
        fixed(0.01),
        fixed(0, I8),
        integers(np.int32, 36, low=0, high=999),
        *RESULT,
        transA=1,
    ),
    node("QLinearAdd", *stored(2, 5), *stored(5, scale=0.021), *RESULT),
    node("QLinearMul", *stored(2, 5), *stored(5, scale=0.021), *RESULT),
    node("QLinearSigmoid", *stored(2, 5), *RESULT),
    node("QLinearLeakyRelu", *stored(2, 5), *RESULT, alpha=0.3),
    node("QLinearGlobalAveragePool", *stored(2, 5, 3, 4), *RESULT, channels_last=1),
    node("QLinearAveragePool", *stored(2, 3, 5, 4), *RESULT, kernel_shape=[3, 2]),
    node("QLinearConcat", *RESULT, *stored(2, 3), *stored(2, 4, zero=9), axis=1),
    node("QLinearWhere", KEPT > 0, *stored(2, 5), *stored(5, zero=9), *RESULT),
]


@pytest.mark.parametrize("node", NODES, ids=str)
def test_agrees_with_the_reference(node):
    node.check()


@pytest.mark.slow
def test_every_third_agrees_when_compiled():
    check_compiled(NODES[::3])


def drawn_cases(op, seeds):
    for seed in seeds:
        drawn = DRAWS[op](Draw(seed))
        case = drawn.case(f"seed {seed}: {drawn}")
        # Each step rounds its state to bytes, where the last bit of a tanh can decide.
        yield drawn, replace(case, atol=1e-3) if op == "DynamicQuantizeLSTM" else case


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 16), marks=pytest.mark.slow)])
@pytest.mark.parametrize("op", DRAWS)
def test_random_attributes_and_shapes_agree_with_the_reference(op, seeds):
    for drawn, case in drawn_cases(op, seeds):
        for free in (False, True):
            run = partial(drawn.run, free=free, general=free)
            assert case.judge(run) == (PASSED, ""), case.name


def test_every_operator_is_drawn():
    assert set(DRAWS) == {op for domain, op in definitions() if domain == MICROSOFT}


@pytest.mark.slow
@pytest.mark.parametrize("op", ["MultiHeadAttention", "GroupQueryAttention"])
def test_random_attention_agrees_when_compiled(op):
    for drawn, case in drawn_cases(op, range(3)):
        model = tenfuse.compile(drawn.model(free=False))
        assert case.judge(model.run(drawn.feeds).values) == (PASSED, ""), case.name


def test_the_last_query_of_causal_attention_sees_every_key():
    keys, values = np.zeros((1, 5, 1), "f"), np.arange(5, dtype="f").reshape(1, 5, 1)
    for count, means in ((1, [2]), (2, [0, 2])):
        inputs = keys[:, :count], keys, values
        (y,) = node("MultiHeadAttention", *inputs, num_heads=1, unidirectional=1).run()
        np.testing.assert_allclose(y.ravel(), means, rtol=1e-6)


def test_a_first_prompt_counts_on_from_its_first_position():
    def at(*positions):
        tables = floats(9, 8), floats(9, 8, seed=1)
        return grouped(1, 3, 0, [2], *tables, np.array([positions]), do_rotary=1, outputs=2).run()

    np.testing.assert_equal(at(2, 0, 7), at(2, 3, 4))
    assert not np.allclose(at(2, 3, 4)[1], at(1, 2, 3)[1])


@pytest.mark.parametrize(("fresh", "past", "wrong"), [(3, 0, [3, -1]), (2, 4, [6, 0, -1])])
def test_a_length_outside_the_cache_fails_the_call(fresh, past, wrong):
    valid = grouped(1, fresh, past, [fresh + past - 1])
    model = tenfuse.compile(valid.model(free=False))
    model.run(valid.feeds)
    for last in wrong:
        with pytest.raises(tenfuse.InputError, match=r"GroupQueryAttention.*out of range"):
            model.run(valid.feeds | {"x5": int32([last])})


def test_a_total_length_beyond_the_past_and_the_new_keys_is_an_error():
    with pytest.raises(tenfuse.ModelError, match="length is 6, but there are only 3 keys"):
        grouped(1, 1, 2, [5]).run(free=False)


def test_a_negative_position_does_not_count_from_the_end():
    with pytest.raises(tenfuse.InputError, match="out of range"):
        node("RotaryEmbedding", X, np.array([-1]), floats(9, 2), floats(9, 2), num_heads=3).run()


@pytest.mark.parametrize("setting", [{"qk_output": 1}, {"k_quant_type": "PER_TENSOR"}])
def test_refuses_an_attribute_only_away_from_its_default(setting):
    with pytest.raises(tenfuse.UnsupportedError, match=next(iter(setting))):
        grouped(1, 3, 0, [2], **setting).run()


def test_refuses_a_feature_by_its_name():
    with pytest.raises(tenfuse.UnsupportedError, match="do_rotary"):
        node("Attention", X, *PACKED, num_heads=3, do_rotary=1).run()


def test_refuses_an_input_that_a_later_release_added():
    with pytest.raises(tenfuse.UnsupportedError, match="input number 14 is not supported"):
        grouped(2, 5, 0, [4, 4], *[None] * 7, floats(16)).run()
