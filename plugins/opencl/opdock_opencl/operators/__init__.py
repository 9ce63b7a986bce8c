"""The operators that opencl-gpu has beyond the toolkit's."""
