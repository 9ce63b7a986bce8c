"""The standard's DOMExceptions, by their names. Its TypeError is Python's."""

from opdock.errors import OpdockError


class InvalidStateError(OpdockError):
    """The builder has built, the graph is destroyed, or the context is lost."""


class NotSupportedError(OpdockError):
    """The request is valid, but this context cannot serve it."""


class OperationError(OpdockError):
    """The back end could not compile or run a graph."""


class UnknownError(OpdockError):
    """A tensor could not be allocated or read."""


class LimitError(TypeError):
    """The TypeError for an operand whose type, rank or size is beyond `op_support_limits()`."""
