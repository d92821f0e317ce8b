"""A tensor compiler: a few fused kernels in one workspace of known size."""

from tenfuse.errors import Error, InputError, ModelError, ResourceError, UnsupportedError
from tenfuse.model import Model, compile
from tenfuse.options import Dim

__all__ = [
    "Dim",
    "Error",
    "InputError",
    "Model",
    "ModelError",
    "ResourceError",
    "UnsupportedError",
    "compile",
]
