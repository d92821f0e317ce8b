"""How a session describes its model: as the file declares it, and as compiling has found it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tenfuse.api.interface import Declared, Dims, Interface
from tenfuse.api.model import Model
from tenfuse.api.session.values import type_name
from tenfuse.runtime.artifact import OPEN_RANK, TensorInfo


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: Dims


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def interface_of(model: Model) -> Interface:
    """Of a saved model. One that was no ONNX file, or is of the first release, has only ports."""
    if stored := next(iter(model._variants.made.values())).best.interface:
        return Interface.from_json(stored)
    inputs, outputs = (
        [Declared(x.name, type_name(x.dtype), _dims(x)) for x in ports]
        for ports in (model.inputs, model.outputs)
    )
    return Interface(inputs, outputs, {})


def described_inputs(
    ports: Sequence[Declared], compiled: Sequence[TensorInfo], shapes: Mapping[str, Dims]
) -> list[NodeArg]:
    """With the dims that `shapes` fixes, or that were fixed when the model was saved."""
    built, described = {x.name: _dims(x) for x in compiled}, []
    for port in ports:
        declared, found = shapes.get(port.name, port.shape) or [], built.get(port.name) or []
        if len(found) == len(declared):
            declared = [
                b if isinstance(b, int) else a for a, b in zip(declared, found, strict=True)
            ]
        described.append(NodeArg(port.name, port.type, list(declared or found)))
    return described


def described_outputs(
    interface: Interface, compiled: Sequence[TensorInfo], inputs: Sequence[NodeArg]
) -> list[NodeArg]:
    """A size that is known wins. Else a declared name stays, since callers compute with it."""
    built = {x.name: x for x in compiled if x.name not in interface.maps}
    names = {dim for port in inputs for dim in port.shape if isinstance(dim, str)}
    described = []
    for port in interface.outputs:
        kind, shape = port.type, port.shape or []
        if (info := built.get(port.name)) and (found := _dims(info)) is not None:
            kind = type_name(info.dtype) if kind == "tensor(undefined)" else kind
            declared = shape if len(shape) == len(found) else [None] * len(found)
            shape = [
                own if isinstance(own, int) or (given is None and own in names) else given
                for given, own in zip(declared, found, strict=True)
            ]
        described.append(NodeArg(port.name, kind, list(shape)))
    return described


def _dims(info: TensorInfo) -> Dims | None:
    return None if info.shape == OPEN_RANK else list(info.shape)
