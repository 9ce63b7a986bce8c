"""Driving a decoder token by token: with a cache that grows, as it was made to be, and with one of fixed capacity."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from opdock import InferenceSession, NodeArg
from opdock.errors import InvalidArgument, NotImplemented, OpdockError
from opdock.plugin import Array
from opdock_webnn.export.dimensions import all_sizes
from opdock_webnn.export.reference import TOLERANCES, tolerances
from opdock_webnn.export.samples import check_dimensions, data_type

TOKENS, MASK, POSITIONS, LOGITS = "input_ids", "attention_mask", "position_ids", "logits"


class Layout(NamedTuple):
    """Where the tokens are in a cache of fixed capacity. The mask hides the other positions."""

    capacity: int
    thresholds: Array
    """For each element of the mask, the position of the first token at which it is 1."""


def layouts(capacity: int) -> list[Layout]:
    """GroupQueryAttention fills a cache from its start. Other graphs append to it, so the tokens are at its end, as
    in a prompt that is padded on the left, and each step drops one of the unused positions before them.
    """
    return [Layout(capacity, np.arange(capacity)), Layout(capacity, np.arange(capacity, -1, -1))]


class Decoder:
    """A model with the inputs and outputs that optimum and onnxruntime-genai give a decoder, for one sequence."""

    def __init__(self, session: InferenceSession, sizes: Mapping[str, int]) -> None:
        self._session, self.inputs = session, {each.name: each for each in session.get_inputs()}
        outputs = [each.name for each in session.get_outputs()]
        others = {name: _present(name) for name in self.inputs if name not in (TOKENS, MASK, POSITIONS)}
        self.presents = {name: present for name, present in others.items() if present != name and present in outputs}
        """The output that each part of the cache is replaced by."""
        problems = [f"it has no input {name!r}" for name in (TOKENS, MASK) if name not in self.inputs]
        problems += [f"it has no output {LOGITS!r}"] * (LOGITS not in outputs)
        problems += [f"its input {name!r} is no part of a cache" for name in others if name not in self.presents]
        if problems or not self.presents:
            raise InvalidArgument(
                f"--cache needs a decoder, but {'; '.join(problems) or 'this model has no cache'}.",
                f"A decoder takes {TOKENS}, {MASK}, perhaps {POSITIONS}, and a cache in which each input "
                "past_key_values.X has an output present.X.",
            )
        check_dimensions(list(self.inputs.values()), sizes)
        leading = [
            each.shape if name not in others else each.shape[:1] + each.shape[-2:-1]
            for name, each in self.inputs.items()
        ]
        for name in sizes.keys() & {dim for shape in leading for dim in shape}:
            raise InvalidArgument(f"--cache sets {name!r} itself. It exports one step of one sequence.")
        self._shapes = _cache_shapes([self.inputs[name] for name in self.presents], self.inputs[TOKENS], sizes)
        self._floats = "float16" if any(data_type(each) == "float16" for each in self.inputs.values()) else "float32"
        self.tolerance = tolerances(session)[self._floats]

    def empty_cache(self, length: int) -> dict[str, Array]:
        return {
            name: np.zeros([length if size is None else size for size in shape], data_type(self.inputs[name]))
            for name, shape in self._shapes.items()
        }

    def feeds(self, token: int, position: int, mask: Array, cache: Mapping[str, Array]) -> dict[str, Array]:
        rows = {TOKENS: [token], MASK: mask, POSITIONS: [position]}
        given = {name: np.array([rows[name]], data_type(each)) for name, each in self.inputs.items() if name in rows}
        return {**given, **cache}

    def generate(self, prompt: Sequence[int], length: int) -> tuple[list[int], list[Array]]:
        """The prompt continued greedily, and the logits after each of the first `length` tokens. The cache grows."""
        tokens, logits, cache = list(prompt), list[Array](), self.empty_cache(0)
        for position in range(length):
            scores, cache = self._step(tokens[position], position, np.ones(position + 1), cache)
            logits.append(scores)
            if position + 1 == len(tokens):
                tokens.append(int(scores.argmax()))
        return tokens, logits

    def find_layout(self, capacity: int, tokens: Sequence[int], logits: Sequence[Array]) -> Layout:
        """The one with which the model gives the logits that it gave with a growing cache."""
        for layout in layouts(capacity):
            # A quantised model's noise could hide that it counts the unused positions too.
            may_miscount = len(layout.thresholds) > capacity and POSITIONS not in self.inputs
            tolerance = TOLERANCES[self._floats] if may_miscount else self.tolerance
            with suppress(OpdockError):
                pairs = zip(logits, self._fixed_steps(layout, tokens))
                if all(np.allclose(got, want, 0, tolerance * _largest(want)) for want, got in pairs):
                    return layout
        raise NotImplemented(
            f"The model fails or gives other results with a cache of {capacity} positions than with one that grows.",
            f"Either that is more than it allows, or it counts positions by the cache's length: export it with "
            f"{POSITIONS} as an input.",
        )

    def _fixed_steps(self, layout: Layout, tokens: Sequence[int]) -> Iterator[Array]:
        cache = self.empty_cache(layout.capacity)
        for position, token in enumerate(tokens):
            logits, grown = self._step(token, position, layout.thresholds <= position, cache)
            cache = {
                name: grown[name][tuple(slice(-size, None) for size in past.shape)] for name, past in cache.items()
            }
            yield logits

    def _step(
        self, token: int, position: int, mask: Array, cache: Mapping[str, Array]
    ) -> tuple[Array, dict[str, Array]]:
        wanted = [LOGITS, *self.presents.values()]
        logits, *presents = self._session.run(wanted, self.feeds(token, position, mask, cache))
        return logits.astype(np.float32).ravel(), dict(zip(self.presents, presents))


def _present(past: str) -> str:
    return past.replace("past_key_values" if "past_key_values" in past else "past", "present", 1)


def _largest(logits: Array) -> float:
    return float(np.abs(logits[np.isfinite(logits)]).max(initial=0))


def _cache_shapes(parts: Sequence[NodeArg], tokens: NodeArg, sizes: Mapping[str, int]) -> dict[str, list[int | None]]:
    """None stands for the cache's length, which is the first free axis after the batch. A recurrent state has none."""
    batch, shapes = tokens.shape[0] if tokens.shape else None, {}
    for part in parts:
        shape = [
            1 if dim == batch or (axis == 0 and isinstance(dim, str | None)) else dim
            for axis, dim in enumerate(part.shape)
        ]
        free = [axis for axis, dim in enumerate(shape) if not isinstance(dim, int) and dim not in sizes]
        if any(shape[axis] is None for axis in free[1:]):
            raise InvalidArgument(f"The input {part.name!r} has a free dimension with no name, besides its length.")
        shapes[part.name] = [None if axis in free[:1] else dim for axis, dim in enumerate(shape)]
    named = dict.fromkeys(dim for shape in shapes.values() for dim in shape if isinstance(dim, str))
    sizes = all_sizes(named, sizes)
    return {name: [sizes[dim] if isinstance(dim, str) else dim for dim in shape] for name, shape in shapes.items()}
