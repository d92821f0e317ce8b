"""A tensor compiler: a few fused kernels in one workspace of known size."""

from tenfuse.errors import Error, InputError, ModelError, ResourceError, UnsupportedError

__all__ = ["Error", "InputError", "ModelError", "ResourceError", "UnsupportedError"]
