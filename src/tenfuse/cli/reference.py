"""Another implementation of ONNX to compare with: ONNX Runtime, or the onnx package's evaluator."""

from __future__ import annotations

import importlib
import importlib.util
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenfuse.api.interface import Interface
from tenfuse.base.dtypes import Array
from tenfuse.base.errors import ResourceError, UnsupportedError

REFERENCES = ("onnxruntime", "onnx")


def default_reference() -> str:
    return "onnxruntime" if importlib.util.find_spec("onnxruntime") else "onnx"


def run_reference(
    reference: str,
    path: str,
    interface: Interface,
    feeds: Mapping[str, Array],
    names: Sequence[str],
) -> dict[str, Array]:
    """The values of `names`, inner ones too, as the tensors that a compiled model gives."""
    if not importlib.util.find_spec(reference):
        raise ResourceError(f"{reference} is not installed. Run `pip install {reference}`.")
    try:
        with warnings.catch_warnings(action="ignore"):
            run = _onnxruntime if reference == "onnxruntime" else _onnx
            values = run(path, dict(feeds), list(names))
    except Exception as error:  # Neither library has a base class for its errors.
        other = next(name for name in REFERENCES if name != reference)
        raise UnsupportedError(
            f"{reference} cannot run the model ({error}). Try --reference {other}."
        ) from error
    results: dict[str, Array] = {}
    for name, value in zip(names, values, strict=True):
        if isinstance(value, list) and (name in interface.maps or dict in map(type, value)):
            keys = interface.maps.get(name) or next(iter(interface.maps.values()))
            rows = [[row[key] for key in keys] for row in value]
            results[name] = np.array(rows, np.float32).reshape(-1, len(keys))
        elif isinstance(value, np.ndarray) and value.dtype.kind in "OU":
            results[name] = np.vectorize(interface.labels.index, [np.int64])(value)
        elif isinstance(value, list):
            results |= {f"{name}[{n}]": np.asarray(item) for n, item in enumerate(value)}
        elif value is not None:
            results[name] = np.asarray(value)
    return results


def _onnxruntime(path: str, feeds: dict[str, Array], names: list[str]) -> Any:
    import onnx

    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    folder = os.path.dirname(os.path.abspath(path))
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    model = onnx.load(path, format="protobuf", load_external_data=False)
    del model.graph.output[:], model.graph.value_info[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(names, feeds)


def _onnx(path: str, feeds: dict[str, Array], names: list[str]) -> Any:
    import onnx.reference

    return onnx.reference.ReferenceEvaluator(onnx.load(path, format="protobuf")).run(names, feeds)
