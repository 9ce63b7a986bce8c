"""Choosing tokens until every sequence has ended."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opdock.plugin import Operand, Value
from opdock_microsoft.body import INT32, INT64, Body
from opdock_microsoft.generation.models import Model
from opdock_microsoft.generation.rules import FORBIDDEN, Rules

_UNSTARTED = -1e9
"""The first score of all beams but one, which would otherwise all choose the same tokens."""


class State(NamedTuple):
    sequences: Value
    """[rows, length]"""
    done: Value
    """[batch, 1]"""
    kept: Sequence[Value]
    """What else the search carries from token to token."""
    caches: Sequence[Value]

    def flat(self) -> list[Value]:
        return [self.sequences, self.done, *self.kept, *self.caches]

    def like(self, flat: Sequence[Value]) -> "State":
        return State(flat[0], flat[1], flat[2 : 2 + len(self.kept)], flat[2 + len(self.kept) :])


@dataclass
class Search(ABC):
    g: Body
    model: Model
    rules: Rules
    max_length: Value

    @abstractmethod
    def _extend(self, state: State, logits: Value) -> tuple[State, Value]:
        """The state with one more token, and the scores that it was chosen by."""

    def _run(self, state: State, logits: Value | None, *, keeps_scores: bool) -> tuple[State, list[Value]]:
        """The last state, and the scores of all steps in some vectors."""
        g, history = self.g, []
        if logits is not None:
            state, scores = self._extend(state, logits)
            history.append(scores)

        def step(trip: Value, going: Value, *flat: Value) -> list[Value]:
            before = self._with_shapes(state.like(flat))
            logits, caches = self.model.predict(before.sequences, before.caches)
            after, scores = self._extend(before._replace(caches=caches), logits)
            return [self._goes_on(after), *after.flat(), *[scores] * keeps_scores]

        count = len(state.flat())
        body = g.subgraph(step, 2 + count)
        results = g.several("Loop", count + keeps_scores, None, self._goes_on(state), *state.flat(), body=body)
        history = [g.Reshape(scores, [-1]) for scores in (*history, *results[count:])]
        return self._with_shapes(state.like(results[:count])), history

    def _with_shapes(self, state: State) -> State:
        """A Loop hides even the ranks of its state."""
        return state._replace(
            sequences=self.g.Reshape(state.sequences, [0, 0]), done=self.g.Reshape(state.done, [0, 1])
        )

    def _goes_on(self, state: State) -> Value:
        g = self.g
        has_room = g.Reshape(g.Less(g.size(state.sequences, 1), self.max_length), [])
        return g.And(has_room, g.Greater(g.ReduceSum(g.Where(state.done, 0, 1), keepdims=0), 0))

    def _for_each_item(self, value: Operand, *sizes: Operand) -> Value:
        return self.g.Expand(value, self.g.Concat(self.g.size(self.model.prompt, 0), *sizes, axis=0))

    def _appended(self, sequences: Value, tokens: Value) -> Value:
        return self.g.Concat(sequences, self.g.Cast(self.g.Reshape(tokens, [-1, 1]), to=INT32), axis=1)

    def _padded(self, sequences: Value) -> Value:
        g = self.g
        pads = g.Concat([0, 0, 0], g.Sub(self.max_length, g.size(sequences, 1)), axis=0)
        return g.Pad(sequences, pads, g.Cast(g.node.attributes["pad_token_id"], to=INT32))


class GreedySearch(Search):
    def run(self) -> Value:
        logits, caches = self.model.start([1], self.max_length)
        start = State(self.model.prompt, self._for_each_item(np.array(False), [1]), [], caches)
        return self._padded(self._run(start, logits, keeps_scores=False)[0].sequences)

    def _extend(self, state: State, logits: Value) -> tuple[State, Value]:
        """Padding takes the place of the end token too."""
        g, scores = self.g, self.rules(logits, state.sequences)
        tokens = g.ArgMax(scores, axis=1)
        done = g.Or(state.done, g.Equal(tokens, g.node.attributes["eos_token_id"]))
        sequences = self._appended(state.sequences, g.Where(done, g.node.attributes["pad_token_id"], tokens))
        return state._replace(sequences=sequences, done=done), scores


class Finished(NamedTuple):
    """The best of an item's sequences that have ended, in order.

    Minus infinity marks a place that is still free, so a sequence with that score is kept as `FORBIDDEN`.
    """

    sequences: Value
    """[batch, beams, max_length]"""
    scores: Value


@dataclass
class BeamSearch(Search):
    """Its state keeps each beam's sum of log-probabilities, as [batch, beams], and what has finished."""

    beams: Value
    length_penalty: Operand

    def run(self, returned: Value) -> tuple[Finished, Value | None, Value | None]:
        """The best sequences, the scores of every step if the node wants them, and any logits before the first."""
        g, prompt = self.g, self.model.prompt
        logits, caches = self.model.start(self.beams, self.max_length)
        sums = self._for_each_item(g.Where(g.Equal(g.count(self.beams), 0), 0.0, _UNSTARTED), self.beams)
        blank = self._for_each_item(np.zeros((), np.int32), self.beams, self.max_length)
        kept = [sums, blank, self._for_each_item(float("-inf"), self.beams)]
        start = State(g.repeated(prompt, self.beams, 0, 2), self._for_each_item(np.array(False), [1]), kept, caches)
        end, history = self._run(start, logits, keeps_scores=g.wants(2))
        best = self._finish(Finished(*end.kept[1:]), end.sequences, end.kept[0], g.Not(end.done))
        sequences, scores = (g.Slice(x, [0], returned, [1]) for x in best)
        best = Finished(sequences, g.Where(g.Equal(scores, FORBIDDEN), float("-inf"), scores))
        return best, self._by_step(history, end) if g.wants(2) else None, logits

    def _with_shapes(self, state: State) -> State:
        kept = [self.g.Reshape(value, [0] * rank) for value, rank in zip(state.kept, (2, 3, 2))]
        return super()._with_shapes(state)._replace(kept=kept)

    def _extend(self, state: State, logits: Value) -> tuple[State, Value]:
        g, attributes, batch = self.g, self.g.node.attributes, self.g.size(state.done, 0)
        scores = g.Add(self.rules(g.LogSoftmax(logits), state.sequences), g.Reshape(state.kept[0], [-1, 1]))
        # Each beam ends in at most one candidate, so twice as many leave enough that go on.
        vocabulary = g.size(scores, 1)
        sums, choices = g.several(
            "TopK", 2, g.shaped(scores, batch, g.Mul(self.beams, vocabulary)), g.Mul(self.beams, 2)
        )
        tokens = g.Mod(choices, vocabulary)
        first_rows = g.Unsqueeze(g.Mul(g.count(batch), self.beams), [1])
        rows = g.Add(g.Div(choices, vocabulary), first_rows)
        ends = g.Equal(tokens, attributes["eos_token_id"])

        top_rows, top_sums, top_ends = (g.Slice(x, [0], self.beams, [1]) for x in (rows, sums, ends))
        ending = g.Gather(state.sequences, g.Reshape(top_rows, [-1]))
        finished = self._finish(Finished(*state.kept[1:]), ending, top_sums, g.And(top_ends, g.Not(state.done)))
        worst = g.Gather(finished.scores, [-1], axis=1)
        is_settled = g.Greater(worst, float("-inf"))
        if attributes["early_stopping"] != 1:
            # An item's candidates are twice as far apart as its rows, but this is where onnxruntime looks for them.
            candidates = g.Gather(g.Reshape(sums, [-1]), g.Add(first_rows, g.count(g.size(sums, 1))))
            hope = self._penalized(g.ReduceMax(candidates, [1]), state.sequences)
            is_settled = g.And(is_settled, g.GreaterOrEqual(worst, hope))

        _, going_on = g.several("TopK", 2, g.Cast(g.Not(ends), to=INT64), self.beams)
        idle: tuple[Operand, ...] = 0.0, attributes["pad_token_id"], 0
        sums, tokens, rows = (
            g.Where(state.done, filler, g.GatherElements(x, going_on, axis=1))
            for x, filler in zip((sums, tokens, rows), idle)
        )
        rows = g.Reshape(rows, [-1])
        caches = [g.Gather(cache, rows, axis=self.model.cache_axis) for cache in state.caches]
        sequences = self._appended(g.Gather(state.sequences, rows), tokens)
        return State(sequences, g.Or(state.done, is_settled), [sums, *finished], caches), scores

    def _finish(self, finished: Finished, sequences: Value, sums: Value, are_offered: Value) -> Finished:
        """Merge in those of [rows, length] sequences that are offered."""
        g = self.g
        scores = g.Where(are_offered, g.Max(self._penalized(sums, sequences), FORBIDDEN), float("-inf"))
        scores, order = g.several("TopK", 2, g.Concat(finished.scores, scores, axis=1), self.beams)
        pool = g.Concat(finished.sequences, g.shaped(self._padded(sequences), g.Shape(finished.sequences)), axis=1)
        return Finished(g.GatherND(pool, g.Unsqueeze(order, [2]), batch_dims=1), scores)

    def _penalized(self, sums: Value, sequences: Value) -> Value:
        g = self.g
        return g.Div(sums, g.Pow(g.real(g.size(sequences, 1)), self.length_penalty))

    def _by_step(self, history: Sequence[Value], end: State) -> Value:
        """[steps, batch, beams, vocabulary], with zeros for the steps that were not needed."""
        g, start = self.g, self.g.size(self.model.prompt, 1)
        taken, length = g.Concat(*history, axis=0), g.size(end.sequences, 1)
        taken = g.shaped(taken, g.Sub(length, start), g.size(end.done, 0), self.beams, [-1])
        return g.Pad(taken, g.Concat([0], g.Sub(self.max_length, length), axis=0), None, [0])
