"""Lets a classifier that ends in strings or in maps give plain tensors.

    label = LinearClassifier<classlabels_strings = ["no", "yes"]>(x)   ->   the labels 0 and 1
    maps = ZipMap(scores)                                              ->   the scores

Strings become numbers only if nothing reads them on their way to the outputs but operators that
move them. Any others stay as they are, and the importer refuses them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tenfuse.frontends.onnx.structure import domain_of, reads, text

_ML = "ai.onnx.ml"
# The first operand's elements are the result's. For Concat, so are the others'.
_MOVES = {
    *(("", name) for name in ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")),
    *(("", "Gather"), ("", "Concat"), (_ML, "ArrayFeatureExtractor")),
}
# For each operator that makes strings, the attributes that hold them and those for numbers.
_TWINS = {
    "LinearClassifier": {"classlabels_strings": "classlabels_ints"},
    "SVMClassifier": {"classlabels_strings": "classlabels_ints"},
    "TreeEnsembleClassifier": {"classlabels_strings": "classlabels_int64s"},
    "LabelEncoder": {"values_strings": "values_int64s", "default_string": "default_int64"},
}


@dataclass
class Numbered:
    """`nodes` replace the graph's, and any beyond those replace initializers.

    The outputs in `strings` hold positions in `labels`.
    """

    nodes: list[onnx.NodeProto]
    labels: list[str] = field(default_factory=list)
    strings: list[str] = field(default_factory=list)
    # For each output that was a sequence of maps, the key of each column.
    maps: dict[str, list[int] | list[str]] = field(default_factory=dict)


def number_labels(graph: onnx.GraphProto) -> Numbered:
    result = Numbered(list(graph.node))
    for port in graph.output:
        if port.type.sequence_type.elem_type.HasField("map_type"):
            _unzip(result, port.name)
    strings = [x.name for x in graph.output if x.type.tensor_type.elem_type == TensorProto.STRING]
    if strings and (numbered := _Numbering(graph, result.nodes).of(strings)):
        result.nodes, result.labels, result.strings = *numbered, strings
    return result


def _unzip(result: Numbered, output: str) -> None:
    name = output
    for position, node in reversed(list(enumerate(result.nodes))):
        if list(node.output) != [name] or len(node.input) != 1:
            continue
        if node.op_type == "Identity":
            name = node.input[0]
        elif (node.domain, node.op_type) == (_ML, "ZipMap") and node.attribute:
            numbers = [key for x in node.attribute for key in x.ints]
            result.maps[output] = numbers or [text(k) for x in node.attribute for k in x.strings]
            result.nodes[position] = helper.make_node("Identity", node.input, [name], node.name)


class _Numbering:
    def __init__(self, graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
        self._nodes = list(nodes)
        self._stored = {x.name: x for x in graph.initializer if x.data_type == TensorProto.STRING}
        self._numbers: dict[str, int] = {}

    def of(self, outputs: Sequence[str]) -> tuple[list[onnx.NodeProto], list[str]] | None:
        """The nodes and the labels, or None if a string is more than a label."""
        given, strings, waiting = list(self._nodes), set(), list(reversed(outputs))
        producers = {node.output[0]: n for n, node in enumerate(given) if node.output}
        passed_on: dict[int, list[str]] = {}
        while waiting:
            if (name := waiting.pop()) in strings:
                continue
            strings.add(name)
            if name in self._stored:
                self._nodes.append(self._constant(name, self._stored[name]))
            elif name not in producers or (operands := self._convert(producers[name])) is None:
                return None
            else:
                passed_on[producers[name]] = operands
                waiting += reversed(operands)
        for position, node in enumerate(given):
            if [x for x in reads(node) if x in strings] != passed_on.get(position, []):
                return None
        return self._nodes, list(self._numbers)

    def _convert(self, position: int) -> list[str] | None:
        """The operands that are strings, or None if the node cannot do without strings."""
        node = self._nodes[position]
        kind = domain_of(node.domain), node.op_type
        attributes = {x.name: x for x in node.attribute}
        if kind in _MOVES:
            return list(node.input if node.op_type == "Concat" else node.input[:1])
        if kind == ("", "Cast") and any(x.i == TensorProto.STRING for x in node.attribute):
            self._nodes[position] = helper.make_node("Identity", node.input, node.output, node.name)
            return list(node.input)
        if kind == ("", "Constant") and "value" in attributes:
            if attributes["value"].t.data_type != TensorProto.STRING:
                return None
            self._nodes[position] = self._constant(node.output[0], attributes["value"].t)
            return []
        twins = _TWINS.get(node.op_type, {}) if node.domain == _ML else {}
        if not twins or next(iter(twins)) not in attributes:
            return None
        self._nodes[position] = changed = onnx.NodeProto()
        changed.CopyFrom(node)
        for number in reversed(range(len(node.attribute))):
            if node.attribute[number].name in (*twins, *twins.values()):
                del changed.attribute[number]
        for name, twin in twins.items():
            if name == "default_string":
                (value,) = self._number([attributes[name].s if name in attributes else "_Unused"])
                changed.attribute.append(helper.make_attribute(twin, value))
            else:
                values, ints = self._number(attributes[name].strings), onnx.AttributeProto.INTS
                changed.attribute.append(helper.make_attribute(twin, values, attr_type=ints))
        return []

    def _constant(self, name: str, tensor: TensorProto) -> onnx.NodeProto:
        numbers = numpy_helper.from_array(np.array(self._number(tensor.string_data), np.int64))
        numbers.dims[:] = tensor.dims
        return helper.make_node("Constant", [], [name], value=numbers)

    def _number(self, labels: Iterable[bytes | str]) -> list[int]:
        return [self._numbers.setdefault(text(label), len(self._numbers)) for label in labels]
