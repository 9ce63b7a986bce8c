"""What lowers or forbids the scores of next tokens."""

from dataclasses import dataclass

import numpy as np

from opdock.plugin import Operand, Value
from opdock_microsoft.body import INT64, Body

FORBIDDEN = float(np.finfo(np.float32).min)
_TIMESTAMPS = 1
"""The `logits_processor` that asks for Whisper's rules."""
_LATEST_FIRST_TIMESTAMP = 50


@dataclass(frozen=True)
class Rules:
    """Scores are [rows, vocabulary], and sequences [rows, length]. A number is a vector of one element."""

    g: Body
    prompt: Value
    min_length: Value | None
    repetition_penalty: Value | None
    vocab_mask: Value | None
    prefix_vocab_mask: Value | None
    temperature: Value | None = None
    processor: Value | None = None

    def __call__(self, scores: Value, sequences: Value) -> Value:
        g, attributes = self.g, self.g.node.attributes
        tokens, length, vocabulary = g.Cast(sequences, to=INT64), g.size(sequences, 1), g.size(scores, 1)
        if self.repetition_penalty:
            used, penalty = g.GatherElements(scores, tokens, axis=1), self.repetition_penalty
            lowered = g.Where(g.Less(used, 0.0), g.Mul(used, penalty), g.Div(used, penalty))
            scores = g.ScatterElements(scores, tokens, lowered, axis=1)
        if attributes["no_repeat_ngram_size"] > 0:
            scores = self._without_repeats(scores, tokens, attributes["no_repeat_ngram_size"] - 1)
        if self.vocab_mask:
            scores = self._forbid(scores, self._is_zero(g.shaped(self.vocab_mask, vocabulary)))
        if self.prefix_vocab_mask:
            batch = g.size(self.prompt, 0)
            is_masked = self._is_zero(g.shaped(self.prefix_vocab_mask, batch, vocabulary))
            is_masked = g.repeated(is_masked, g.Div(g.size(scores, 0), batch), 0, 2)
            scores = self._forbid(scores, is_masked, g.Equal(length, g.size(self.prompt, 1)))
        if self.min_length:
            is_end = g.Equal(g.count(vocabulary), attributes["eos_token_id"])
            scores = self._forbid(scores, is_end, g.Less(length, self.min_length))
        if self.temperature:
            scores = g.Div(scores, self.temperature)
        if self.processor and "beginning_timestamp_token_id" in attributes:
            scores = g.Where(g.Equal(self.processor, _TIMESTAMPS), self._with_timestamps(scores, tokens), scores)
        return scores

    def _without_repeats(self, scores: Value, tokens: Value, context: int) -> Value:
        """Forbid what has followed the last `context` tokens before."""
        g, length = self.g, self.g.size(tokens, 1)
        starts, offsets = g.count(g.Max(g.Sub(length, context), 0)), g.count([context])
        earlier = g.Gather(tokens, g.Add(g.Unsqueeze(starts, [1]), offsets), axis=1)
        last = g.Gather(tokens, g.Max(g.Add(g.Sub(length, context), offsets), 0), axis=1)
        matches = g.ReduceSum(g.Where(g.Equal(earlier, g.Unsqueeze(last, [1])), 1, 0), [2], keepdims=0)
        ceilings = g.Where(g.Equal(matches, context), FORBIDDEN, float("inf"))
        return g.ScatterElements(
            scores, g.Gather(tokens, g.Add(starts, context), axis=1), ceilings, axis=1, reduction="min"
        )

    def _with_timestamps(self, scores: Value, tokens: Value) -> Value:
        """Timestamps, which end the vocabulary, come in pairs and never go back."""
        g, attributes = self.g, self.g.node.attributes
        first, ids = attributes["beginning_timestamp_token_id"], g.count(g.size(scores, 1))
        is_timestamp, is_text = g.GreaterOrEqual(ids, first), g.Less(ids, first)

        def is_one_of(*names: str) -> Value:
            listed = np.array([[attributes.get(f"{name}_token_id", -1)] for name in names], np.int64)
            return g.ReduceMax(g.Equal(ids, listed), [0])

        stamped = g.GreaterOrEqual(tokens, first)
        has_begun = g.ReduceMax(g.Slice(g.Pad(stamped, [0, 1, 0, 0]), [0], [-1], [1]), [1])
        last, before_last = (g.Gather(g.Pad(stamped, [0, 1, 0, 0]), [at], axis=1) for at in (-1, -2))
        is_unpaired = g.And(last, g.And(has_begun, g.Not(before_last)))
        latest = g.GatherElements(tokens, g.ArgMax(g.Cast(stamped, to=INT64), axis=1, select_last_index=1), axis=1)
        earliest = g.Where(is_unpaired, latest, g.Add(latest, 1))
        scores = self._forbid(scores, is_one_of("no_timestamps", "start_of_lm"))
        scores = self._forbid(scores, is_one_of("decoder_start", "translate", "transcribe"), has_begun)
        scores = self._forbid(scores, is_timestamp, last, g.Not(is_unpaired))
        scores = self._forbid(scores, g.Less(ids, attributes["eos_token_id"]), is_unpaired)
        scores = self._forbid(scores, is_timestamp, g.Less(ids, earliest), g.Or(has_begun, last))
        scores = self._forbid(scores, g.Greater(ids, first + _LATEST_FIRST_TIMESTAMP), g.Not(has_begun))
        timestamps = g.Slice(scores, [first], g.size(scores, 1), [1])
        best = g.Max(g.ReduceMax(timestamps, [1]), FORBIDDEN)
        any_timestamp = g.Add(g.Log(g.ReduceSum(g.Exp(g.Sub(timestamps, best)), [1])), best)
        best_text = g.ReduceMax(g.Slice(scores, [0], [first], [1]), [1])
        return self._forbid(scores, is_text, g.Greater(any_timestamp, best_text))

    def _forbid(self, scores: Value, condition: Value, *others: Value) -> Value:
        for other in others:
            condition = self.g.And(condition, other)
        return self.g.Where(condition, FORBIDDEN, scores)

    def _is_zero(self, mask: Operand) -> Value:
        return self.g.Equal(mask, np.zeros((), np.int32))
