"""RE2's patterns, which ONNX prescribes.

Python's `re` reads another syntax, prefers the first alternative to the longest, and can backtrack for hours.
"""

from collections.abc import Iterator

from opdock.errors import NotImplemented


class Regex:
    """It searches UTF-8 bytes, since re2 would encode a whole `str` again for each search."""

    def __init__(self, pattern: str) -> None:
        try:
            import re2
        except ImportError as error:
            raise NotImplemented(
                f"The model has a regular expression, and RE2 cannot be imported ({error}). Install google-re2."
            ) from error
        options = re2.Options()
        options.longest_match, options.never_capture, options.log_errors = True, True, False
        try:
            self._compiled = re2.compile(pattern.encode(errors="surrogateescape"), options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace")
            raise ValueError(f"RE2 refuses the pattern {pattern!r}: {reason}") from None

    def matches(self, text: str) -> bool:
        """Whether the whole text matches."""
        return self._compiled.fullmatch(_encoded(text)) is not None

    def find_all(self, text: str, shortest: int) -> list[str]:
        """Each leftmost longest match of at least that many characters, without overlaps."""
        return [match for _, _, match in self._search(_encoded(text), shortest)]

    def split(self, text: str) -> list[str]:
        """What lies between the matches that are not empty."""
        data = _encoded(text)
        edges = [0, *(edge for start, end, _ in self._search(data, 1) for edge in (start, end)), len(data)]
        return [_decoded(data[start:end]) for start, end in zip(edges[::2], edges[1::2])]

    def _search(self, data: bytes, shortest: int) -> Iterator[tuple[int, int, str]]:
        matches = self._compiled.finditer(data)
        while found := next(matches, None):
            start, end = found.span()
            match = _decoded(data[start:end])
            if len(match) >= shortest:
                yield start, end, match
            elif len(match) > 1:
                matches = self._compiled.finditer(data, start + 1)  # a longer match may start inside it


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _decoded(data: bytes) -> str:
    return data.decode(errors="surrogatepass")
