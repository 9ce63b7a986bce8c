"""Quantised tensors, and exact products of them."""
