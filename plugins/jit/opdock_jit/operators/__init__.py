"""The operators that cpu-jit has beyond the toolkit's."""
