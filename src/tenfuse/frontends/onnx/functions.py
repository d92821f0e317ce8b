"""The operators that the ONNX standard itself defines by a body of simpler ones."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import onnx

from tenfuse.base.errors import UnsupportedError
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.onnx.values import TensorList, Value


@cache
def find_schema(domain: str, op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def has_body(schema: onnx.defs.OpSchema | None) -> bool:
    return schema is not None and bool(_versions(schema))


def standard_body(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, inputs: Sequence[Value | None]
) -> onnx.FunctionProto:
    """`node` must have no references among its attributes. The body names its own opsets."""
    version = max(_versions(schema))
    if version in schema.function_opset_versions:  # type: ignore[attr-defined]
        text = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        types = [_type_of(value).SerializeToString() for value in inputs]
        expand = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
        text = expand(version, node.SerializeToString(), types)
    body = onnx.FunctionProto.FromString(text)
    if not body.node:
        raise UnsupportedError("these attributes or types are not supported")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    body.attribute_proto.extend(default for default in defaults if default.name)
    return body


def _versions(schema: onnx.defs.OpSchema) -> list[int]:
    return [
        *schema.function_opset_versions,  # type: ignore[attr-defined]
        *schema.context_dependent_function_opset_versions,  # type: ignore[attr-defined]
    ]


def _type_of(value: Value | None) -> onnx.TypeProto:
    if isinstance(value, Tensor):
        element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype.numpy)
        return onnx.helper.make_tensor_type_proto(element, [dim.value for dim in value.shape])
    if isinstance(value, TensorList) and value.items:
        return onnx.helper.make_sequence_type_proto(_type_of(value.items[0]))
    return onnx.TypeProto()
