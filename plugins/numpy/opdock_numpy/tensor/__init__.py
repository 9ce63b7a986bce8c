"""Operators that make tensors, or move their elements. A result may be a view of an input."""
