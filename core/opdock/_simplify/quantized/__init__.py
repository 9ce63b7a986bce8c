"""Rewrites of QDQ graphs. Each node is put in the form that its provider's `quantization` asks for."""
