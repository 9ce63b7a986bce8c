"""The builder that replaces calls as the kernels make them."""

from collections.abc import Callable
from typing import Any, TypeVar

from opdock_webnn import MLContext, MLOperand
from opdock_webnn.provider.translator import Translator

_Rewrite = TypeVar("_Rewrite", bound=Callable[..., MLOperand | None])

_REWRITES: dict[str, Callable[..., MLOperand | None]] = {}


def rewrites(*methods: str) -> Callable[[_Rewrite], _Rewrite]:
    """Declare the rewrite for methods of the builder, in the forms that the kernels use.

    It takes the builder, the method's name and then its checked arguments by name, and returns the result, or None to
    leave the call alone. The result is then cast and reshaped to what the method would give. When it calls
    that method itself, it gets the standard's.
    """

    def declare(rewrite: _Rewrite) -> _Rewrite:
        _REWRITES.update(dict.fromkeys(methods, rewrite))
        return rewrite

    return declare


class ChromiumTranslator(Translator):
    def __init__(self, context: MLContext) -> None:
        super().__init__(context)
        self._rewriting: set[str] = set()

    def _record(self, name: str, method: Callable[..., Any], arguments: dict[str, Any], label: str) -> Any:
        result = None
        if name in _REWRITES and name not in self._rewriting:
            described = method(self, **arguments)
            self._rewriting.add(name)
            try:
                result = _REWRITES[name](self, name, **arguments)
            finally:
                self._rewriting.remove(name)
            result = result and self.shaped(self.typed(result, described.data_type), described.shape)
        return result or super()._record(name, method, arguments, label)
