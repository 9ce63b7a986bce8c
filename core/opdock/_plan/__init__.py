"""Stages 5 and 6: compiling partitions, and the steps that the core itself runs between them."""
