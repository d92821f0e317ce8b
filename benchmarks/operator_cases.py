"""Small ONNX models with seeded inputs, each from one line of `operators.txt`.

    Conv 1x64x56x56 w64x64x3x3 pads=[1,1,1,1]

An operator is followed by its operands and attributes, and by `->3` if it has three results.
`|` starts another operator, to which `$` is the first result of the one before. `-` is left out,
and `@21` sets the opset.

    8x64         an input of normal float32. `8?x64` leaves the first size free
    w8x64        a constant, scaled as weights are
    i64:8x64<5   of another type, and uniform from 0 to below 5. `~5` is from -5 to 5
    i64:8x4<9!   none twice in a row of the last axis, or along the first if the last has one
    boxes:9x4<5  corners of boxes in a square of 5
    =[1,2]       these very numbers: int64, or float32 if they have a point. Also `u8:=128`
"""

from __future__ import annotations

import ast
import math
import re
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tenfuse.base.dtypes import DType

_OPSET = 24
_RANDOM = re.compile(r"(w?)(?:(\w+):)?([\dx?]+)(?:([<~])([\d.]+)(!?))?")


def cases() -> list[str]:
    lines = Path(__file__).with_name("operators.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def build(case: str) -> tuple[bytes, dict[str, np.ndarray]]:
    """The model, and its feeds."""
    draw = np.random.default_rng(0)
    nodes, inputs, constants, feeds, results = [], [], [], {}, []
    opset = _OPSET
    for text in case.split(" | "):
        operator, *words = text.split()
        operands, attributes, count = [], {}, 1
        for word in words:
            name = f"x{len(inputs) + len(constants)}"
            if word.startswith("->"):
                count = int(word[2:])
            elif word.startswith("@"):
                opset = int(word[1:])
            elif word in ("-", "$"):
                operands.append(results[0] if word == "$" else "")
            elif setting := re.fullmatch(r"(\w+)=(.+)", word):
                is_text = setting[2][0].isalpha()
                attributes[setting[1]] = setting[2] if is_text else ast.literal_eval(setting[2])
            else:
                array, dims = _operand(word, name, draw)
                operands.append(name)
                if dims is None:
                    constants.append(numpy_helper.from_array(array, name))
                else:
                    element, feeds[name] = helper.np_dtype_to_tensor_dtype(array.dtype), array
                    inputs.append(helper.make_tensor_value_info(name, element, dims))
        results = [f"y{len(nodes)}_{number}" for number in range(count)]
        nodes.append(helper.make_node(operator, operands, results, **attributes))
    outputs = [onnx.ValueInfoProto(name=name) for name in results]
    graph = helper.make_graph(nodes, "case", inputs, outputs, constants)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    return model.SerializeToString(), feeds


def _operand(
    word: str, name: str, draw: np.random.Generator
) -> tuple[np.ndarray, list[int | str] | None]:
    """Its values, and its dims if it is an input."""
    if "=" in word:
        kind, numbers = word.split("=")
        dtype = DType(kind[:-1] or ("f32" if "." in numbers else "i64"))
        return np.array(ast.literal_eval(numbers), dtype.numpy), None
    if not (found := _RANDOM.fullmatch(word)):
        raise ValueError(f"{word!r} is no operand")
    is_constant, kind, sizes, sign, bound, distinct = found.groups()
    shape = [int(size.rstrip("?")) for size in sizes.split("x")]
    dtype = DType("f32" if kind in (None, "boxes") else kind)
    if kind == "boxes":
        corner, sides = (draw.random((*shape[:-1], 2)) * float(bound) for _ in range(2))
        array = np.concatenate([0.75 * corner, 0.75 * corner + 0.02 * float(bound) + sides / 5], -1)
    elif distinct:
        length = math.prod(shape) if len(shape) > 2 or shape[-1] == 1 else shape[-1]
        rows = range(math.prod(shape) // length)
        array = np.reshape([draw.choice(int(bound), length, replace=False) for _ in rows], shape)
    elif not dtype.is_float:
        array = draw.integers(0, int(bound or (2 if dtype is DType.BOOL else 256)), shape)
    elif sign:
        array = draw.uniform(-float(bound) * (sign == "~"), float(bound), shape)
    else:
        array = draw.standard_normal(shape, np.float32)
        array /= math.sqrt(math.prod(shape[1:])) if is_constant else 1
        array /= math.sqrt(shape[-1] / math.prod(shape[1:])) if is_constant and shape[0] < 3 else 1
    dims = [
        f"{name}_{axis}" if size.endswith("?") else int(size)
        for axis, size in enumerate(sizes.split("x"))
    ]
    return array.astype(dtype.numpy), None if is_constant else dims
