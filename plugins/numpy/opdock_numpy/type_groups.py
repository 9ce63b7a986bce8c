"""Groups of type names, for the declarations of kernels that take only some of an operator's types."""

from opdock.toolkit import recording

FLOATS = ("bfloat16", *recording.FLOATS)
INTEGERS = recording.INTEGERS
