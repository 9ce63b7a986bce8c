"""What tox runs on each Python and on the oldest dependencies: every operator once, on the CPU providers."""

from opdock.testing import sweep

TestCpuNumpy = sweep("cpu-numpy", sample=250, at_least=180)
TestCpuJit = sweep("cpu-jit", sample=40, at_least=35, forms=["ragged"])
