"""The API that users call: onnxruntime's, with additions."""
