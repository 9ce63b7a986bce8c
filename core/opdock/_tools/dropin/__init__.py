"""Standing in for onnxruntime, in one process or in a whole tree of them."""
