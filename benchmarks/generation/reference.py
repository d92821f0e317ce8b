"""The builder's file in float64, on ONNX's own evaluator, and the bytes that a token must read.

Nothing of tenfuse takes part. ONNX Runtime's operators are written out as far as such files need.
"""

from __future__ import annotations

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun


def float64_logits(path: Path, tokens: np.ndarray, prompt: int, count: int) -> np.ndarray:
    """After the prompt, and after each next token until there are `count`."""
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            wide = numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    evaluator = ReferenceEvaluator(model, new_ops=_Operator.__subclasses__())
    past = {x: np.zeros(0) for x in evaluator.input_names if x.startswith("past_key_values.")}
    rows, start = [], 0
    for stop in range(prompt, prompt + count):
        feeds = {
            "input_ids": tokens[None, start:stop],
            "attention_mask": np.ones((1, stop), np.int64),
            "position_ids": np.arange(start, stop)[None],
        }
        outputs = dict(zip(evaluator.output_names, evaluator.run(None, feeds | past), strict=True))
        past = {name: outputs[name.replace("past_key_values", "present")] for name in past}
        rows, start = [*rows, outputs["logits"][0, -1]], stop
    return np.array(rows)


def matrix_bytes(path: Path) -> int:
    """Of all products' weights, with scales in 16 bits where that is exact."""
    graph = onnx.load(path).graph
    names = {x for node in graph.node if node.op_type == "MatMulNBits" for x in node.input[1:]}
    total = 0
    for array in (numpy_helper.to_array(x) for x in graph.initializer if x.name in names):
        kinds = (np.float16, ml_dtypes.bfloat16) * (array.dtype == np.float32)
        total += array.nbytes >> any(np.array_equal(array, array.astype(x)) for x in kinds)
    return total


def _dequantized(packed, scales, zeros, bits, block_size):
    def unpacked(x):
        fields = x.reshape(len(packed), -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
        return (fields & (1 << bits) - 1).reshape(len(packed), -1)

    blocks = unpacked(packed).reshape(len(packed), -1, block_size).astype(np.float64)
    blocks -= 1 << bits - 1 if zeros is None else unpacked(zeros)[:, : blocks.shape[1], None]
    blocks *= scales.reshape(len(packed), -1, 1)
    return blocks.reshape(len(packed), -1)


def _normalized(x, weight, epsilon):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * weight


class _Operator(OpRun):
    op_domain = "com.microsoft"

    def run(self, *inputs, **_):
        """An input that is left out is None, as is an output that nothing reads."""
        attributes = {x.name: onnx.helper.get_attribute_value(x) for x in self.onnx_node.attribute}
        return self._run(*inputs, **attributes)[: len(self.onnx_node.output)]


class MatMulNBits(_Operator):
    def _run(self, x, packed, scales, zeros=None, _=None, bias=None, *, bits, block_size, **__):
        matrix = _dequantized(packed, scales, zeros, bits, block_size)[:, : x.shape[-1]]
        return (x @ matrix.T + (0 if bias is None else bias),)


class GatherBlockQuantized(_Operator):
    def _run(self, packed, places, scales, zeros=None, *, bits, block_size, **_):
        parts = (
            x if x is None else x.reshape(len(packed), -1)[places[0]]
            for x in (packed, scales, zeros)
        )
        return (_dequantized(*parts, bits, block_size)[None],)


class SimplifiedLayerNormalization(_Operator):
    op_domain = ""

    def _run(self, x, weight, *, epsilon, **_):
        return (_normalized(x, weight, epsilon),)


class SkipSimplifiedLayerNormalization(_Operator):
    def _run(self, x, skip, weight, *, epsilon):
        return _normalized(x + skip, weight, epsilon), None, None, x + skip


class GroupQueryAttention(_Operator):
    def _run(
        self, q, k, v, past_k, past_v, _, total, cos, sin, *rest, num_heads, kv_num_heads, **given
    ):
        plain = given["do_rotary"] and not given["rotary_interleaved"] and not given["softcap"]
        if not plain or any(x is not None for x in rest):
            raise NotImplementedError("the attention of this model is not Llama's")
        count, pairs = q.shape[1], cos.shape[1]
        joined = np.concatenate([x for x in (q, k, v) if x is not None], 2)
        heads = joined.reshape(count, num_heads + 2 * kv_num_heads, -1).swapaxes(0, 1)
        places, turned = np.arange(total - count, total), heads[: num_heads + kv_num_heads]
        a, b, cos, sin = (
            turned[..., :pairs],
            turned[..., pairs : 2 * pairs],
            cos[places],
            sin[places],
        )
        turned[..., : 2 * pairs] = np.concatenate([a * cos - b * sin, a * sin + b * cos], 2)
        q, k, v = np.split(heads, [num_heads, num_heads + kv_num_heads])
        k, v = (
            np.concatenate([x[0], y], 1) if x.size else y for x, y in ((past_k, k), (past_v, v))
        )
        scores = q.reshape(kv_num_heads, -1, count, q.shape[2]) @ k[:, None].swapaxes(2, 3)
        ages, window = places[:, None] - np.arange(total), given["local_window_size"]
        seen = (ages >= 0) & ((ages < window) | (window < 0))
        scores = np.where(seen, scores * given["scale"], -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = weights / weights.sum(-1, keepdims=True) @ v[:, None]
        return mixed.transpose(2, 0, 1, 3).reshape(1, count, -1), k[None], v[None]
