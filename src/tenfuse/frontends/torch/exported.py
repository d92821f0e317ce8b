"""The graph of a `torch.export` program under the user's `shapes=`, `outputs=` and `constants=`.

Inputs go by the program's names, and results are `output`, or `output_0`, `output_1`, ...
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from tenfuse import expr
from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError, UnsupportedError
from tenfuse.base.options import Dim
from tenfuse.frontends.builder import Builder, DimSpec
from tenfuse.frontends.given import (
    given_constant,
    given_dims,
    given_outputs,
    require_dicts,
    require_names,
)
from tenfuse.frontends.torch.exported_control import ProgramTranslator, Refused
from tenfuse.frontends.torch.sizes import free_dim
from tenfuse.frontends.torch.tensors import dtype_of, example, require_plain, to_array
from tenfuse.frontends.torch.translate import Translator, decompositions, value_of
from tenfuse.ir.graph import Graph

_USE_THE_BACKEND = "torch.compile(module, backend='tenfuse') runs it in eager and compiles the rest"


class ExportedRecipe:
    """It holds its own copy of the weights, as a model made from a file does."""

    def __init__(self, program: Any, shapes: Any, outputs: Any, constants: Any) -> None:
        require_dicts(shapes, constants)
        self._shapes = {name: given_dims(name, dims) for name, dims in (shapes or {}).items()}
        self._outputs = None if outputs is None else given_outputs(outputs)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program = program.run_decompositions(dict(decompositions()))
        self._graph, self._ranges = program.graph, program.range_constraints
        for spec in program.graph_signature.output_specs:
            if spec.kind is not OutputKind.USER_OUTPUT:
                raise UnsupportedError(
                    f"the program changes {spec.target!r}, but a model keeps no state."
                    " Return the new value instead, or use torch.compile(module, backend='tenfuse')"
                )
        nodes = {node.name: node for node in self._graph.nodes}
        stored = program.constants | program.state_dict
        self._inputs: dict[str, Node] = {}
        self._weights: dict[Node, Array] = {}
        for spec in program.graph_signature.input_specs:
            if isinstance(value_of(node := nodes[spec.arg.name]), torch.Tensor):
                try:
                    require_plain(value_of(node))
                except UnsupportedError as error:
                    problem = f"{spec.target or node.name!r} cannot be compiled: {error}"
                    raise UnsupportedError(f"{problem}. {_USE_THE_BACKEND}") from None
                if spec.kind is InputKind.USER_INPUT:
                    self._inputs[node.name] = node
                else:
                    self._weights[node] = np.array(to_array(stored[spec.target]), order="C")
        require_names("shapes=", self._shapes, list(self._inputs))
        require_names("constants=", constants or {}, list(self._inputs))
        self._constants = {
            name: given_constant(name, value, dtype_of(value_of(self._inputs[name]).dtype))
            for name, value in (constants or {}).items()
        }

    def __call__(
        self, general: bool, fixed: Mapping[str, Sequence[int]], values: Mapping[str, Array]
    ) -> Graph:
        translator, constants = (
            ProgramTranslator(Builder(general=general)),
            {**self._constants, **values},
        )
        for name, node in self._inputs.items():
            value = value_of(node)
            given = constants[name].shape if name in constants else fixed.get(name)
            dims = self._dims(name, value.shape, self._shapes.get(name) if given is None else given)
            if name in constants:
                translator.add_constant(node, constants[name])
                translator.note_sizes(value.shape, translator.values[node].shape)
            else:
                translator.values[node] = translator.add_input(name, value.dtype, value.shape, dims)
        for node, array in self._weights.items():
            translator.add_constant(node, array)
        translator.bind()
        self._check_ranges(translator)
        results = self._results()
        try:
            tensors = translator.results(self._graph, list(results.values()))
        except Refused as error:
            raise UnsupportedError(f"{error}. {_USE_THE_BACKEND}") from None
        return translator.builder.finish(dict(zip(results, tensors, strict=True)))

    def _dims(
        self, name: str, sizes: Sequence[Any], given: Sequence[DimSpec] | None
    ) -> list[DimSpec]:
        traced = list(map(free_dim, sizes))
        if given is None:
            return traced
        if len(given) != len(traced) or any(
            isinstance(own, int) and dim not in (own, None)
            for own, dim in zip(traced, given, strict=True)
        ):
            raise InputError(
                f"{name!r} was exported with the shape {list(sizes)}, which {list(given)} does not"
                " fit. Export it with dynamic_shapes= for each dim that is to be free"
            )
        triples = zip(given, traced, sizes, strict=True)
        return [own if dim is None else _named(dim, example(size)) for dim, own, size in triples]

    def _check_ranges(self, translator: Translator) -> None:
        for symbol, limits in self._ranges.items():
            if symbol in translator.sizes.symbols:
                size, require = translator.sizes.index(symbol), translator.builder.require
                # Torch gives a lower limit of 2 to every free dim, and yet lets 0 and 1 pass.
                if limits.lower.is_Integer and (low := int(limits.lower)) > 2:
                    require(
                        expr.less(low - 1, size),
                        "a size is {}, but was exported from {}",
                        size,
                        low,
                    )
                if limits.upper.is_Integer and (high := int(limits.upper)) < 1 << 62:
                    require(
                        expr.less(size, high + 1),
                        "a size is {}, but was exported up to {}",
                        size,
                        high,
                    )

    def _results(self) -> dict[str, Any]:
        returned = [x for x in self._graph.output_node().args[0] if x is not None]
        results = {f"output_{n}" if returned[1:] else "output": x for n, x in enumerate(returned)}
        if self._outputs is None:
            return results
        inner = {x.name: x for x in self._graph.nodes if isinstance(value_of(x), torch.Tensor)}
        if unknown := [name for name in self._outputs if name not in results and name not in inner]:
            raise InputError(
                f"the program has no value {unknown[0]!r}; it returns {', '.join(results)}"
            )
        return {name: (inner | results)[name] for name in self._outputs}


def _named(dim: DimSpec, usual: int | None) -> DimSpec:
    if isinstance(dim, int):
        return dim
    dim = dim if isinstance(dim, Dim) else Dim(dim or "")
    return replace(dim, typical=dim.typical or min(usual or 1, dim.max or usual or 1))
