"""The provider "webnn": ONNX partitions as calls of the WebNN API."""
