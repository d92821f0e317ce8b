"""The interface of onnxruntime, for code that was written against it.

    outputs = tenfuse.InferenceSession("model.onnx").run(None, {"x": x})

`replace_onnxruntime` makes `import onnxruntime` give this interface, for code that cannot change.
Released pickles look for each of these names here.
"""

from tenfuse.api.session.inference import InferenceSession
from tenfuse.api.session.metadata import ModelMetadata, NodeArg
from tenfuse.api.session.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from tenfuse.api.session.replacement import replace_onnxruntime

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "replace_onnxruntime",
]
