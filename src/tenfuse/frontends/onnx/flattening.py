"""Lets a model with sequences and optionals for ports take and give plain tensors.

    feeds {"s": [a, b]}   ->   inputs "s[0]" and "s[1]", and s = SequenceConstruct(s[0], s[1])

So such a model is compiled once for each arrangement of its inputs.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count, takewhile
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError


def takes_containers(model: onnx.ModelProto) -> bool:
    return any(map(_is_container, model.graph.input))


def flatten_feeds(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> dict[str, Any]:
    flat = dict(feeds)
    for port in filter(_is_container, model.graph.input):
        if (value := flat.pop(port.name, None)) is None:
            if not port.type.HasField("optional_type"):
                raise InputError(f"the input {port.name!r} is missing")
        elif _is_sequence(port.type):
            flat |= {f"{port.name}[{n}]": np.asarray(item) for n, item in enumerate(value)}
        else:
            flat[port.name] = np.asarray(value)
    return flat


def flatten_model(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> onnx.ModelProto:
    """The model that takes `flatten_feeds(model, feeds)`."""
    flat, arrays = onnx.ModelProto(), flatten_feeds(model, feeds)
    flat.CopyFrom(model)
    del flat.graph.input[:]
    for port in model.graph.input:
        if not _is_container(port):
            flat.graph.input.append(port)
            continue
        names = [port.name]
        if (value := feeds.get(port.name)) is None:
            names = []
            flat.graph.node.append(helper.make_node("Optional", [], [port.name]))
        elif _is_sequence(port.type):
            names = [f"{port.name}[{n}]" for n in range(len(value))]
            flat.graph.node.append(helper.make_node("SequenceConstruct", names, [port.name]))
        for name in names:
            element = helper.np_dtype_to_tensor_dtype(arrays[name].dtype)
            flat.graph.input.append(
                helper.make_tensor_value_info(name, element, arrays[name].shape)
            )
    return flat


def nest_outputs(model: onnx.ModelProto, results: Mapping[str, Array]) -> list[Any]:
    """In the model's order: arrays, lists of arrays, and None for an empty optional."""
    nested: list[Any] = []
    for port in model.graph.output:
        names = takewhile(results.__contains__, (f"{port.name}[{n}]" for n in count()))
        if port.name in results:
            nested.append(results[port.name])
        else:
            items = [results[name] for name in names]
            nested.append(None if port.type.HasField("optional_type") and not items else items)
    return nested


def _is_container(port: onnx.ValueInfoProto) -> bool:
    return port.type.WhichOneof("value") in ("sequence_type", "optional_type")


def _is_sequence(kind: onnx.TypeProto) -> bool:
    return any(x.HasField("sequence_type") for x in (kind, kind.optional_type.elem_type))
