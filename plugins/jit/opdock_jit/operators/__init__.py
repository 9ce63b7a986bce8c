"""ONNX's operators, each said in views and routines."""
