"""Stage 1: from a file to a graph, and back."""
