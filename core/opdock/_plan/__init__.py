"""Stages 5 and 6: compiling partitions, and what the core itself runs between them."""
