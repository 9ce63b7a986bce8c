"""The kernels of the provider `example`. Every module in this folder is found, so a new one needs no other change."""

from opdock.plugin import KernelSet

KERNELS = KernelSet({"": 23})  # the newest opset whose definitions these kernels were checked against
