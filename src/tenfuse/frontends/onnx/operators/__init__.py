"""The meaning of each ONNX operator. The registry loads every module here."""
