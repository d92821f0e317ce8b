"""Translate the whole graph of an exported program: also its branches, loops and assertions.

An arm or a body is a graph of its own, which takes as arguments all that it reads.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Index
from tenfuse.frontends import control, known, views
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.composites.shaping import slice_range
from tenfuse.frontends.computed_sizes import read_sizes
from tenfuse.frontends.control import Tensors
from tenfuse.frontends.primitives import cast
from tenfuse.frontends.torch.exported_numbers import ComputedSizes, compute, type_of
from tenfuse.frontends.torch.sizes import SYMBOLIC, numbers_in
from tenfuse.frontends.torch.translate import Translator, is_number, value_of
from tenfuse.ir.control import LARGEST_SIZE

_ATEN, _HIGHER = torch.ops.aten, torch.ops.higher_order
_ITEM = _ATEN._local_scalar_dense.default
_BROKEN = "a condition that torch.export recorded does not hold"


class Refused(UnsupportedError):
    """It names its node already."""


class ProgramTranslator(Translator):
    """`values` also has each number that depends on values, as a scalar tensor."""

    sizes: ComputedSizes

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.sizes = ComputedSizes(builder)
        self._own: dict[Any, Callable[..., Any]] = {
            _ITEM: self._item,
            _HIGHER.cond: self._cond,
            _HIGHER.while_loop: self._while_loop,
        }

    def results(self, graph: Graph, wanted: Sequence[Any]) -> list[Tensor]:
        """Translates what they and the graph's assertions need."""
        assertions = graph.find_nodes(op="call_function", target=_ATEN._assert_scalar.default)
        assertions = [node for node in assertions if not _is_about_layout(node)]
        needed = self._ancestors(graph, [*(x for x in wanted if isinstance(x, Node)), *assertions])
        for node in graph.nodes:
            try:
                if node in needed and node.op == "call_function":
                    self._step(node)
            except Refused:
                raise
            except UnsupportedError as error:
                raise Refused(f"{node.target} {node.name!r} cannot be compiled: {error}") from None
        return list(map(self._tensor, wanted))

    def _ancestors(self, graph: Graph, nodes: Iterable[Node]) -> set[Node]:
        """A number that follows from known sizes needs no node: torch has its formula."""
        computed = {x for x in graph.nodes if x in self.values and is_number(x)}
        for node in filter(is_number, graph.nodes):
            is_source = node.target in (_ITEM, operator.getitem) or self._has_unknown_size(node)
            if is_source or not computed.isdisjoint(node.all_input_nodes):
                computed.add(node)
        found, stack = set(), list(nodes)
        while stack:
            if (node := stack.pop()) not in found and (node in computed or not is_number(node)):
                found.add(node)
                stack += node.all_input_nodes
        return found

    def _has_unknown_size(self, node: Node) -> bool:
        return any(x.free_symbols - self.sizes.symbols.keys() for x in numbers_in(value_of(node)))

    def _step(self, node: Node) -> None:
        if node.target is _ATEN._assert_scalar.default:
            self._assert(node.args[0])
        elif own := self._own.get(node.target):
            with self.builder.operator(node.name, str(node.target)):
                self._define(node, own(*node.args))
        elif node.target is operator.getitem:
            self._define(node, self.values[node.args[0]][node.args[1]])
        elif is_number(node):
            if any(x in self.values and is_number(x) for x in node.all_input_nodes):
                operands = [self._tensor(x) for x in torch.utils._pytree.tree_leaves(node.args)]
                self._define(node, compute(node.target, operands, type_of(value_of(node))))
        elif node.target is _ATEN.slice.Tensor and node.meta.get("unbacked_bindings"):
            with self.builder.operator(node.name, str(node.target)):
                self._define(node, self._slice(*self._arguments(node)))
        else:
            self.translate(node)

    def _define(self, node: Node, made: Any) -> None:
        """Torch's new symbols in the node's value stand for what is found in their places."""
        self.values[node], value = made, value_of(node)
        if isinstance(value, SYMBOLIC) and not value.node.expr.is_number:
            self.sizes.numbers[value.node.expr] = made
        elif isinstance(value, torch.Tensor):
            for size, dim in zip(value.shape, made.shape, strict=True):
                if isinstance(size, SYMBOLIC) and size.node.expr.is_Symbol:
                    self.sizes.symbols.setdefault(size.node.expr, dim)

    def _argument(self, given: Any, is_size: bool) -> Any:
        if isinstance(given, Node) and isinstance(value_of(given), SYMBOLIC) and not is_size:
            return self._tensor(given)
        return super()._argument(given, is_size)

    def _tensor(self, given: Any) -> Tensor:
        if isinstance(given, Node) and (given in self.values or not is_number(given)):
            return self.values[given]  # type: ignore[no-any-return]
        number = value_of(given) if isinstance(given, Node) else given
        if isinstance(number, SYMBOLIC):
            return self.sizes.scalar(number)
        if not isinstance(number, int | float):
            message = f"the program returns {number!r}. Return only tensors and numbers"
            raise UnsupportedError(message)
        return self.builder.constant(number)

    def _assert(self, test: Any) -> None:
        if test in self.values:
            self.builder.require(expr.less(0, read_sizes(self.values[test])[0]), _BROKEN)
        elif isinstance(test, Node):
            self.builder.require(self.sizes.of(value_of(test)), _BROKEN)

    def _item(self, given: Node) -> Tensor:
        x = views.reshape(self.values[given], ())
        wide = DType.FLOAT64 if x.dtype.is_float else DType.INT64
        return x if x.dtype is DType.BOOL else cast(x, wide)

    def _slice(self, x: Tensor, axis: int, start: Any, end: Any, step: int) -> Tensor:
        first, last = 0 if start is None else start, LARGEST_SIZE if end is None else end
        return slice_range(x, axis, first, last, step)

    def _cond(self, test: Any, then: Node, otherwise: Node, operands: Sequence[Any]) -> Tensors:
        given, condition = list(map(self._tensor, operands)), cast(self._tensor(test), DType.BOOL)
        if (decided := known.value(condition)) is not None:
            return self._call(then if decided.item() else otherwise, given)
        return control.branch(
            condition, lambda: self._call(then, given), lambda: self._call(otherwise, given)
        )

    def _while_loop(
        self, test: Node, body: Node, initial: Sequence[Any], others: Sequence[Any]
    ) -> Tensors:
        start, fixed = list(map(self._tensor, initial)), list(map(self._tensor, others))

        def tested(values: Tensors) -> Tensors:
            (goes_on,) = self._call(test, [*values, *fixed])
            return [views.reshape(cast(goes_on, DType.BOOL), ()), *values]

        def step(_: Index, carried: Tensors, __: Tensors) -> tuple[Tensors, Tensors]:
            return tested(self._call(body, [*carried[1:], *fixed])), []

        most = expr.constant(LARGEST_SIZE)
        return control.loop(self.builder, most, step, tested(start), conditional=True)[0][1:]

    def _call(self, attribute: Node, operands: Tensors) -> list[Tensor]:
        """What is bound inside is forgotten, since a body may be built more than once."""
        graph = attribute.graph.owning_module.get_submodule(attribute.target).graph
        outer = self.values, self.sizes.symbols, self.sizes.numbers
        self.values, self.sizes.symbols, self.sizes.numbers = {}, dict(outer[1]), dict(outer[2])
        try:
            for node, operand in zip(graph.find_nodes(op="placeholder"), operands, strict=True):
                if not is_number(node) or self._has_unknown_size(node):
                    self._define(node, operand)
            return self.results(graph, torch.utils._pytree.tree_leaves(graph.output_node().args))
        finally:
            self.values, self.sizes.symbols, self.sizes.numbers = outer


def _is_about_layout(node: Node) -> bool:
    """Strides and offsets are torch's own, and say nothing of the values."""
    is_layout = node.target in (_ATEN.sym_storage_offset.default, _ATEN.sym_stride.int)
    return is_layout or any(map(_is_about_layout, filter(is_number, node.all_input_nodes)))
