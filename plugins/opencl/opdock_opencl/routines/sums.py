"""Keeping long sums accurate. Added one by one, their error grows with the count of terms."""

import math

from opdock_opencl.routines.guards import size_class

_LONGEST_PLAIN = 256


def block_length(terms: int, shortest: int) -> int:
    """For a sum in blocks. The error is least when the blocks are as many as their terms."""
    return math.isqrt(size_class(terms, shortest**2))


def compensating(terms: int) -> dict[str, int]:
    """The macro that makes ACCUMULATE carry its rounding errors along, if there are enough terms to repay that."""
    return {"COMPENSATES": 1} if terms > _LONGEST_PLAIN else {}
