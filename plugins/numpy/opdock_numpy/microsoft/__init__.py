"""Kernels for the few of onnxruntime's own operators that have no body, or a slow or inexact one."""

DOMAIN = "com.microsoft"
