"""Writing OpenCL C: the frame of a kernel, and the formulas of its epilogue."""
