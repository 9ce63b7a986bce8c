"""Giving a family's kernel the routines of one provider."""

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any


def using(routines: object, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """A function gets them as its first argument, and a class as its attribute `routines`."""
    if inspect.isclass(kernel):
        return type(kernel.__name__, (kernel,), {"routines": routines, "__module__": kernel.__module__})
    return update_wrapper(partial(kernel, routines), kernel)
