"""ONNX operators, as calls of the routines."""
