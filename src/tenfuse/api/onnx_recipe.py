"""The graph of an ONNX model under the user's `shapes=`, `outputs=` and `constants=`."""

from __future__ import annotations

import copy
import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.api.interface import Interface
from tenfuse.api.onnx_source import OnnxSource, changed_since_compile
from tenfuse.api.state_names import Patterns, matches
from tenfuse.api.variants import Ports
from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError
from tenfuse.base.options import Dim
from tenfuse.runtime.arguments import Shape
from tenfuse.runtime.artifact import OPEN_RANK, TensorInfo
from tenfuse.system.files import stamp

if TYPE_CHECKING:
    from tenfuse.frontends.builder import DimSpec
    from tenfuse.ir.graph import Graph


class OnnxRecipe:
    def __init__(
        self, source: Any, shapes: Any, outputs: Any, constants: Any, state: Patterns = ()
    ) -> None:
        self.source, self.state = OnnxSource(source), state
        self.shapes, self.outputs, self.constants = shapes, outputs, constants
        self.weights_files: dict[str, object] = {}  # the stamp of each, when it was first read
        self.interface = b""  # as JSON, once a graph is built

    def identity(self) -> object:
        """All that decides the graph but `weights_files`, or None if it is not plain data."""
        try:
            options = [_plain(option) for option in (self.shapes, self.outputs, self.constants)]
        except TypeError:
            return None
        # The same bytes in another folder may have other weights beside them.
        digest, path = self.source.digest(), self.source.path
        return (digest, path and os.path.dirname(path), options) if digest else None

    def keep(self) -> None:
        """Let later variants see the arguments as they are now, whatever the caller does next."""
        self.source.keep()
        self.shapes = self.shapes and {name: tuple(dims) for name, dims in self.shapes.items()}
        self.outputs = copy.copy(self.outputs)
        self.constants = self.constants and {key: np.array(x) for key, x in self.constants.items()}

    def __call__(
        self, general: bool, fixed: Mapping[str, Shape], values: Mapping[str, Array]
    ) -> Graph:
        from tenfuse.expr.node import short_lived_objects

        with short_lived_objects():
            return self._import(general, fixed, values)

    def _import(
        self, general: bool, fixed: Mapping[str, Shape], values: Mapping[str, Array]
    ) -> Graph:
        from tenfuse.frontends.onnx import import_onnx
        from tenfuse.frontends.onnx.model_file import ModelFile

        file = ModelFile(self.source.read())
        shapes, constants = self.shapes, self.constants
        if fixed:
            # Every input is listed, or fixing a named dim would fix it in the others too.
            dims = self._input_dims(file.proto.graph)
            for name, shape in fixed.items():
                _check_maxima(name, dims[name] or (), shape)
            listed = {name: specs for name, specs in dims.items() if specs is not None}
            shapes = {**(shapes or {}), **listed, **fixed}
        if values:
            constants = {**(constants or {}), **values}
        names = [port.name for port in file.proto.graph.input]
        state = [name for pattern, _ in self.state for name in matches(pattern, names)]
        graph = import_onnx(file, shapes, self.outputs, constants, general, state)
        for path in map(os.path.abspath, file.weights_files):
            if self.weights_files.setdefault(path, stamp(path)) != stamp(path):
                raise changed_since_compile(path)
        self.interface = self.interface or Interface.of(file.proto).to_json()
        return graph

    def declare(self) -> Ports:
        """The ports as the file states them, for a graph that cannot be built yet."""
        from onnx import TensorProto

        from tenfuse.frontends.builder import Builder
        from tenfuse.frontends.onnx import ports
        from tenfuse.frontends.onnx.model_file import ModelFile

        graph, builder = ModelFile(self.source.read()).proto.graph, Builder()
        declared = {port.name: port for port in (*graph.value_info, *graph.output, *graph.input)}
        inputs, typical = [], {}
        for name, dims in self._input_dims(graph).items():
            dtype = ports.declared_type(declared[name])
            inputs.append(TensorInfo(name, dtype.numpy, _labels(name, dims)))
            if dims is not None:
                shape = builder.input(name, dtype, dims).shape
                sizes = builder.finish({}).signature.typical
                typical[name] = tuple(
                    sizes[x.variable] if x.variable else x.value or 0 for x in shape
                )
        outputs = []
        for name in self.outputs or [port.name for port in graph.output]:
            port = declared.get(name)
            if port and port.type.tensor_type.elem_type not in (0, TensorProto.STRING):
                labels = _labels(name, ports.declared_dims(port))
                outputs.append(TensorInfo(name, ports.declared_type(port).numpy, labels))
            else:
                outputs.append(TensorInfo(name, np.dtype(object), OPEN_RANK))
        return Ports(tuple(inputs), tuple(outputs), typical)

    def _input_dims(self, graph: Any) -> dict[str, list[DimSpec] | None]:
        """Of the inputs that a call feeds."""
        from tenfuse.frontends.onnx import ports
        from tenfuse.frontends.onnx.structure import needed_nodes
        from tenfuse.frontends.onnx.translate import initializers

        shapes = self.shapes or {}
        dims = ports.input_dims(graph.input, shapes)
        read = needed_nodes(graph.node, self.outputs, dims)[1] if self.outputs else dims
        unfed = {*(self.constants or ()), *(initializers(graph).keys() - shapes.keys())}
        return {name: specs for name, specs in dims.items() if name in read and name not in unfed}


def _plain(option: object) -> object:
    if isinstance(option, np.ndarray | np.generic) and option.dtype != object:
        return str(option.dtype), option.shape, hashlib.sha256(option.tobytes()).hexdigest()
    if isinstance(option, Mapping):
        return {key: _plain(value) for key, value in option.items()}
    if isinstance(option, list | tuple):
        return [_plain(item) for item in option]
    if option is None or type(option) in (bool, int, float, str, Dim):
        return option
    raise TypeError


def _labels(name: str, dims: Sequence[DimSpec] | None) -> tuple[int | str, ...]:
    if dims is None:
        return OPEN_RANK
    labels = (dim.name if isinstance(dim, Dim) else dim for dim in dims)
    return tuple(f"{name}[{axis}]" if x is None else x for axis, x in enumerate(labels))


def _check_maxima(name: str, dims: Sequence[DimSpec], shape: Shape) -> None:
    for axis, (dim, size) in enumerate(zip(dims, shape, strict=False)):
        if isinstance(dim, Dim) and dim.max is not None and size > dim.max:
            raise InputError(
                f"axis {axis} of the input {name!r} is {size}, "
                f"above its declared maximum of {dim.max}"
            )
