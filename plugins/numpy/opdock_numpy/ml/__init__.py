"""The operators of ai.onnx.ml: classical models and their feature preparation."""
