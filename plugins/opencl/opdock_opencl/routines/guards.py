"""Questions about sizes whose answers hold for many runs, so that they cause few recordings."""

from collections.abc import Iterable

from opdock.toolkit.recording import sample

_CLASS_RATIO = 4


def size_class(size: int, first: int) -> int:
    """The least of `first`, four times that, and so on, that is at least `size`. A recording serves that class."""
    top = first
    while top < sample(size):
        top *= _CLASS_RATIO
    _ = size <= top and (top == first or size > top // _CLASS_RATIO)  # comparing is what records the guards
    return top


def none_positive(sizes: Iterable[int]) -> bool:
    """For choosing a short cut. False has no guard, so the long way must be right for all sizes."""
    sizes = list(sizes)
    return all(sample(size) <= 0 for size in sizes) and all(size <= 0 for size in sizes)
