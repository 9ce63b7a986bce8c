"""Matching RE2 patterns with an automaton.

Python's `re` reads another syntax, prefers the first alternative to the longest, and can backtrack for
hours on a pattern that RE2 runs in linear time.
"""

from __future__ import annotations

from collections.abc import Iterator

from opdock_numpy.text.regex_syntax import Assertion, Character, Choice, Expression, Repeat, is_word, parse

_ACCEPT = 0
_MAX_STEPS, _MAX_CACHED = 100_000, 10_000
_CHECKPOINT = 16


class _State:
    """The steps that a match may be at, and the kind of character that came last."""

    __slots__ = ("before", "moves", "steps")

    def __init__(self, steps: frozenset[int], before: str) -> None:
        self.steps, self.before = steps, before
        self.moves: dict[str, tuple[bool, _State | None]] = {}
        """For each next character: whether a match ends before it, and the state after it."""


class Regex:
    """A Thompson automaton, made deterministic as far as the texts need."""

    def __init__(self, pattern: str) -> None:
        self._steps: list[tuple[Character | Assertion | None, list[int]]] = [(None, [])]
        self._entry = frozenset({self._compile(parse(pattern), _ACCEPT)})
        self._states: dict[tuple[frozenset[int], str], _State] = {}

    def matches(self, text: str) -> bool:
        """Whether the whole text matches."""
        return self._longest(text, 0, set()) == len(text)

    def spans(self, text: str, shortest: int = 1) -> Iterator[tuple[int, int]]:
        """The start and end of each leftmost longest match of at least that length, without overlaps."""
        start, dead_ends = 0, set[tuple[_State, int]]()
        while start < len(text):
            end = self._longest(text, start, dead_ends)
            if end - start >= shortest:
                yield start, end
                start = end
            else:
                start += 1

    def _longest(self, text: str, start: int, dead_ends: set[tuple[_State, int]]) -> int:
        """The end of the longest match from `start`, or -1. Remembering dead ends keeps a whole search linear."""
        state, end = self._state(self._entry, text[start - 1 : start]), -1
        for position in range(start, len(text) + 1):
            character = text[position : position + 1]
            accepts, following = state.moves.get(character) or self._move(state, character)
            if accepts:
                end = position
            elif position % _CHECKPOINT == 0:
                if (state, position) in dead_ends:
                    break
                dead_ends.add((state, position))  # if a match ends beyond it, no later search comes back here
            if following is None:
                break
            state = following
        return end

    def _state(self, steps: frozenset[int], before: str) -> _State:
        key = steps, before if before in "\n" else "a" if is_word(before) else " "
        if len(self._states) > _MAX_CACHED:
            self._states = {}
        return self._states.get(key) or self._states.setdefault(key, _State(*key))

    def _move(self, state: _State, character: str) -> tuple[bool, _State | None]:
        seen, pending, following = set(state.steps), list(state.steps), set()
        while pending:
            condition, targets = self._steps[pending.pop()]
            if isinstance(condition, Character):
                if character and condition.accepts(character):
                    following.update(targets)
            elif condition is None or condition.holds(state.before, character):
                pending += set(targets) - seen
                seen.update(targets)
        move = _ACCEPT in seen, self._state(frozenset(following), character) if following else None
        state.moves[character] = move
        return move

    def _compile(self, expression: Expression, then: int) -> int:
        """Add steps that match the expression and go on to `then`, and return the first."""
        if isinstance(expression, Choice):
            return self._add(None, [self._chain(option, then) for option in expression.options])
        if not isinstance(expression, Repeat):
            return self._add(expression, [then])
        if expression.most is None:
            rest = self._add(None, [then])
            self._steps[rest][1].append(self._compile(expression.item, rest))
        else:
            rest = then
            for _ in range(expression.most - expression.least):
                rest = self._add(None, [self._compile(expression.item, rest), then])
        return self._chain([expression.item] * expression.least, rest)

    def _chain(self, sequence: list[Expression], then: int) -> int:
        for expression in reversed(sequence):
            then = self._compile(expression, then)
        return then

    def _add(self, condition: Character | Assertion | None, targets: list[int]) -> int:
        if len(self._steps) == _MAX_STEPS:
            raise ValueError(f"the pattern needs more than {_MAX_STEPS} steps")
        self._steps.append((condition, targets))
        return len(self._steps) - 1
