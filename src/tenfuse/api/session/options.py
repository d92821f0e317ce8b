"""The options of a session and of a call. Any attribute may be set, and most have no effect."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from enum import IntEnum
from types import MappingProxyType
from typing import Any

import numpy as np

from tenfuse.api.interface import Dims, Interface
from tenfuse.api.session.exceptions import refusal
from tenfuse.base.dtypes import Array


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


# Tables are replaced, never changed, so that an object from an old pickle can do without them.
_EMPTY: Mapping[str, Any] = MappingProxyType({})


class _Options:
    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""
    _entries: Mapping[str, str] = _EMPTY

    def _add_entry(self, key: str, value: str) -> None:
        self._entries = {**self._entries, key: value}

    def _get_entry(self, key: str) -> str:
        if key not in self._entries:
            raise refusal(f"the options have no entry {key!r}", "RuntimeError")
        return self._entries[key]


class RunOptions(_Options):
    terminate = False
    only_execute_path_to_fetches = False

    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._get_entry


class SessionOptions(_Options):
    intra_op_num_threads = 0
    inter_op_num_threads = 0
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    execution_order = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena = True
    enable_mem_pattern = True
    enable_mem_reuse = True
    enable_profiling = False
    profile_file_prefix = "onnxruntime_profile_"
    optimized_model_filepath = ""
    use_deterministic_compute = False
    use_per_session_threads = True
    _fixed_dims: Mapping[str, int] = _EMPTY
    _denoted_dims: Mapping[str, int] = _EMPTY
    _initializers: Mapping[str, Array] = _EMPTY

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._get_entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._fixed_dims = {**self._fixed_dims, name: size}

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denoted_dims = {**self._denoted_dims, denotation.lower(): size}

    def add_initializer(self, name: str, value: Any) -> None:
        self._initializers = {**self._initializers, name: np.asarray(value)}

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def register_custom_ops_library(self, path: str) -> None:
        """A model that uses one of the library's operators is refused, with that one's name."""

    def has_providers(self) -> bool:
        return False


def entry(options: Any, kind: str, key: str) -> str:
    """Of the "session" or the "run" options, be they onnxruntime's own. "" if it is not set."""
    try:
        return str(getattr(options, f"get_{kind}_config_entry")(key))
    except (RuntimeError, AttributeError):
        return ""


def overrides(
    options: Any, interface: Interface, graph: Any
) -> tuple[dict[str, Dims], dict[str, Array]]:
    """The shapes of the inputs in which they fix a dim, and the initializers that they replace."""
    stored = graph.initializer if graph else []
    if type(options).__module__.startswith("onnxruntime.") and not hasattr(options, "_fixed_dims"):
        return _probe(options, interface, stored)
    named, denoted, given = (
        getattr(options, table, {}) for table in ("_fixed_dims", "_denoted_dims", "_initializers")
    )
    shapes = {}
    for port in interface.inputs:
        shape = [
            dim if isinstance(dim, int) else denoted.get(denotation.lower(), named.get(dim, dim))
            for dim, denotation in zip(port.shape or (), port.denotations, strict=False)
        ]
        if shape and shape != port.shape:
            shapes[port.name] = shape
    return shapes, {x.name: given[x.name] for x in stored if x.name in given}


def _probe(
    options: Any, interface: Interface, stored: Sequence[Any]
) -> tuple[dict[str, Dims], dict[str, Array]]:
    """onnxruntime's own options tell neither, but show in a model that only passes values on.

    It has the inputs, and an empty stand-in for each initializer.
    """
    from onnx import TensorProto, helper

    theirs = sys.modules["onnxruntime"]
    inputs = [
        helper.make_tensor_value_info(x.name, TensorProto.FLOAT, x.shape, "", x.denotations or None)
        for x in interface.inputs
        if x.shape and any(not isinstance(dim, int) for dim in x.shape)
    ]
    empty = [helper.make_tensor(x.name, x.data_type, [0], []) for x in stored]
    outputs = [*(helper.make_empty_tensor_value_info(x.name) for x in empty), *inputs]
    if not outputs:
        return {}, {}
    graph = helper.make_graph([], "probe", inputs, outputs, empty)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    quiet = {"optimized_model_filepath": "", "enable_profiling": False, "log_severity_level": 4}
    before = {name: getattr(options, name) for name in quiet}
    try:
        for name, value in quiet.items():
            setattr(options, name, value)
        session = theirs.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
    except Exception as error:  # It has no base class for its errors.
        message = f"these options cannot be read ({error}). Use tenfuse.SessionOptions"
        raise refusal(message, "InvalidArgument") from error
    finally:
        for name, value in before.items():
            setattr(options, name, value)
    found = {port.name: port.shape for port in session.get_inputs()}
    shapes = {
        x.name: found[x.name] for x in interface.inputs if found.get(x.name, x.shape) != x.shape
    }
    sizes = {name: [x if isinstance(x, int) else 0 for x in dims] for name, dims in found.items()}
    make = theirs.OrtValue.ortvalue_from_shape_and_type
    feeds = {name: make(shape, np.float32) for name, shape in sizes.items()}
    values = zip(empty, session.run_with_ort_values(None, feeds), strict=False)
    return shapes, {x.name: value.numpy() for x, value in values if value.shape() != [0]}
