"""Cut an ATen graph into segments to compile, and the operators that torch runs between them.

    relu -> mm -> [fft] -> add -> view      segment(relu, mm), fft, segment(add), view

A view belongs to no segment. Each segment that reads it repeats it, and torch takes it for
everything else, so results alias one another and the inputs just as they do in eager.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from tenfuse.base.dtypes import DType
from tenfuse.base.errors import Error
from tenfuse.base.records import record
from tenfuse.frontends.builder import Builder
from tenfuse.frontends.torch.sizes import free_dim, numbers_in
from tenfuse.frontends.torch.tensors import dtype_of, example, memory_order
from tenfuse.frontends.torch.translate import NO_OPERAND, Translator, is_number, value_of

# Torch evaluates these for their failures alone, and they have no kernel to miss.
_BOOKKEEPING = ("aten._assert", "aten.sym_", "aten._local_scalar_dense", "aten.lift_fresh")


@record(eq=False)
class Segment:
    """Called with `inputs` and then the values of `symbols`, it yields `outputs`."""

    inputs: Sequence[Node]
    # The symbolic integers that are no input's size.
    symbols: Sequence[torch.SymInt]
    nodes: Sequence[Node]
    outputs: Sequence[Node]


def refusals(graph: Graph) -> dict[Node, str]:
    """The nodes that cannot be translated, each with the reason. Trying is the only test."""
    translator, refused = Translator(Builder()), {}
    for spelled in _origins(graph):
        (size,) = translator.builder.input("", DType.BOOL, [None]).shape
        translator.sizes.symbols[spelled] = size
    # Only these can tell how torch laid out a tensor with gaps, which a segment does not copy.
    reads_storage = any("as_strided" in str(node.target) for node in graph.nodes)
    for node in graph.nodes:
        value = value_of(node)
        if node.op == "call_function" and not is_number(node):
            try:
                if node.target is operator.getitem and node.args[0] in refused:
                    raise Error("")
                if reads_storage and _owns_gaps(node):
                    raise Error("its strides matter to as_strided")
                translator.translate(node)
                continue
            except Error as error:
                refused[node] = str(error).removeprefix(f"{node.target} {node.name!r}: ")
            except Exception as error:  # Eager gives the right answer whatever went wrong here.
                refused[node] = f"{type(error).__name__}: {error}"
        _stand_in(translator, node, value)
    return refused


def _origins(graph: Graph) -> dict[Any, tuple[Node, int | None, torch.SymInt]]:
    """For each integer symbol, the first node that has it as its value, or as an axis's size."""
    origins: dict[Any, tuple[Node, int | None, torch.SymInt]] = {}
    for node in graph.nodes:
        value = value_of(node)
        for axis, size in enumerate(value.shape) if torch.is_tensor(value) else [(None, value)]:
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                origins.setdefault(size.node.expr, (node, axis, size))
    return origins


def _owns_gaps(node: Node) -> bool:
    value = value_of(node)
    if not isinstance(value, torch.Tensor) or _is_view(node):
        return False
    return memory_order(value) is None or example(value.storage_offset()) != 0


def _stand_in(translator: Translator, node: Node, value: Any) -> None:
    """Let later nodes read what torch will compute, as far as they can."""
    if isinstance(value, torch.Tensor):
        try:
            tensor = translator.builder.input(
                "", dtype_of(value.dtype), [*map(free_dim, value.shape)]
            )
            for size, dim in zip(value.shape, tensor.shape, strict=True):
                translator.builder.same(translator.sizes.of(size), dim, "{} is not {}")
            translator.values[node] = tensor
        except Error:
            pass


def describe(refused: Mapping[Node, str]) -> list[str]:
    """One entry for each operator that is worth a user's notice."""
    notable = {
        str(getattr(node.target, "_name", node.target)).replace("::", "."): reason
        for node, reason in refused.items()
        if reason not in ("", NO_OPERAND) and not str(node.target).startswith(_BOOKKEEPING)
    }
    return [f"{name} ({reason})" for name, reason in notable.items()]


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return bool(getattr(node.target, "is_view", False))


def _symbols(nodes: Iterable[Node]) -> list[Any]:
    values = [value_of(x) for node in nodes for x in (node, *node.all_input_nodes)]
    return sorted({s for spelled in numbers_in(values) for s in spelled.free_symbols}, key=str)


def partition(
    module: GraphModule,
    refused: Mapping[Node, str],
    compile_segment: Callable[[Segment], Callable[..., Any]],
) -> GraphModule:
    """A module that calls what `compile_segment` returns in place of each segment."""
    cutter = _Cutter(module.graph, refused, compile_segment)
    for node in module.graph.nodes:
        cutter.place(node)
    return GraphModule(module, cutter.graph)


class _Cutter:
    def __init__(
        self, source: Graph, refused: Mapping[Node, str], compile_segment: Callable[..., Any]
    ) -> None:
        self.graph, self._refused, self._compile = Graph(), refused, compile_segment
        self._copies: dict[Node, Node] = {}
        self._open: dict[Node, None] = {}
        self._order = {node: position for position, node in enumerate(source.nodes)}
        self._origins = _origins(source)

    def place(self, node: Node) -> None:
        if self._on_demand(node) or node in self._open:
            return
        if node.op == "call_function" and node not in self._refused and not is_number(node):
            parts = [user for user in node.users if user.target is operator.getitem]
            self._open.update(dict.fromkeys([node, *parts]))
        else:
            self._eager(node)

    def _on_demand(self, node: Node) -> bool:
        """Whether the node is a view or arithmetic on sizes, which whoever needs it computes."""
        if node.op != "call_function" or node in self._refused:
            return False
        if is_number(node):
            return not isinstance(node.target, torch._ops.OperatorBase) or "sym_" in str(
                node.target
            )
        return _is_view(node)

    def _eager(self, node: Node) -> Node:
        """The node in the new graph. The open segment goes on if torch needs nothing from it."""
        if node in self._open:
            self._close()
        if node not in self._copies:
            self._copies[node] = self.graph.node_copy(node, self._eager)
        return self._copies[node]

    def _close(self) -> None:
        members, self._open = self._open, {}
        nodes, read, stack = set(members), set[Node](), list(members)
        while stack:
            for operand in stack.pop().all_input_nodes:
                if operand in nodes or is_number(operand):
                    continue
                (nodes if self._on_demand(operand) else read).add(operand)
                stack += [operand] * self._on_demand(operand)

        def escapes(node: Node) -> bool:
            outside = (user for user in node.users if user not in members)
            return any(not self._on_demand(user) or escapes(user) for user in outside)

        def escapes_as_tensor(node: Node) -> bool:
            return isinstance(value_of(node), torch.Tensor) and escapes(node)

        ordered, inputs = (sorted(each, key=self._order.__getitem__) for each in (nodes, read))
        bound = set(numbers_in([value_of(node) for node in inputs]))
        origins = [self._origins[s] for s in _symbols(ordered) if s not in bound]
        outputs = list(filter(escapes_as_tensor, members))
        function = self._compile(Segment(inputs, [size for *_, size in origins], ordered, outputs))
        arguments = [*map(self._eager, inputs), *(self._size(*origin[:2]) for origin in origins)]
        results = self.graph.call_function(function, tuple(arguments))
        for position, node in enumerate(outputs):
            self._copies[node] = self.graph.call_function(operator.getitem, (results, position))

    def _size(self, node: Node, axis: int | None) -> Node:
        if axis is None:
            return self._eager(node)
        return self.graph.call_method("size", (self._eager(node), axis))
