"""What an input is for, by the names that exporters give."""

import re
from collections.abc import Mapping

Shapes = Mapping[str, tuple[int, ...]]


def is_named_for(name: str, *words: str) -> bool:
    return not set(re.findall("[a-z]+", name.lower())).isdisjoint(words)


def is_mask(name: str) -> bool:
    return "mask" in name.lower()


def is_position(name: str) -> bool:
    return is_named_for(name, "pos", "position", "positions")


def is_cache(name: str) -> bool:
    return is_named_for(name, "past", "cache")


def is_of_encoder(name: str) -> bool:
    """What a decoder attends to, and which does not grow with its tokens."""
    return is_named_for(name, "encoder", "cross")


def is_growing_cache(name: str, rank: int) -> bool:
    """Keys or values, as [..., heads, tokens, head size]."""
    return is_cache(name) and not is_of_encoder(name) and rank >= 4


def cached_length(shapes: Shapes) -> int:
    return next((shape[-2] for name, shape in shapes.items() if is_growing_cache(name, len(shape))), 0)


def token_input(shapes: Shapes) -> str | None:
    """The input that holds a sequence's tokens, or their embeddings, along axis 1."""
    candidates = [
        name
        for name, shape in shapes.items()
        if len(shape) in (2, 3) and not (is_mask(name) or is_position(name) or is_cache(name))
    ]
    return min(candidates, key=is_of_encoder, default=None)


def without_tense(name: str) -> str:
    """The same for a cache's input and its output, such as past_key_values.0.key and present.0.key."""
    return re.sub("(past|present)(_key_values)?", "", name)
