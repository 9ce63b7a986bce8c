"""Cutting strings into tokens, as skl2onnx's text vectorisers do."""

from collections.abc import Sequence

from opdock.plugin import Array
from opdock_numpy.microsoft import DOMAIN
from opdock_numpy.registry import kernel
from opdock_numpy.text.regex import Regex
from opdock_numpy.text.strings import padded_tokens


@kernel("Tokenizer", domain=DOMAIN)
class Tokenizer:
    def __init__(
        self, *, mark: int, mincharnum: int, pad_value: str, separators: Sequence[str] = (), tokenexp: str = ""
    ) -> None:
        texts = [pad_value, tokenexp, *separators] if isinstance(separators, tuple) else [None]
        if not (isinstance(mincharnum, int) and all(isinstance(text, str) for text in texts)):
            raise ValueError("one of its attributes has the wrong type")
        if bool(separators) == bool(tokenexp) or mincharnum < 1:
            raise ValueError("it needs either separators or tokenexp, and a mincharnum of at least 1")
        self._marks, self._shortest, self._padding = mark, mincharnum, pad_value
        self._by_character = tuple(separators) == ("",) or tokenexp == "."
        self._token = Regex(tokenexp) if tokenexp else None
        self._separators = list(map(Regex, separators))

    def __call__(self, x: Array) -> Array:
        tokens = list(map(self._tokens, x.flat))
        if self._marks and any(tokens):
            tokens = [["\x02", *row, "\x03"] for row in tokens]
        return padded_tokens(tokens, x.shape, self._padding)

    def _tokens(self, text: str) -> list[str]:
        if self._by_character:
            return list(text)
        if self._token:
            return self._token.find_all(text, self._shortest)
        pieces = [text]
        for separator in self._separators:
            pieces = [part for piece in pieces for part in separator.split(piece) if len(part) >= self._shortest]
        return pieces
