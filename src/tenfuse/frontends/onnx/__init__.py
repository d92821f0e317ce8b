"""Reads an ONNX model into a graph."""
