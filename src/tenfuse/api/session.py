"""The everyday interface of onnxruntime, for code that was written against it.

    outputs = tenfuse.InferenceSession("model.onnx").run(None, {"x": x})

`replace_onnxruntime` makes `import onnxruntime` give this interface, for code that cannot change.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from tenfuse.api.compiling import compile
from tenfuse.base.errors import InputError

_PROVIDER = "CPUExecutionProvider"
# The release whose interface this follows, for libraries that look.
_INTERFACE_VERSION = "1.20.0"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Any attribute may be set. The threads and the fixed dims have an effect."""

    intra_op_num_threads = 0
    inter_op_num_threads = 0
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena = True
    enable_mem_pattern = True
    enable_profiling = False
    log_severity_level = 2

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._fixed_dims: dict[str, int] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise InputError(f"the session options have no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._fixed_dims[name] = size


class RunOptions:
    """Any attribute may be set, and none has an effect."""


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        provider_options: Any = None,
        **_: Any,
    ) -> None:
        from tenfuse.frontends.onnx.flattening import nest_outputs
        from tenfuse.frontends.onnx.model_file import ModelFile

        _check_providers(providers)
        self._options = SessionOptions() if sess_options is None else sess_options
        if not hasattr(self._options, "intra_op_num_threads"):
            raise InputError(
                f"sess_options must be SessionOptions, not {sess_options!r}. "
                "Give providers as providers="
            )
        fixed = getattr(self._options, "_fixed_dims", {})
        proto = ModelFile(path_or_bytes).proto
        inputs = {port.name: _node_arg(port, fixed) for port in proto.graph.input}
        shapes = {
            port.name: inputs[port.name].shape
            for port in proto.graph.input
            if any(dim.dim_param in fixed for dim in port.type.tensor_type.shape.dim)
        }
        threads = self._options.intra_op_num_threads or None
        self._model = compile(path_or_bytes, shapes=shapes or None, threads=threads)
        self._inputs = [inputs[port.name] for port in self._model.inputs]
        self._outputs = [_node_arg(port, fixed) for port in proto.graph.output]
        outline = type(proto)()  # which holds no weights
        outline.graph.output.extend(proto.graph.output)
        self._nest = partial(nest_outputs, outline)
        self._metadata = ModelMetadata(
            proto.producer_name,
            proto.graph.name,
            proto.graph.doc_string,
            proto.domain,
            proto.doc_string,
            proto.model_version,
            {entry.key: entry.value for entry in proto.metadata_props},
        )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named outputs, or all of them, in a list."""
        names = [output.name for output in self._outputs]
        if isinstance(output_names, str | Mapping):
            raise InputError(f"output_names must be None or a list of names among {names}")
        wanted = [] if output_names is None else list(output_names)
        if unknown := [name for name in wanted if name not in names]:
            raise InputError(f"the model has no output {unknown[0]!r}; it has {names}")
        results = self._model.run(input_feed)
        if not all(name in results for name in names):
            results = dict(zip(names, self._nest(results), strict=True))
        return [results[name] for name in wanted or names]

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(
        self, providers: Sequence[str | tuple[str, Any]] | None = None, provider_options: Any = None
    ) -> None:
        _check_providers(providers)


def replace_onnxruntime() -> None:
    """From now on `import onnxruntime` gives tenfuse's sessions. It need not be installed."""
    if present := sys.modules.get("onnxruntime"):
        if getattr(present, "InferenceSession", None) is InferenceSession:
            return
        raise InputError(
            "onnxruntime is already imported, and whatever imported it would go on using it. "
            "Call tenfuse.replace_onnxruntime() before importing such a library"
        )
    module = module_from_spec(ModuleSpec("onnxruntime", None, is_package=True))
    types = (InferenceSession, SessionOptions, RunOptions, NodeArg, ModelMetadata)
    vars(module).update(
        {kind.__name__: kind for kind in (*types, GraphOptimizationLevel, ExecutionMode)},
        __version__=_INTERFACE_VERSION,
        get_available_providers=lambda: [_PROVIDER],
        get_all_providers=lambda: [_PROVIDER],
        get_device=lambda: "CPU",
        # tenfuse has no such log, and reports to nobody.
        set_default_logger_severity=lambda severity: None,
        disable_telemetry_events=lambda: None,
    )
    sys.modules["onnxruntime"] = module


def _check_providers(providers: Sequence[str | tuple[str, Any]] | None) -> None:
    """As onnxruntime does, this warns of a provider that is missing and goes on without it."""
    for provider in [providers] if isinstance(providers, str) else providers or ():
        if (name := provider if isinstance(provider, str) else provider[0]) != _PROVIDER:
            warnings.warn(f"{name} is not available, so the CPU is used", stacklevel=3)


def _node_arg(port: Any, fixed: Mapping[str, int]) -> NodeArg:
    shape: list[int | str | None] = [
        fixed.get(dim.dim_param, dim.dim_param)
        or (dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None)
        for dim in port.type.tensor_type.shape.dim
    ]
    return NodeArg(port.name, _type_name(port.type), shape)


def _type_name(kind: Any) -> str:
    import onnx

    if kind.HasField("sequence_type"):
        return f"seq({_type_name(kind.sequence_type.elem_type)})"
    return f"tensor({onnx.TensorProto.DataType.Name(kind.tensor_type.elem_type).lower()})"
