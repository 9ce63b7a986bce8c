"""Exact products of 8-bit tensors, and quantising at run time."""
