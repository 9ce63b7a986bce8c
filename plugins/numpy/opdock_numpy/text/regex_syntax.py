"""RE2's regular expression syntax, parsed into a small tree."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

CharacterTest: TypeAlias = Callable[[str], bool]


@dataclass(frozen=True)
class Character:
    accepts: CharacterTest


@dataclass(frozen=True)
class Assertion:
    holds: Callable[[str, str], bool]
    """Takes the characters before and after the position. Beyond the text, that is ""."""


@dataclass(frozen=True)
class Repeat:
    item: Expression
    least: int
    most: int | None


@dataclass(frozen=True)
class Choice:
    options: list[list[Expression]]
    """Each option is a sequence."""


Expression: TypeAlias = Character | Assertion | Repeat | Choice

_ASCII_CLASSES = {
    name: re.compile(f"[{members}]").fullmatch
    for name, members in {
        "alnum": "0-9A-Za-z",
        "alpha": "A-Za-z",
        "ascii": "\0-\x7f",
        "blank": "\t ",
        "cntrl": "\0-\x1f\x7f",
        "digit": "0-9",
        "graph": "!-~",
        "lower": "a-z",
        "print": " -~",
        "punct": r"!-/:-@\[-`{-~",
        "space": "\t-\r ",
        "upper": "A-Z",
        "word": "0-9A-Za-z_",
        "xdigit": "0-9A-Fa-f",
        r"\d": "0-9",
        r"\s": "\t\n\f\r ",
        r"\w": "0-9A-Za-z_",
    }.items()
}
_CATEGORY = re.compile("C[cfos]?|L[lmotu]?|M[cen]?|N[dlo]?|P[cdefios]?|S[ckmo]?|Z[lps]?")
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v"))
_REPEAT = r"(?:([*+?])|\{(\d+)(,(\d*))?\})\??"  # laziness changes neither a full match nor the longest one
_MAX_COUNT, _MAX_DEPTH = 1000, 100


def is_word(character: str) -> bool:
    return bool(_ASCII_CLASSES["word"](character))


_ASSERTIONS: dict[str, Callable[[str, str], bool]] = {
    r"\A": lambda before, after: not before,
    r"\z": lambda before, after: not after,
    "^": lambda before, after: before in "\n",
    "$": lambda before, after: after in "\n",
    r"\b": lambda before, after: is_word(before) != is_word(after),
    r"\B": lambda before, after: is_word(before) == is_word(after),
}


def parse(pattern: str) -> Expression:
    return _Parser(pattern).whole()


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._pattern, self._position = pattern, 0
        self._flags: set[str] = set()

    def whole(self) -> Expression:
        expression = self._choice(0)
        if self._take(r"\)"):
            raise self._error("an unmatched )")
        return expression

    def _take(self, syntax: str) -> re.Match[str] | None:
        found = re.compile(syntax, re.DOTALL | re.ASCII).match(self._pattern, self._position)
        self._position = found.end() if found else self._position
        return found

    def _error(self, what: str) -> ValueError:
        return ValueError(f"the RE2 pattern {self._pattern!r} has {what} near position {self._position}")

    def _choice(self, depth: int) -> Expression:
        options: list[list[Expression]] = [[]]
        while not self._take(r"(?=\)|\Z)"):
            sequence = options[-1]
            if self._take(r"\|"):
                options.append([])
            elif found := self._take(_REPEAT):
                if not sequence or isinstance(sequence[-1], Repeat):
                    raise self._error("nothing to repeat")
                sequence[-1] = self._repeat(sequence[-1], found)
            elif found := self._take(r"\(\?([imsU]*)(?:-([imsU]+))?\)"):
                self._set_flags(found)
            elif found := self._take(r"\\Q(.*?)(?:\\E|\Z)"):
                sequence += [Character(self._any_case(character.__eq__)) for character in found[1]]
            else:
                sequence.append(self._group(depth) or self._atom())
        return Choice(options)

    def _set_flags(self, found: re.Match[str]) -> None:
        self._flags = self._flags.union(found[1] or "").difference(found[2] or "")

    def _repeat(self, item: Expression, found: re.Match[str]) -> Expression:
        sign, least, comma, most = found.groups()
        if sign:
            return Repeat(item, int(sign == "+"), 1 if sign == "?" else None)
        if not int(least) <= int(most or least) <= _MAX_COUNT:
            raise self._error(f"a count that is backwards or over {_MAX_COUNT}")
        return Repeat(item, int(least), None if comma == "," else int(most or least))

    def _group(self, depth: int) -> Expression | None:
        found = self._take(r"\((?:\?([imsU]*)(?:-([imsU]+))?:|\?P?<\w+>|(?!\?))")
        if not found:
            return None
        if depth == _MAX_DEPTH:
            raise self._error(f"more than {_MAX_DEPTH} nested groups")
        outer = self._flags
        self._set_flags(found)
        inner = self._choice(depth + 1)
        self._flags = outer
        if not self._take(r"\)"):
            raise self._error("an unclosed (")
        return inner

    def _atom(self) -> Expression:
        if self._take(r"\("):
            raise self._error("a kind of group that RE2 lacks")
        if found := self._take(r"[$^]|\\[AzbB]"):
            anchors = {} if "m" in self._flags else {"^": r"\A", "$": r"\z"}
            return Assertion(_ASSERTIONS[anchors.get(found[0], found[0])])
        if self._take(r"\."):
            return Character(bool if "s" in self._flags else "\n".__ne__)
        if found := self._take(r"\[(\^?)"):
            return Character(self._bracket(negated=bool(found[1])))
        return Character(self._named_class() or self._any_case(self._literal().__eq__))

    def _bracket(self, negated: bool) -> CharacterTest:
        tests: list[CharacterTest] = []
        while not (tests and self._take(r"\]")):
            if found := self._take(r"\[:(\^?)([a-z]+):\]"):
                tests.append(self._ascii_class(found[2], negated=bool(found[1])))
            else:
                tests.append(self._named_class() or self._range())
        return lambda character: any(test(character) for test in tests) != negated

    def _range(self) -> CharacterTest:
        low = self._literal()
        high = self._literal() if self._take(r"-(?!\])") else low
        if low > high:
            raise self._error("a backwards range")
        return self._any_case(lambda character: low <= character <= high)

    def _named_class(self) -> CharacterTest | None:
        if found := self._take(r"\\[dswDSW]"):
            return self._ascii_class(found[0].lower(), negated=found[0].isupper())
        if found := self._take(r"\\([pP])(?:\{(\^?)(\w+)\}|(\w))"):
            name, negated = found[3] or found[4], (found[1] == "P") != bool(found[2])
            if name != "Any" and not _CATEGORY.fullmatch(name):
                raise self._error(f"the class {name!r}, which is no general category (scripts are not supported)")
            return self._any_case(lambda c: name == "Any" or unicodedata.category(c).startswith(name), negated)
        return None

    def _ascii_class(self, name: str, negated: bool) -> CharacterTest:
        if name not in _ASCII_CLASSES:
            raise self._error(f"the unknown class {name!r}")
        return self._any_case(lambda character: bool(_ASCII_CLASSES[name](character)), negated)

    def _literal(self) -> str:
        if found := self._take(r"\\x(?:\{0*((?:10|[\da-fA-F])?[\da-fA-F]{1,4})\}|([\da-fA-F]{2}))"):
            return chr(int(found[1] or found[2], 16))
        if found := self._take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return chr(int(found[1], 8))
        if found := self._take(r"\\([afnrtv])"):
            return _CONTROLS[found[1]]
        if found := self._take(r"\\([^0-9A-Za-z])|([^\\])"):
            return found[1] or found[2]
        raise self._error("an unknown escape" if self._take(r"\\") else "an unclosed [")

    def _any_case(self, test: CharacterTest, negated: bool = False) -> CharacterTest:
        if "i" not in self._flags:
            return lambda character: test(character) != negated
        return lambda c: (
            any(test(case) for case in (c, c.lower(), c.upper(), c.casefold()) if len(case) == 1) != negated
        )
