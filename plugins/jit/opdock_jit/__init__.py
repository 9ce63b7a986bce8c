"""cpu-jit."""

OPDOCK_API = 1
