"""The public name of `api.onnx_backend`, which is imported only on demand since ONNX is slow to."""

import sys

from tenfuse.api import onnx_backend

sys.modules[__name__] = onnx_backend
