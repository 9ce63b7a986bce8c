"""Seeing inside a model: what `opdock.diagnostics` and its commands do."""
