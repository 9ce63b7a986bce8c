"""The runs that `bench` and `profile` time: some sets of inputs in turn, each of which may start a decoder's loop."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdock._session.feeds import convert
from opdock._session.request import Feeds
from opdock._tools.diagnostics import roles
from opdock._tools.diagnostics.inputs import ModelInputs, Sizes
from opdock._tools.diagnostics.runner import Turn
from opdock._tools.diagnostics.subject import check_count, describe_feeds
from opdock.errors import InvalidArgument

_MOST_TOKENS = 1 << 13


@dataclass(frozen=True, kw_only=True)
class CaseTiming:
    """The time for one set of inputs. For a decoder, those are the prompt."""

    inputs: Mapping[str, str]
    seconds: float
    """The median over the runs."""
    prompt_tokens_per_second: float | None = None
    tokens_per_second: float | None = None
    """Of the tokens that follow the prompt: the median over the loops."""


class Workload:
    def __init__(
        self,
        inputs: ModelInputs,
        feeds: Feeds | Sequence[Feeds] | None,
        sizes: Sizes | Sequence[Sizes] | None,
        seed: int,
        tokens: int,
    ) -> None:
        check_count("tokens", tokens, 0)
        if tokens > _MOST_TOKENS:
            raise InvalidArgument(f"tokens must be at most {_MOST_TOKENS:,}, not {tokens:,}.")
        self._inputs, self._tokens, self._random = inputs, tokens, np.random.default_rng(0)
        self.cases = [
            self._converted(inputs.for_tool(given, each, seed, is_prompt=bool(tokens)))
            for given in _several(feeds)
            for each in _several(sizes)
        ]
        self.turns: list[Turn] = []
        """One cycle of runs."""
        self.last_feeds = self.cases[-1]
        """Of the cycle's last run, with generated values in place of a decoder's caches."""
        for case in self.cases:
            self.turns += self._decoding(case) if tokens else [Turn(case, {})]

    def timings(self, seconds: Sequence[float]) -> tuple[CaseTiming, ...]:
        """From the times of the runs of whole cycles."""
        times = np.reshape(seconds, (-1, len(self.cases), 1 + self._tokens))
        return tuple(self._timing(case, times[:, at]) for at, case in enumerate(self.cases))

    def _timing(self, feeds: Feeds, loops: Any) -> CaseTiming:
        inputs, first = describe_feeds(feeds), float(np.median(loops[:, 0]))
        if not self._tokens:
            return CaseTiming(inputs=inputs, seconds=first)
        shapes = self._inputs.shapes(feeds, None)
        batch, length = shapes[roles.token_input(shapes) or ""][:2]
        return CaseTiming(
            inputs=inputs,
            seconds=first,
            prompt_tokens_per_second=batch * length / first,
            tokens_per_second=batch / statistics.median(loops[:, 1:].mean(1).tolist()),
        )

    def _converted(self, feeds: Feeds) -> dict[str, Any]:
        declared = self._inputs.declared
        return {name: convert(value, declared[name], f"Input {name!r}") for name, value in feeds.items()}

    def _decoding(self, prompt: dict[str, Any]) -> list[Turn]:
        """The tokens are drawn beforehand, so that every runtime does the same work."""
        inputs = self._inputs
        shapes, carried = inputs.shapes(prompt, None), inputs.carried()
        tokens = roles.token_input(shapes)
        if not carried or tokens is None:
            raise InvalidArgument(
                "Tokens can be timed only for a decoder, which takes tokens and a cache named for the past, and gives"
                f" the cache back as the present. This model's outputs are {list(inputs.output_names)[:8]}."
            )
        # The keys and values of an encoder's states are made once, with the prompt.
        growing = {name: at for name, at in carried.items() if not roles.is_of_encoder(name)}
        renewed = [name for name in shapes if name not in carried and not roles.is_of_encoder(name)]
        turns = [Turn(prompt, carried)]
        for _ in range(self._tokens):
            shapes = self._after(shapes, tokens)
            turns.append(Turn({name: inputs.generated(name, shapes, self._random) for name in renewed}, growing))
        caches = {name: inputs.generated(name, shapes, self._random) for name in growing}
        self.last_feeds = {**prompt, **turns[-1].feeds, **caches}
        return turns

    def _after(self, shapes: roles.Shapes, tokens: str) -> dict[str, tuple[int, ...]]:
        """The shapes for one more token, once a run with these has added its own to the cache."""
        cached, dims = roles.cached_length(shapes) + shapes[tokens][1], self._inputs.dims
        following = {}
        for name, shape in shapes.items():
            sizes = [1 if dim and dim == dims[tokens][1] else size for dim, size in zip(dims[name], shape)] or [*shape]
            if roles.is_growing_cache(name, len(shape)):
                sizes[-2] = cached
            elif name == tokens:
                sizes[1] = 1
            elif shape and not roles.is_of_encoder(name) and (roles.is_mask(name) or roles.is_position(name)):
                sizes[-1] = cached + 1 if roles.is_mask(name) else 1
            following[name] = tuple(sizes)
        return following


def _several(given: Any) -> Sequence[Any]:
    """A list of dicts as it is, and anything else as the only one."""
    is_list = isinstance(given, list | tuple) and given and all(isinstance(each, Mapping) for each in given)
    return given if is_list else [given]
