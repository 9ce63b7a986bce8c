"""Recording a run from its shapes alone, for providers that fuse kernels and replay launches."""
