"""Nodes of the domain com.microsoft with random attributes, optional inputs and shapes.

    DRAWS["MultiHeadAttention"](Draw(seed))

Each is valid, so ONNX Runtime and tenfuse must both run it.
"""

import ml_dtypes
import numpy as np
from support.one_node import MICROSOFT, Fixed, Free, OneNode

DRAWS = {}
U8, I8, I32 = np.uint8, np.int8, np.int32


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def size(self, low=1, high=5):
        return int(self.rng.integers(low, high + 1))

    def sizes(self, count, low=1, high=5):
        return [self.size(low, high) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.size(0, len(choices) - 1)]

    def maybe(self, value):
        return self.pick(None, value)

    def some(self, **choices):
        """Attributes, of which each is left out half the time."""
        return {name: self.pick(*values) for name, values in choices.items() if self.pick(0, 1)}

    def floats(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def integers(self, dtype, *shape, low=None, high=None):
        """Both ends are included."""
        limits = np.iinfo(dtype)
        low, high = limits.min if low is None else low, limits.max if high is None else high
        return np.asarray(self.rng.integers(low, high, shape, dtype, endpoint=True))

    def scale(self, *shape):
        return Fixed(np.asarray(self.rng.uniform(0.01, 0.05, shape), np.float32))

    def steps(self, dtype, *shape):
        """A scale and a zero point."""
        middle = 128 * (dtype is U8)
        zero = self.integers(dtype, *shape, low=middle - 20, high=middle + 20)
        return self.scale(*shape), Fixed(zero)

    def stored(self, dtype, *shape):
        return self.integers(dtype, *shape), *self.steps(dtype)

    def weights(self, dtype, *shape):
        """So small that ONNX Runtime's 16-bit sums of two products never saturate."""
        return Fixed(self.integers(dtype, *shape, low=-60 * (dtype is I8), high=60))

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        return [self.pick(1, dim, dim) for dim in shape][self.size(0, len(shape) - 1) :]


def draws(*ops):
    def register(function):
        for op in ops:

            def node(d, op=op):
                inputs, attributes = function(d, op)
                outputs = attributes.pop("outputs", 1)
                made = OneNode(op, *inputs, domain=MICROSOFT, outputs=outputs)
                made.attributes = attributes  # One is named `opset`.
                return made

            DRAWS[op] = node
        return function

    return register


@draws("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
def _gelu(d, op):
    x = d.floats(*d.sizes(d.size(1, 3))) * 3
    bias = d.floats(x.shape[-1])
    bias = {"BiasGelu": [bias], "FastGelu": [bias] * d.pick(0, 1)}.get(op, [])
    return [x, *bias], d.some(alpha=(1.702, -0.5, 1.0)) if op == "QuickGelu" else {}


@draws("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_norm(d, op):
    shape = [*d.sizes(d.size(1, 2)), width := d.size(3, 20)]
    skip = d.pick(shape, shape[-2:], [1, *shape[1:]] if len(shape) == 3 else shape)
    rest = [d.maybe(d.floats(width)) for _ in range(1 if "Simplified" in op else 2)]
    inputs = d.floats(*shape), d.floats(*skip), d.floats(width), *rest
    return inputs, d.some(epsilon=(1e-12, 0.1)) | {"outputs": d.pick(1, [1, 0, 0, 1])}


@draws("EmbedLayerNormalization", "QEmbedLayerNormalization")
def _embedding(d, op):
    (batch, length), width, has_segments = d.sizes(2), d.size(4, 12), d.pick(0, 1)
    ids = [d.integers(I32, batch, length, low=0, high=most) for most in (8, 1)]
    kept = np.arange(length) < d.integers(I32, batch, 1, low=0, high=length)
    mask, shapes = d.maybe(kept.astype(I32)), [[9, width], [7, width], [2, width], [width], [width]]
    attributes = d.some(epsilon=(1e-12, 0.1))
    if op.startswith("Q"):
        tables, scales, zeros = map(list, zip(*(d.stored(U8, *x) for x in shapes), strict=True))
        if not has_segments:
            ids[1] = tables[2] = scales[2] = zeros[2] = None
        return [*ids, *tables, mask, *scales, *zeros], attributes | {"outputs": 2}
    tables = [d.floats(*shape) for shape in shapes]
    if not has_segments:
        ids[1] = tables[2] = None
    places = d.maybe(d.integers(I32, d.pick(1, batch), length, low=0, high=6))
    attributes |= d.some(mask_index_type=(1,)) | {"outputs": d.pick(2, 3)}
    return [*ids, *tables, mask, places], attributes


@draws("FusedMatMul", "TransposeMatMul")
def _fused_matmul(d, op):
    attributes = d.some(alpha=(1.0, -0.5), transA=(0, 1), transB=(0, 1))
    batch, (rows, depth, columns) = d.sizes(d.size(0, 2)), d.sizes(3)
    if batch and op == "FusedMatMul":
        attributes |= d.some(transBatchA=(0, 1), transBatchB=(0, 1))
    operands = []
    for side, matrix in (("A", [rows, depth]), ("B", [depth, columns])):
        first, second = matrix[:: -1 if attributes.get(f"trans{side}") else 1]
        own = [d.pick(1, dim, dim) for dim in batch]
        moved = attributes.get(f"transBatch{side}")
        operands.append(d.floats(*([first, *own, second] if moved else [*own, first, second])))
    return operands, attributes


@draws("FusedGemm")
def _fused_gemm(d, op):
    attributes = d.some(alpha=(1.0, -0.5), beta=(1.0, 0.0, 2.0), transA=(0, 1), transB=(0, 1))
    rows, depth, columns = d.sizes(3)
    a = d.floats(*[rows, depth][:: -1 if attributes.get("transA") else 1])
    b = d.floats(*[depth, columns][:: -1 if attributes.get("transB") else 1])
    name, *parameters = d.pick(
        *([name] for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign")),
        *([name, "alpha"] for name in ("LeakyRelu", "Elu", "ThresholdedRelu")),
        *([name, "alpha", "beta"] for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")),
        ["Selu", "alpha", "gamma"],
    )
    attributes |= {f"activation_{x}": d.pick(0.3, 0.6, 1.4) for x in parameters}
    bias = d.maybe(d.floats(*d.narrower([rows, columns])))
    return [a, b, bias], attributes | {"activation": name}


@draws("FusedConv")
def _fused_conv(d, op):
    rank, groups = d.size(1, 2), d.size(1, 2)
    channels, filters = (groups * d.size(1, 3) for _ in range(2))
    taps, strides, dilations = d.sizes(rank, 1, 3), d.sizes(rank, 1, 2), d.sizes(rank, 1, 2)
    x, pads = d.floats(d.size(1, 2), channels, *d.sizes(rank, 5, 8)), d.sizes(2 * rank, 0, 2)
    name, count = d.pick(
        *(("Relu", 0), ("Tanh", 0), ("Sigmoid", 0), ("LeakyRelu", 1), ("Clip", 2)),
        ("HardSigmoid", 2),
    )
    attributes = {"activation": name, "group": groups, "strides": strides}
    if count:
        attributes["activation_params"] = [0.2, 0.7][:count]
    residual = None
    if d.pick(0, 1):
        attributes["auto_pad"] = d.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    else:
        attributes |= {"pads": pads, "dilations": dilations, "auto_pad": "NOTSET"}
        room = np.add(x.shape[2:], pads[:rank]) + pads[rank:] - np.multiply(dilations, taps)
        residual = d.maybe(d.floats(len(x), filters, *(room + dilations - 1) // strides + 1))
    weights = d.floats(filters, channels // groups, *taps)
    return [x, weights, d.maybe(d.floats(filters)), residual], attributes


def _mask(d, batch, queries, keys, *, with_starts):
    """The first key stays, since a query that sees none loses its scores to the filter value."""
    lengths = d.integers(I32, batch, low=1, high=keys)
    offsets = np.r_[lengths, np.arange(batch + 1) * queries, np.arange(batch + 1) * keys]
    raw = [d.integers(I32, batch, *[queries][:n], keys, low=0, high=1) for n in (0, 1)]
    for mask in raw:
        mask[..., 0] = 1
    starts = [np.r_[lengths, d.integers(I32, batch, low=0, high=lengths - 1)]] * with_starts
    return d.pick(None, None, lengths, offsets.astype(I32), *raw, *starts)


def _score_bias(d, batch, heads, queries, keys):
    return d.maybe(d.floats(d.pick(1, batch), d.pick(1, heads), queries, keys))


def _attention_settings(d):
    return d.some(unidirectional=(0, 1, 1), scale=(0.0, 0.3), mask_filter_value=(-10000.0, -2.0))


@draws("Attention", "QAttention")
def _attention(d, op):
    batch, length, heads, features, width, held = d.sizes(6, 1, 4)
    attributes = _attention_settings(d) | d.some(do_rotary=(0,), past_present_share_buffer=(0,))
    attributes["num_heads"], widths = heads, [heads * features] * 3
    past = d.maybe(d.floats(2, batch, heads, held, features))
    keys = length + held * (past is not None)
    mask = _mask(d, batch, length, keys, with_starts=not attributes.get("unidirectional"))
    attributes["outputs"] = 1 if past is None else 2
    if op == "QAttention":
        kind, columns = d.pick(U8, I8), d.pick([], [sum(widths)])
        x, x_scale, x_zero = d.stored(U8, batch, length, width)
        zero = Fixed(d.integers(kind, *columns, low=0, high=30))
        scale = Fixed(d.scale(*columns).array / 4)
        weights, bias = d.weights(kind, width, sum(widths)), Fixed(d.floats(sum(widths)))
        return [x, weights, bias, x_scale, scale, mask, x_zero, d.maybe(zero), past], attributes
    if past is None and d.pick(0, 1):
        widths = attributes["qkv_hidden_sizes"] = [*widths[:2], heads * d.size()]
    weights = Fixed(d.floats(width, sum(widths))), Fixed(d.floats(sum(widths)))
    inputs = d.floats(batch, length, width), *weights, mask, past
    attributes |= d.some(rotary_embedding_dim=(32,))
    score_bias = _score_bias(d, batch, heads, length, keys) if past is None else None
    return [*inputs, score_bias], attributes


@draws("MultiHeadAttention")
def _multi_head_attention(d, op):
    batch, queries, heads, features, held = d.sizes(5, 1, 4)
    form = d.pick("plain", "plain", "past", "past", "heads")
    count = d.pick(queries, d.size(0 if form == "past" else 1))
    keys, wide = count + held * (form == "past"), d.size() if form == "plain" else features
    attributes = _attention_settings(d) | {"num_heads": heads}
    if form == "heads":
        pair, bias = [d.floats(batch, heads, count, features) for _ in "kv"], None
    else:
        pair = [d.floats(batch, count, heads * width) for width in (features, wide)]
        bias = d.maybe(d.floats(heads * (2 * features + wide)))
    pasts = [d.floats(batch, heads, held, features) for _ in "kv" if form == "past"]
    masks = _mask(d, batch, queries, keys, with_starts=False)
    score_bias = _score_bias(d, batch, heads, queries, keys)
    attributes["outputs"] = 3 if pasts else d.pick(1, 3) if wide == features else 1
    query = d.floats(batch, queries, heads * features)
    return [query, *pair, bias, masks, score_bias, *pasts], attributes


@draws("GroupQueryAttention")
def _group_query_attention(d, op):
    kv_heads, features = d.size(1, 2), d.pick(16, 32)
    heads, phase = kv_heads * d.size(1, 3), d.pick("prompt", "chunk", "token")
    batch, fresh = 1 if phase == "chunk" else d.size(1, 3), 1 if phase == "token" else d.size(2)
    total = fresh + d.size() * (phase != "prompt")
    lasts = d.integers(I32, batch, low=(fresh - 1) * (phase != "prompt"), high=total - 1)
    lasts[0] = total - 1
    form = d.pick("apart", "apart", "packed", "shared")
    held = total + d.size(0, 2) if form == "shared" or d.pick(0, 1) else total - fresh
    pasts = [d.floats(batch, kv_heads, held, features) for _ in "kv"]
    if phase == "prompt" and form != "shared":
        pasts = d.pick(pasts, [None, None])
    widths = [features * n for n in (heads, kv_heads, kv_heads)]
    lengths = [fresh, *[fresh * (form != "shared")] * 2]
    parts = [d.floats(batch, *shape) for shape in zip(lengths, widths, strict=True)]
    if form == "packed":
        parts = [np.concatenate(parts, 2), None, None]
    attributes = {"num_heads": heads, "kv_num_heads": kv_heads, "outputs": 3} | d.some(
        causal=(1, 1, 0),
        do_rotary=(0, 1, 1, 1),
        k_quant_type=("NONE",),
        kv_cache_bit_width=(0,),
        qk_norm_epsilon=(1e-6,),
        qk_output=(0,),
        rotary_interleaved=(0, 1),
        scale=(0.0, 0.3),
        sliding_window_cache=(0,),
        smooth_softmax=(-1, 0, 1),
        softcap=(0.0, 1.5),
        v_quant_type=("NONE",),
    )
    # What a window shows to the padding of a prompt differs among ONNX Runtime's own kernels.
    if attributes.get("causal", 1) and lasts.min() + 1 >= fresh:
        attributes |= d.some(local_window_size=(-1, 0, 1, 2, 3))
    rotary = [None] * 3
    if attributes.get("do_rotary"):
        pairs = d.pick(8, features // 2)
        places = d.maybe(d.integers(np.int64, batch, fresh, low=0, high=9))
        rotary = [d.floats(16, pairs), d.floats(16, pairs), places]
    sizes = lasts, d.pick(Fixed, np.asarray)(np.array(total, I32))
    rest = _score_bias(d, batch, heads, fresh, total), d.maybe(d.floats(heads))
    return [*parts, *pasts, *sizes, *rotary, *rest], attributes


@draws("RotaryEmbedding")
def _rotary(d, op):
    batch, length, heads, pairs = d.sizes(4, 1, 4)
    attributes = d.some(interleaved=(0, 1), is_packed_batching=(0,), scale=(1.0,))
    width = pairs
    if d.pick(0, 1):
        turned = d.size(1, pairs)
        attributes |= {"num_heads": heads, "rotary_embedding_dim": 2 * turned}
        width = d.pick(turned, pairs)
    else:
        attributes |= d.some(num_heads=(0, heads), rotary_embedding_dim=(0,))
    x = d.floats(*d.pick([batch, heads, length, 2 * pairs], [batch, length, heads * 2 * pairs]))
    places = d.integers(np.int64, *d.pick([], [1], [batch, length]), low=0, high=5)
    return [Free(x, 2), places, Fixed(d.floats(9, width)), Fixed(d.floats(9, width))], attributes


@draws("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax")
def _qlinear_map(d, op):
    kind, rank, attributes = d.pick(U8, I8), d.size(1, 3), {}
    result = d.steps(kind)
    if op == "QLinearLeakyRelu":
        attributes = d.some(alpha=(0.01, 0.3, -1.2))
    if op == "QLinearSoftmax":
        attributes = {"opset": d.pick(11, 13), "axis": d.size(-rank, rank - 1)}
        result = Fixed(np.array(1 / 256, np.float32)), Fixed(np.array(np.iinfo(kind).min, kind))
    return [*d.stored(kind, *d.sizes(rank)), *result], attributes


@draws("QLinearAveragePool", "QLinearGlobalAveragePool")
def _qlinear_pool(d, op):
    kind, rank, attributes = d.pick(U8, I8), d.size(1, 3), d.some(channels_last=(0, 1))
    if "Global" not in op:
        attributes |= {"kernel_shape": d.sizes(rank, 2, 3)}
        attributes |= d.some(strides=[d.sizes(rank, 1, 2)], count_include_pad=(0, 1))
        if d.pick(0, 1):
            attributes |= d.some(pads=[d.sizes(2 * rank, 0, 1)], ceil_mode=(0, 1))
        else:
            attributes["auto_pad"] = d.pick("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    return [*d.stored(kind, 2, *d.sizes(rank + 1, 3, 5)), *d.steps(kind)], attributes


@draws("QLinearAdd", "QLinearMul", "QLinearWhere")
def _qlinear_pair(d, op):
    kind, shape = d.pick(U8, I8), d.sizes(d.size(1, 3))
    inputs = [x for _ in "ab" for x in d.stored(kind, *d.narrower(shape))]
    inputs += d.steps(kind)
    if op == "QLinearWhere":
        return [d.floats(*d.narrower(shape)) > 0, *inputs], {}
    return inputs, {}


@draws("QLinearConcat")
def _qlinear_concat(d, op):
    kind, shape = d.pick(U8, I8), d.sizes(d.size(1, 3))
    inputs, axis = [*d.steps(kind)], d.size(-len(shape), len(shape) - 1)
    for shape[axis] in d.sizes(d.size(1, 4)):
        inputs += d.stored(kind, *shape)
    return inputs, {"axis": axis}


@draws("QuantizeLinear", "DequantizeLinear")
def _quantize(d, op):
    kind, shape = d.pick(U8, I8), d.sizes(d.size(2, 3), 2)
    attributes = d.some(axis=range(-len(shape), len(shape)))
    scale, zero = d.steps(kind, *d.pick([], [shape[attributes.get("axis", 1)]]))
    x = d.floats(*shape) * 2 if op == "QuantizeLinear" else d.integers(kind, *shape)
    return [x, scale, d.maybe(zero)], attributes


@draws("QGemm")
def _quantized_gemm(d, op):
    attributes = d.some(alpha=(1.0, 0.5), transA=(0, 1), transB=(0, 1))
    (left, right), (rows, depth, columns) = d.pick((U8, U8), (U8, I8), (I8, I8)), d.sizes(3)
    a = d.stored(left, *[rows, depth][:: -1 if attributes.get("transA") else 1])
    b = d.weights(right, *[depth, columns][:: -1 if attributes.get("transB") else 1])
    bias = d.integers(I32, *d.narrower([rows, columns]), low=-999, high=999)
    steps = d.steps(right, *d.pick([], [columns]))
    return [*a, b, *steps, d.maybe(bias), *d.pick((), d.steps(left))], attributes


@draws("MatMulIntegerToFloat", "DynamicQuantizeMatMul")
def _integer_matmul(d, op):
    (left, right), (depth, columns) = d.pick((U8, U8), (U8, I8), (I8, I8)), d.sizes(2)
    shape, b = [*d.sizes(d.size(1, 2)), depth], d.weights(right, depth, columns)
    scale, zero = d.steps(right, *d.pick([], [1], [columns]))
    zero, bias = d.maybe(zero), d.maybe(d.floats(columns))
    if op == "DynamicQuantizeMatMul":
        return [d.floats(*shape), b, scale, zero, bias], {}
    a, a_scale, a_zero = d.stored(left, *shape)
    return [a, b, a_scale, scale, d.maybe(a_zero), zero, bias], {}


@draws("MatMulNBits")
def _matmul_n_bits(d, op):
    """Never `g_idx` beside packed zero points, where ONNX Runtime contradicts its own formula."""
    bits, size, depth, columns = d.pick(2, 4, 4, 8), d.pick(16, 32, 64), d.size(1, 99), d.size()
    blocks = -(-depth // size)
    packed = Fixed(d.integers(U8, columns, blocks, size * bits // 8))
    scales = Fixed(d.floats(*d.pick([columns * blocks], [columns, blocks])) / 2**bits)
    zeros, order = d.maybe(Fixed(d.integers(U8, columns, -(-blocks * bits // 8)))), None
    if bits == 4 and d.pick(0, 1):
        zeros = d.maybe(Fixed(d.floats(columns, blocks) + 8))
        if depth % size == 0:
            order = Fixed(d.rng.permutation(np.arange(depth, dtype=I32) // size))
    inputs = d.floats(*d.sizes(d.size(1, 2)), depth), packed, scales, zeros, order
    attributes = {"K": depth, "N": columns, "block_size": size, "bits": bits}
    attributes |= d.some(accuracy_level=(0, 1), weight_prepacked=(0,))
    return [*inputs, d.maybe(d.floats(columns))], attributes


@draws("MatMulBnb4")
def _bitsandbytes(d, op):
    """Never transB=0, for which ONNX Runtime returns numbers from outside its weights."""
    size, depth, columns = d.pick(16, 32), d.size(1, 30), d.size(1, 9)
    attributes = {"K": depth, "N": columns, "block_size": size, "quant_type": d.pick(0, 1)}
    attributes |= d.some(training_mode=(0, 1), transB=(1,))
    a = d.floats(*d.sizes(d.size(1, 2)), depth)
    count = depth * columns
    packed, scales = d.integers(U8, -(-count // 2)), d.floats(-(-count // size))
    return [a, Fixed(packed), Fixed(scales)], attributes


@draws("GatherBlockQuantized")
def _gather_blocks(d, op):
    kind, size, shape = d.pick(U8, ml_dtypes.int4, ml_dtypes.uint4), 16, d.sizes(d.size(2, 3))
    axis, blocked = (0, len(shape) - 1) if kind is U8 else d.rng.permutation(len(shape))[:2]
    bits, shape[blocked] = d.pick(4, 8) if kind is U8 else 4, 2 * d.size(1, 20)
    blocks = [*shape[:blocked], -(-shape[blocked] // size), *shape[blocked + 1 :]]

    def stored(dims):
        if kind is U8:
            return Fixed(d.integers(U8, *dims[:-1], -(-dims[-1] * bits // 8)))
        return Fixed(d.integers(U8, *dims, high=15).view(kind))

    rows = shape[axis]
    indices = d.integers(d.pick(I32, np.int64), *d.sizes(d.size(1, 2)), low=-rows, high=rows - 1)
    inputs = stored(shape), indices, Fixed(d.floats(*blocks)), d.maybe(stored(blocks))
    axes = {"gather_axis": int(axis), "quantize_axis": int(blocked) - d.pick(0, len(shape))}
    return inputs, axes | {"block_size": size, "bits": bits}


@draws("DynamicQuantizeLSTM")
def _quantized_lstm(d, op):
    steps, batch, width, size = d.sizes(4, 1, 6)
    kind, direction = d.pick(U8, I8), d.pick("forward", "reverse", "bidirectional")
    ways, channels = 1 + (direction == "bidirectional"), d.pick([], [4 * size])
    weights = [d.weights(kind, ways, rows, 4 * size) for rows in (width, size)]
    zero = Fixed(np.full((ways, *channels), 30 * (kind is U8), kind))
    scales = [x for _ in "wr" for x in (Fixed(d.scale(ways, *channels).array / 4), zero)]
    states = [d.maybe(d.floats(ways, batch, size)) for _ in "hc"]
    bias, peepholes = (d.maybe(d.floats(ways, gates * size)) for gates in (8, 3))
    inputs = d.floats(steps, batch, width), *weights, bias, None, *states, peepholes, *scales
    attributes = {"direction": direction, "hidden_size": size, "outputs": 3}
    return inputs, attributes | d.some(input_forget=(0, 1), clip=(0.7,))


@draws("GridSample")
def _grid_sample(d, op):
    x, grid = d.floats(2, *d.sizes(3, 2)), d.floats(2, *d.sizes(2), 2)
    return [x, grid], d.some(
        align_corners=(0, 1),
        mode=("bilinear", "nearest", "bicubic"),
        padding_mode=("zeros", "border", "reflection"),
    )
