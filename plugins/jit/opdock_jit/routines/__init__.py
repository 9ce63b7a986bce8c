"""Native kernels. Each file has a routine, and the function that splits its work and records its launch."""
