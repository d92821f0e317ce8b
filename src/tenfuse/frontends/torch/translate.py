"""Turn the nodes of a functional ATen graph into primitives, one by one.

Shapes, types and symbolic numbers all come from what torch inferred for each node, so the nodes
that only compute sizes are never visited.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NoReturn

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.fx import Node

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Index
from tenfuse.frontends import views
from tenfuse.frontends.builder import Builder, DimSpec, Tensor
from tenfuse.frontends.primitives import cast
from tenfuse.frontends.torch import layers, pointwise, rearranging, reductions
from tenfuse.frontends.torch.fused_layers import encoder_layer
from tenfuse.frontends.torch.registry import OPERATORS, Call
from tenfuse.frontends.torch.sizes import SYMBOLIC, Sizes
from tenfuse.frontends.torch.tensors import dtype_of, require_plain

# Importing these fills the registry.
_IMPLEMENTATIONS = (layers, pointwise, rearranging, reductions)

# Follows from the refusal of an earlier node.
NO_OPERAND = "the size of an operand cannot be expressed"

# Core ATen keeps these, or torch leaves them out of its table, but it can spell them out.
_ALSO_DECOMPOSED = """
    _adaptive_avg_pool2d grid_sampler_2d native_batch_norm _native_batch_norm_legit
    _native_batch_norm_legit_functional upsample_nearest1d upsample_nearest2d
    upsample_nearest3d upsample_bilinear2d upsample_bicubic2d _unsafe_index glu addmv
"""
# `set_float32_matmul_precision` sets these for "high" and "medium".
_ALLOWS = {"tf32": "bfloat16x3", "bf16": "bfloat16"}


@cache
def decompositions() -> Mapping[Any, Callable[..., Any]]:
    """All but two are torch's. Random operators stay whole, to draw what they draw in eager."""
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()])
    table = {**core_aten_decompositions().materialize(), **more}
    table[torch.ops.aten._transformer_encoder_layer_fwd.default] = encoder_layer
    table[torch.ops.aten.unfold_backward.default] = _write_through_windows
    return {
        op: decomposition
        for op, decomposition in table.items()
        if op not in OPERATORS
        and (torch.Tag.nondeterministic_seeded not in op.tags or op._can_decompose())
    }


def _write_through_windows(*_: Any) -> NoReturn:
    """Torch spells a write to a view from `unfold` so, and loses what lies between the windows."""
    raise UnsupportedError("it writes to a view from unfold. Write to the tensor itself")


def value_of(node: Node) -> Any:
    """A tensor without data, a symbolic number, or a list of those."""
    return node.meta.get("val")


def is_number(node: Node) -> bool:
    return isinstance(value_of(node), (*SYMBOLIC, int, float))


def permissions() -> tuple[str | None, str | None]:
    """The `precision` that torch's settings now allow, for matrix products and convolutions."""
    setting = torch._C._get_fp32_precision_getter
    return _ALLOWS.get(setting("mkldnn", "matmul")), _ALLOWS.get(setting("mkldnn", "conv"))


class Translator:
    def __init__(self, builder: Builder) -> None:
        self.builder, self.sizes = builder, Sizes(builder)
        self.values: dict[Node, Any] = {}
        self._permissions = permissions()
        self._blanked: dict[Any, tuple[Tensor, Tensor]] = {}
        self._dims: list[tuple[Any, Index]] = []

    def add_input(
        self, name: str, dtype: torch.dtype, sizes: Sequence[Any], dims: Sequence[DimSpec]
    ) -> Tensor:
        """`sizes` are torch's. Call `bind` after the last input."""
        tensor = self.builder.input(name, dtype_of(dtype), dims)
        self.note_sizes(sizes, tensor.shape)
        return tensor

    def note_sizes(self, sizes: Sequence[Any], dims: Sequence[Index]) -> None:
        pairs = zip(sizes, dims, strict=True)
        self._dims += [(size.node.expr, dim) for size, dim in pairs if isinstance(size, SYMBOLIC)]

    def add_constant(self, node: Node, array: Array) -> None:
        self.values[node] = self.builder.constant(array)

    def bind(self) -> None:
        self.sizes.bind(self._dims)
        self._dims = []

    def translate(self, node: Node) -> None:
        if node.target is operator.getitem:
            source, position = node.args
            self.values[node] = self.values[source][position]
            return
        if node.target not in OPERATORS:
            raise UnsupportedError("it has no translation")
        call = Call(node, self.sizes, self._blanked)
        for value in (*call.results, *map(value_of, node.all_input_nodes)):
            if isinstance(value, torch.Tensor):
                require_plain(value)
        self.builder.allows = self._permissions[node.target is torch.ops.aten.convolution.default]
        if any(getattr(x, "dtype", None) is torch.bfloat16 for x in call.results):
            self.builder.allows = "bfloat16"
        with self.builder.operator(node.name, str(node.target)):
            made = OPERATORS[node.target](call, *self._arguments(node))
            several = isinstance(value_of(node), list | tuple)
            pairs = zip(made if several else [made], call.results, strict=True)
            results = [self._as_inferred(*pair) for pair in pairs]
        self.values[node] = results if several else results[0]

    def _arguments(self, node: Node) -> list[Any]:
        arguments = []
        for position, declared in enumerate(node.target._schema.arguments):
            given = node.kwargs.get(declared.name, declared.default_value)
            given = node.args[position] if position < len(node.args) else given
            arguments.append(self._argument(given, "int" in str(declared.type).lower()))
        return arguments

    def _argument(self, given: Any, is_size: bool) -> Any:
        """A symbolic number is a size where the schema has an integer, and else a tensor."""
        if isinstance(given, list | tuple):
            return [self._argument(part, is_size) for part in given]
        if isinstance(given, complex):
            raise UnsupportedError("it takes a complex number")
        if not isinstance(given, Node):
            return given
        if not is_number(given):
            if given not in self.values:
                raise UnsupportedError(NO_OPERAND)
            return self.values[given]
        if not isinstance(number := value_of(given), SYMBOLIC):
            return number
        return self.sizes.of(number) if is_size else self.sizes.scalar(number)

    def _as_inferred(self, x: Tensor, inferred: torch.Tensor | None) -> Tensor:
        if inferred is None:
            return x
        x, shape = cast(x, dtype_of(inferred.dtype)), [self.sizes.of(n) for n in inferred.shape]
        if x.rank != len(shape):
            return views.reshape(x, shape)
        for axis, size in enumerate(shape):
            x = views.conform(x, axis, size, "torch inferred a size of {}, but it is {}")
        return x
