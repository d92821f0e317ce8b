"""The graph of one segment, and how a call's tensors become its inputs.

Tensors cross in the order of their memory, so one that is transposed or channels-last is not
copied, and each result has the strides that torch inferred.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.options import Dim
from tenfuse.frontends import views
from tenfuse.frontends.builder import Builder
from tenfuse.frontends.in_place import LEAST_BYTES, cheaper_in_place
from tenfuse.frontends.torch.partition import Segment
from tenfuse.frontends.torch.sizes import free_dim
from tenfuse.frontends.torch.tensors import example, inverse, memory_order, to_array, to_tensor
from tenfuse.frontends.torch.translate import Translator, value_of
from tenfuse.ir.graph import Constant, Graph


def _order(node: Node) -> tuple[int, ...]:
    return memory_order(value_of(node)) or tuple(range(value_of(node).ndim))


def _unless_plain(order: tuple[int, ...]) -> tuple[int, ...] | None:
    return None if list(order) == sorted(order) else order


def segment_graph(segment: Segment, constants: Mapping[int, Array], general: bool) -> Graph:
    """`constants` replace the inputs at their positions."""
    translator = Translator(builder := Builder(general=general))
    for position, node in enumerate(segment.inputs):
        if position in constants:
            translator.add_constant(node, constants[position])
            continue
        value, order = value_of(node), _order(node)
        sizes = [value.shape[axis] for axis in order]
        stored = translator.add_input(node.name, value.dtype, sizes, [*map(free_dim, sizes)])
        translator.values[node] = views.transpose(stored, inverse(order))
    for symbol in segment.symbols:
        # An integer comes as the shape of an empty tensor, with one size for each sign.
        spelled, usual = symbol.node.expr, example(symbol) or 1
        signed = not symbol.node.shape_env.bound_sympy(spelled).lower >= 0
        dims = [Dim("", typical=max(usual, 1)), Dim("", typical=max(-usual, 1)) if signed else 0, 0]
        above, below, _ = builder.input(spelled.name, DType.BOOL, dims).shape
        translator.sizes.symbols[spelled] = above - below
    translator.bind()
    for node in segment.nodes:
        translator.translate(node)
    return builder.finish(
        {x.name: views.transpose(translator.values[x], _order(x)) for x in segment.outputs}
    )


def read_in_place(segment: Segment, constants: Mapping[int, Array]) -> list[int]:
    """The positions of the constants that cost less as inputs than a check of them would."""
    if all(array.nbytes < LEAST_BYTES for array in constants.values()):
        return []
    graph = segment_graph(segment, constants, general=False)
    positions = {id(array): position for position, array in constants.items()}
    weights = {
        node: positions[id(node.primitive.array)]
        for node in graph.nodes
        if isinstance(node.primitive, Constant) and id(node.primitive.array) in positions
    }
    return list({weights[node] for node in cheaper_in_place(graph, weights)})


class Crossing:
    """Converts the arguments that are not constants, and the results."""

    def __init__(self, segment: Segment, constants: Mapping[int, Array]) -> None:
        self._tensors = [
            (position, node.name, _unless_plain(_order(node)))
            for position, node in enumerate(segment.inputs)
            if position not in constants
        ]
        names = [symbol.node.expr.name for symbol in segment.symbols]
        self._symbols = list(enumerate(names, len(segment.inputs)))
        self._results = [(x.name, _unless_plain(inverse(_order(x)))) for x in segment.outputs]

    def feeds(self, arguments: Sequence[Any]) -> dict[str, Array]:
        feeds = {}
        for position, name, order in self._tensors:
            array = to_array(arguments[position])
            feeds[name] = array.transpose(order) if order else array
        for position, name in self._symbols:
            number = arguments[position]
            feeds[name] = np.empty((max(number, 0), max(-number, 0), 0), bool)
        return feeds

    def results(self, outputs: Mapping[str, Array]) -> list[torch.Tensor]:
        return [
            to_tensor(outputs[name].transpose(order) if order else outputs[name])
            for name, order in self._results
        ]
