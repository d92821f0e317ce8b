"""Walks ONNX nodes, subgraphs and functions, and has each operator add its primitives.

An operator that cannot be compiled does not end the walk: it is recorded, its outputs are
`BLOCKED`, and the nodes that read them are checked as far as their names allow.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace
from enum import Enum
from typing import Any

import onnx

from tenfuse.base.errors import ModelError, UnsupportedError
from tenfuse.base.records import record
from tenfuse.frontends import known
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.limits import MAX_NESTING, MAX_NODES
from tenfuse.frontends.onnx import registry, structure
from tenfuse.frontends.onnx.functions import find_schema, has_body, standard_body
from tenfuse.frontends.onnx.model_file import ModelFile
from tenfuse.frontends.onnx.problems import Problems
from tenfuse.frontends.onnx.structure import domain_of, function_key, node_name
from tenfuse.frontends.onnx.values import Value

NEWEST_OPSET = 29

# These mean the same on a weight of 8-bit floats or 4-bit integers once it is exactly widened.
_WIDENING = {
    ("", "Cast"),
    ("", "DequantizeLinear"),
    ("com.microsoft", "DequantizeLinear"),
    ("com.microsoft", "GatherBlockQuantized"),
}


class Mark(Enum):
    BLOCKED = "the result of something that cannot be compiled"


Stored = onnx.TensorProto | onnx.SparseTensorProto
# None is an input that the caller of a function left out.
Entry = Value | Stored | Mark | None


class _Blocked(Exception):
    """The cause is already recorded."""


@record
class Scope:
    """`attributes` are those of the function being expanded.

    Nodes are named after `prefix`. With none, they are parts of the operator being built.
    """

    names: ChainMap[str, Entry]
    opsets: Mapping[str, int]
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    prefix: str | None = ""
    depth: int = 0


@record
class _Subgraph:
    translator: Translator
    scope: Scope
    proto: onnx.GraphProto

    def __call__(self, *inputs: Value) -> list[Value]:
        graph, names = self.proto, initializers(self.proto)
        ports = [port.name for port in graph.input]
        if len(inputs) > len(ports) or not names.keys() >= set(ports[len(inputs) :]):
            message = f"a subgraph takes {len(ports)} inputs, but is given {len(inputs)}"
            raise self.translator.builder.error(message)
        names.update(zip(ports, inputs, strict=False))
        scope = replace(self.scope, names=self.scope.names.new_child(names))
        return self.translator.results(graph.node, scope, [port.name for port in graph.output])


def initializers(graph: onnx.GraphProto) -> dict[str, Entry]:
    sparse: dict[str, Entry] = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    return sparse | {tensor.name: tensor for tensor in graph.initializer}


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


class Translator:
    def __init__(self, file: ModelFile, builder: Builder) -> None:
        self.file, self.builder, self.problems = file, builder, Problems()
        self._functions = {
            (domain_of(f.domain), f.name, f.overload): f for f in file.proto.functions
        }
        self._visited = 0
        structure.check_size(file.proto.graph, self._functions)

    def run(
        self, nodes: Sequence[onnx.NodeProto], scope: Scope, wanted: Sequence[str]
    ) -> list[Value] | None:
        """The values of `wanted`, or None if `problems` says why there are none."""
        try:
            return self.results(nodes, scope, wanted)
        except UnsupportedError as error:
            self.problems.add(error)
        except _Blocked:
            pass
        return None

    def results(
        self, nodes: Sequence[onnx.NodeProto], scope: Scope, wanted: Sequence[str]
    ) -> list[Any]:
        order, read = structure.needed_nodes(nodes, wanted, scope.names.maps[0])
        self._visited += len(order)
        if scope.depth > MAX_NESTING or self._visited > MAX_NODES:
            raise structure.too_deep() if scope.depth > MAX_NESTING else structure.too_many()
        for position in order:
            node = nodes[position]
            name = (scope.prefix or "") + node_name(node, position)
            wants = tuple(output in read for output in node.output)
            results: Sequence[Entry] = [Mark.BLOCKED] * len(wants)
            try:
                results = self._node(_bound(node, scope), name, scope, wants)
            except UnsupportedError as error:
                if scope.prefix is None or self._visited > MAX_NODES:
                    raise
                self.problems.add(error, name, node.op_type)
                self._survey_inside(node, name, scope.opsets)
            except _Blocked:
                pass
            for output, result in zip(node.output, results, strict=False):
                if output in read:
                    scope.names.maps[0].setdefault(output, result)
        return [self._value(scope, name) for name in wanted]

    def _node(
        self, node: onnx.NodeProto, name: str, scope: Scope, wants: tuple[bool, ...]
    ) -> list[Any]:
        definition = self._definition(node, scope.opsets)
        try:
            widen = function_key(node)[:2] in _WIDENING
            inputs = [self._value(scope, x, name, widen) if x else None for x in node.input]
        except _Blocked:
            self._survey_inside(node, name, scope.opsets)
            raise
        inner = replace(scope, depth=scope.depth + 1)
        if scope.prefix is not None and not isinstance(definition, onnx.defs.OpSchema):
            inner = replace(inner, prefix=f"{name}/")
        if isinstance(definition, onnx.FunctionProto):
            return self._expand(definition, node, inputs, inner, wants)
        if scope.prefix is None:
            return self._apply(definition, node, inputs, inner, wants)
        with self.builder.operator(name, node.op_type):
            return self._apply(definition, node, inputs, inner, wants)

    def _definition(
        self, node: onnx.NodeProto, opsets: Mapping[str, int]
    ) -> registry.Definition | onnx.FunctionProto | onnx.defs.OpSchema:
        if function := self._functions.get(function_key(node)):
            return function
        domain, names = domain_of(node.domain), [attribute.name for attribute in node.attribute]
        opset = opsets.get(domain, 1)
        if not domain and opset > NEWEST_OPSET:
            raise UnsupportedError(f"opset {opset} is newer than {NEWEST_OPSET}, the last known")
        schema = find_schema(domain, node.op_type, opset)
        definition = registry.find(domain, node.op_type, opset)
        # Operators outside the standard gain inputs without a new opset.
        count = max((n + 1 for n, name in enumerate(node.input) if name), default=0)
        if definition and schema is None and not definition.takes(count):
            raise UnsupportedError(f"input number {count - 1} is not supported")
        if definition and not (unknown := definition.unknown(names)):
            return definition
        if schema is not None and has_body(schema):
            if not (unknown := [name for name in names if name not in schema.attributes]):
                return schema
        elif definition is None:
            where = f"the domain {domain!r}" if domain else f"opset {opset}"
            raise UnsupportedError(f"this operator of {where} is not supported")
        raise UnsupportedError(f"the attribute {', '.join(map(repr, unknown))} is not supported")

    def _apply(
        self,
        definition: registry.Definition | onnx.defs.OpSchema,
        node: onnx.NodeProto,
        inputs: Sequence[Value | None],
        scope: Scope,
        wants: tuple[bool, ...],
    ) -> list[Any]:
        builder, domain = self.builder, domain_of(node.domain)
        call = registry.Call(builder, node.op_type, scope.opsets.get(domain, 1), wants)
        schema = find_schema(domain, node.op_type, call.opset)
        self._check_attributes(node, schema)
        try:
            if isinstance(definition, registry.Definition):
                attributes = {x.name: self._attribute(x, scope) for x in node.attribute}
                results = definition.apply(call, inputs, attributes)
            else:
                if not definition.min_input <= len(inputs) <= definition.max_input:
                    raise builder.error(f"cannot take {len(inputs)} inputs")
                body = standard_body(definition, node, inputs)
                results = self._expand(body, node, inputs, replace(scope, prefix=None), wants)
        except (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError) as error:
            # A damaged file can pair anything with anything, beyond what each operator checks.
            raise builder.error(f"the inputs or attributes do not fit ({error})") from error
        for position, wanted in enumerate(wants):
            if wanted and (position >= len(results) or results[position] is None):
                raise builder.error(f"there is no output number {position}")
        return [known.as_sizes(x) if isinstance(x, Tensor) else x for x in results]

    def _expand(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        inputs: Sequence[Value | None],
        scope: Scope,
        wants: tuple[bool, ...],
    ) -> list[Any]:
        if len(inputs) > len(function.input) or any(wants[len(function.output) :]):
            raise ModelError(f"a call of {function.name!r} has too many inputs or outputs")
        names: dict[str, Entry] = dict.fromkeys(function.input)
        names.update(zip(function.input, inputs, strict=False))
        attributes = {x.name: x for x in (*function.attribute_proto, *node.attribute)}
        opsets = {**scope.opsets, **opsets_of(function.opset_import)}
        scope = replace(scope, names=ChainMap(names), opsets=opsets, attributes=attributes)
        wanted = [name for name, want in zip(function.output, wants, strict=False) if want]
        results = dict(zip(wanted, self.results(function.node, scope, wanted), strict=True))
        return [results.get(name) for name in function.output]

    def _value(
        self, scope: Scope, name: str, reader: str | None = None, widen: bool = False
    ) -> Value | None:
        names = next((names for names in scope.names.maps if name in names), None)
        if names is None:
            who = "an output" if reader is None else f"the node {reader!r}"
            raise ModelError(f"{who} needs {name!r}, which nothing produces. Export it again.")
        if isinstance(entry := names[name], Stored):
            array = self.file.array(entry)
            if widen and (wider := _wider_type(array.dtype.name)):
                return self.builder.constant(array.astype(wider))
            entry = names[name] = self.builder.constant(array)
        if entry is Mark.BLOCKED:
            raise _Blocked
        return entry

    def _check_attributes(self, node: onnx.NodeProto, schema: onnx.defs.OpSchema | None) -> None:
        declared: Mapping[str, Any] = schema.attributes if schema and node.attribute else {}
        for attribute in node.attribute:
            if (rule := declared.get(attribute.name)) and int(rule.type) != attribute.type:
                raise self.builder.error(f"{attribute.name!r} must be of type {rule.type.name}")

    def _attribute(self, attribute: onnx.AttributeProto, scope: Scope) -> Any:
        if attribute.type in (attribute.INTS, attribute.FLOATS):  # A forest has millions.
            return tuple(attribute.ints if attribute.type == attribute.INTS else attribute.floats)
        if attribute.type == attribute.STRINGS:
            return tuple([text.decode(errors="replace") for text in attribute.strings])

        def convert(value: Any) -> Any:
            if isinstance(value, list):
                return tuple(map(convert, value))
            if isinstance(value, Stored):
                return self.file.array(value)
            if isinstance(value, onnx.GraphProto):
                return _Subgraph(self, scope, value)
            return value.decode(errors="replace") if isinstance(value, bytes) else value

        return convert(onnx.helper.get_attribute_value(attribute))

    def _survey_inside(self, node: onnx.NodeProto, name: str, opsets: Mapping[str, int]) -> None:
        """Record the unknown operators in the subgraphs and function of a node that is blocked."""
        bodies = [graph.node for graph in structure.subgraphs(node)]
        if function := self._functions.get(function_key(node)):
            bodies.append(function.node)
            opsets = {**opsets, **opsets_of(function.opset_import)}
        for body in bodies:
            for position, inner in enumerate(body):
                inner_name = f"{name}/{node_name(inner, position)}"
                try:
                    self._definition(inner, opsets)
                except UnsupportedError as error:
                    self.problems.add(error, inner_name, inner.op_type)
                self._survey_inside(inner, inner_name, opsets)


def _wider_type(name: str) -> str | None:
    """Never uint8, which some operators take for packed fields."""
    if name.startswith(("float4_", "float6_", "float8_")):
        return "float32"
    return "int8" if name in ("int2", "int4", "uint2", "uint4") else None


def _bound(node: onnx.NodeProto, scope: Scope) -> onnx.NodeProto:
    """The node with the calling function's values for the attributes that refer to them."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    bound = onnx.NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for attribute in node.attribute:
        reference = attribute.ref_attr_name
        if (value := scope.attributes.get(reference) if reference else attribute) is not None:
            bound.attribute.append(value)
            bound.attribute[-1].name = attribute.name
    return bound
