"""What an ONNX file says of itself, as plain data that a saved model carries along.

A model computes on tensors alone. This knows which of them stand for strings, maps or sequences.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import count, repeat, takewhile
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import ModelError

Dims = list[int | str | None]


@dataclass(frozen=True)
class Declared:
    """`type` is spelled as in `seq(tensor(float))`. `shape` is None if the rank is left open."""

    name: str
    type: str
    shape: Dims | None
    denotations: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Interface:
    inputs: list[Declared]
    outputs: list[Declared]
    metadata: dict[str, Any]
    # Inputs that have an initializer for a default, and so are not among `inputs`.
    overridable: list[Declared] = field(default_factory=list)
    # Inputs that no output depends on.
    unread: list[str] = field(default_factory=list)
    # As in `frontends.onnx.labels.Numbered`.
    labels: list[str] = field(default_factory=list)
    strings: list[str] = field(default_factory=list)
    maps: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(model: Any) -> Interface:
        """`model` is an `onnx.ModelProto`."""
        from tenfuse.frontends.onnx.labels import number_labels
        from tenfuse.frontends.onnx.structure import reads, text
        from tenfuse.frontends.onnx.translate import initializers

        graph = model.graph
        stored, numbered = initializers(graph), number_labels(graph)
        read = {name for node in graph.node for name in reads(node)}
        read.update(port.name for port in graph.output)
        texts = {
            "producer_name": model.producer_name,
            "graph_name": graph.name,
            "graph_description": graph.doc_string,
            "domain": model.domain,
            "description": model.doc_string,
        }
        metadata = {key: text(value) for key, value in texts.items()} | {
            "version": model.model_version,
            "custom_metadata_map": {text(x.key): text(x.value) for x in model.metadata_props},
        }
        return Interface(
            [_declared(port) for port in graph.input if port.name not in stored],
            [_declared(port) for port in graph.output],
            metadata,
            # Until version 4 of the format, every initializer had to be listed as an input.
            [_declared(x) for x in graph.input if x.name in stored and model.ir_version >= 4],
            [text(port.name) for port in graph.input if port.name not in read],
            numbered.labels,
            numbered.strings,
            numbered.maps,
        )

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @staticmethod
    def from_json(data: bytes) -> Interface:
        entry = json.loads(data)
        for side in ("inputs", "outputs", "overridable"):
            entry[side] = [Declared(*map(x.get, Declared.__match_args__)) for x in entry[side]]
        return Interface(*map(entry.get, Interface.__match_args__))

    def output(self, name: str, results: Mapping[str, Array]) -> Any:
        """In its declared kind: an array, a list of arrays or of dicts, or None for no value."""
        if name in self.strings:
            return np.asarray(np.array(self.labels, object)[results[name]], object)
        if keys := self.maps.get(name):
            return _as_maps(results[name], keys)
        if name in results:
            return results[name]
        items = takewhile(results.__contains__, (f"{name}[{n}]" for n in count()))
        is_optional = any(x.name == name and x.type.startswith("optional") for x in self.outputs)
        return [results[item] for item in items] or (None if is_optional else [])


def _as_maps(scores: Array, keys: list[Any]) -> list[dict[Any, float]]:
    if scores.shape[-1:] != (len(keys),):
        raise ModelError(f"ZipMap has {len(keys)} keys for scores of shape {list(scores.shape)}")
    if (ordered := sorted(keys)) != keys:  # as onnxruntime's are
        scores = scores[..., np.argsort(keys, kind="stable")]
    return list(map(dict, map(zip, repeat(ordered), scores.reshape(-1, len(keys)).tolist())))


def _declared(port: Any) -> Declared:
    from tenfuse.frontends.onnx.structure import text

    kind = port.type.optional_type.elem_type if port.type.HasField("optional_type") else port.type
    tensor = kind.tensor_type
    shape: Dims = [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else text(dim.dim_param) or None
        for dim in tensor.shape.dim
    ]
    return Declared(
        text(port.name),
        _spelled(port.type),
        shape if tensor.HasField("shape") else None,
        [text(dim.denotation) for dim in tensor.shape.dim],
    )


def _spelled(kind: Any) -> str:
    from onnx import TensorProto

    def element(code: int) -> str:
        known = code in TensorProto.DataType.values()
        return str(TensorProto.DataType.Name(code if known else 0)).lower()

    match kind.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_spelled(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_spelled(kind.optional_type.elem_type)})"
        case "map_type":
            return f"map({element(kind.map_type.key_type)},{_spelled(kind.map_type.value_type)})"
    return f"tensor({element(kind.tensor_type.elem_type)})"
