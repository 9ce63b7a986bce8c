"""Reading the attributes of ai.onnx.ml's operators, for every provider."""
