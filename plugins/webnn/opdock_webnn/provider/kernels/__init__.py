"""ONNX operators as builder calls.

A kernel takes a `Translator`, then the node's inputs: shape arguments as arrays, and the others as operands.
What it returns is one of those operands, or an operator's result, and never a new constant. It may be
float32 where the node's output is float16.
"""
