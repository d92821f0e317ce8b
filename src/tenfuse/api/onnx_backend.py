"""The interface of `onnx.backend`, so that ONNX's own test suite and tools can drive tenfuse.

    outputs = tenfuse.onnx_backend.prepare(model, threads=2).run([x])

Keywords are those of `tenfuse.compile`. A sequence is a list of arrays, and an empty optional is
None.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from tenfuse.api.compiling import compile
from tenfuse.api.interface import Interface
from tenfuse.api.model import Model
from tenfuse.base.errors import Error, InputError
from tenfuse.frontends.onnx import flattening, list_problems
from tenfuse.frontends.onnx.translate import NEWEST_OPSET, initializers

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        if not isinstance(model, onnx.ModelProto):
            raise InputError(f"the model must be an onnx.ModelProto, not {type(model).__name__}")
        self._model, self._interface = model, Interface.of(model)
        self._compile: Callable[[onnx.ModelProto], Model] = lambda x: compile(x, **options)
        unfed = {*initializers(model.graph), *(options.get("constants") or ())}
        self._names = [port.name for port in model.graph.input if port.name not in unfed]
        self._plain = None if flattening.takes_containers(model) else self._compile(model)
        self._arranged: dict[object, Model] = {}

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """`inputs` go by name or by position. The outputs can be indexed either way."""
        feeds = self._named(inputs)
        arrays = flattening.flatten_feeds(self._model, feeds)
        if (compiled := self._plain) is None:
            absent = [name for name, value in feeds.items() if value is None]
            key = *absent, *((name, np.shape(value)) for name, value in arrays.items())
            if key not in self._arranged:
                self._arranged[key] = self._compile(flattening.flatten_model(self._model, feeds))
            compiled = self._arranged[key]
        outputs = base.namedtupledict("Outputs", [port.name for port in self._model.graph.output])
        results = compiled.run(arrays)
        for name in (*self._interface.strings, *self._interface.maps):
            results[name] = self._interface.output(name, results)
        return outputs(*flattening.nest_outputs(self._model, results))

    def _named(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(values) != len(self._names):
            raise InputError(f"the model takes the inputs {self._names}, but got {len(values)}")
        return dict(zip(self._names, values, strict=True))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.upper().split(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **_: Any) -> bool:
        """A model with sequences for inputs cannot be judged before it is fed, and passes."""
        try:
            fits = flattening.takes_containers(model) or all(
                problem.per_call for problem in list_problems(model)
            )
        except Error:
            return False
        return fits and cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **keywords: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise InputError(f"the device must be 'CPU', not {device!r}")
        # ONNX's test runner also passes its tolerances here.
        options = {key: value for key, value in keywords.items() if key not in ("rtol", "atol")}
        if unknown := options.keys() - inspect.signature(compile).parameters.keys():
            raise InputError(f"there is no option {min(unknown)!r}")
        return PreparedModel(model, options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **keywords: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise InputError(f"the node takes {len(names)} inputs, but got {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = keywords.pop("opset_version", 1 if node.domain else NEWEST_OPSET)
        model = helper.make_model(
            helper.make_graph([node], "node", ports, outputs),
            opset_imports=[helper.make_opsetid(node.domain, version)],
        )
        return cls.prepare(model, device, **keywords).run(arrays)

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **keywords: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **keywords).run(inputs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
