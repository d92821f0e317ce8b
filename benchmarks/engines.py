"""Each engine at its best, behind one interface: NumPy arrays in, NumPy arrays out.

`prepare` runs in the engine's own process, and imports only that engine.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import frontends
from benchmarks.files import onnx_path
from benchmarks.workloads import Feeds, Network, Published, Workload

THREADS = 2
PEERS = ("onnxruntime", "openvino", "inductor")
PACKAGES = {
    "tenfuse": "tenfuse",
    "onnxruntime": "onnxruntime",
    "openvino": "openvino",
    "inductor": "torch",
    "eager": "torch",
    "tenfuse-torch": "tenfuse",
    "numpy": "numpy",
    "jax": "jax",
    "tenfuse-jit": "tenfuse",
}
_TAKE_TORCH = ("inductor", "eager", "tenfuse-torch")
_TAKE_NUMPY = ("numpy", "jax", "tenfuse-jit")


@dataclass(frozen=True)
class Engine:
    """An engine with its settings, written `openvino` or `tenfuse:fusion=greedy:max_ops=4`."""

    label: str
    kind: str
    options: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def parse(label: str) -> Engine:
        kind, *settings = label.split(":")
        if kind not in PACKAGES or (settings and PACKAGES[kind] not in ("tenfuse", "openvino")):
            raise ValueError(label)
        pairs = (setting.split("=") for setting in settings)
        return Engine(label, kind, {key: _option(text) for key, text in pairs})

    @property
    def rounds(self) -> bool:
        """Whether it may multiply in bfloat16."""
        return self.options.get("precision") in ("bfloat16", "bf16", "default")

    def can_run(self, workload: Workload) -> bool:
        quantized = isinstance(workload.source, Network) and workload.source.quantized
        onnx_only = quantized or isinstance(workload.source, Published)
        if self.kind in _TAKE_NUMPY:
            return frontends.has_numpy_version(workload)
        return not (onnx_only and self.kind in _TAKE_TORCH)


def _option(text: str) -> Any:
    return int(text) if text.isdigit() else {"True": True, "False": False}.get(text, text)


@dataclass(frozen=True)
class Loaded:
    run: Callable[[Feeds], Sequence[np.ndarray]]
    explain: Callable[[Mapping[str, tuple[int, ...]]], dict[str, Any]] | None = None


Compile = Callable[[], Loaded]


def prepare(engine: Engine, workload: Workload, fixed_shapes: bool) -> Compile:
    """Do the imports and read the torch module now, so that what is returned only compiles."""
    match engine.kind:
        case "tenfuse":
            return _tenfuse(workload, engine.options)
        case "onnxruntime":
            return _onnxruntime(workload)
        case "openvino":
            return _openvino(workload, fixed_shapes, engine.options.get("precision", "f32"))
        case _:
            return _frontend(engine, workload, fixed_shapes)


def _tenfuse(workload: Workload, options: Mapping[str, Any]) -> Compile:
    import tenfuse

    def build() -> Loaded:
        model = tenfuse.compile(onnx_path(workload.source.name), **{"threads": THREADS, **options})
        return Loaded(
            lambda feeds: list(model.run(feeds).values()),
            lambda shapes: model.explain(shapes).to_dict(),
        )

    return build


def onnxruntime_session(model: Path | bytes) -> Any:
    onnxruntime = _import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def _onnxruntime(workload: Workload) -> Compile:
    _import_onnxruntime()

    def build() -> Loaded:
        session = onnxruntime_session(onnx_path(workload.source.name))
        return Loaded(lambda feeds: session.run(None, feeds))

    return build


def _openvino(workload: Workload, fixed_shapes: bool, precision: str) -> Compile:
    """By default it picks bfloat16 on some processors."""
    import openvino

    shapes = {name: list(shape) for name, shape in workload.shapes().items()}
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": THREADS}
    settings |= {} if precision == "default" else {"INFERENCE_PRECISION_HINT": precision}

    def build() -> Loaded:
        core = openvino.Core()
        model = core.read_model(onnx_path(workload.source.name))
        if fixed_shapes:
            model.reshape(shapes)
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        # Sharing spares it both copies, though the next call then overwrites the results.
        return Loaded(
            lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()
        )

    return build


def _frontend(engine: Engine, workload: Workload, fixed_shapes: bool) -> Compile:
    options = {"threads": THREADS, **engine.options}
    if engine.kind in _TAKE_NUMPY:
        build = frontends.numpy_engine(engine.kind, workload, options)
    else:
        settings = {
            "inductor": {"dynamic": not fixed_shapes, "options": {"freezing": True}},
            "tenfuse-torch": {"backend": "tenfuse", "options": options},
        }
        build = frontends.torch_engine(workload, THREADS, **settings.get(engine.kind, {}))
    return lambda: Loaded(build())
