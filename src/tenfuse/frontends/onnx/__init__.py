"""Reads an ONNX model into a graph.

    graph = import_onnx("model.onnx", shapes={"x": ("batch", 8)})

Only the inputs' declared shapes are read. Every other shape is worked out, so a stale annotation
does no harm.
"""

from tenfuse.frontends.onnx.importer import import_onnx, list_problems

__all__ = ["import_onnx", "list_problems"]
