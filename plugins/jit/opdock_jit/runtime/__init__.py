"""Recording a partition's launches for one set of shapes, and replaying them in native code."""
