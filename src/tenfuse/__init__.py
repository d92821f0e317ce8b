"""A tensor compiler: a few fused kernels in one workspace of known size."""

from tenfuse.api import former_names as _former_names  # noqa: F401
from tenfuse.api.compiling import compile
from tenfuse.api.jit import jit
from tenfuse.api.loops import fori_loop, scan, while_loop
from tenfuse.api.model import Model, load
from tenfuse.api.model import _unpickle as _unpickle
from tenfuse.api.session import InferenceSession, SessionOptions, replace_onnxruntime
from tenfuse.base.errors import Error, InputError, ModelError, ResourceError, UnsupportedError
from tenfuse.base.options import Dim

__all__ = [
    "Dim",
    "Error",
    "InferenceSession",
    "InputError",
    "Model",
    "ModelError",
    "ResourceError",
    "SessionOptions",
    "UnsupportedError",
    "compile",
    "fori_loop",
    "jit",
    "load",
    "replace_onnxruntime",
    "scan",
    "while_loop",
]


def __getattr__(name: str) -> object:
    """`onnx_backend` imports ONNX, which takes longer than loading a saved model."""
    if name != "onnx_backend":
        raise AttributeError(f"module 'tenfuse' has no attribute {name!r}")
    import tenfuse.onnx_backend as backend

    return backend
