"""The export of a decoder as one step: from a token, its position and the cache, to logits and the next cache."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from opdock.errors import InvalidArgument, NotImplemented
from opdock.plugin import Array
from opdock_webnn import MLOperand
from opdock_webnn.api.operands import MOST_ELEMENTS
from opdock_webnn.export.cache import LOGITS, MASK, POSITIONS, TOKENS, Decoder, Layout
from opdock_webnn.export.folder import write_folder
from opdock_webnn.export.graph import ExportedGraph
from opdock_webnn.export.reference import reference_session
from opdock_webnn.export.samples import read_array
from opdock_webnn.export.script import Blob
from opdock_webnn.provider.translator import data_type_of

_PROMPT = [1, 2, 3, 4]
_GENERATED = 8
"""How many tokens the page generates, and with how many a layout is tried."""


def export_decoder(
    model: Path, folder: Path, capacity: int, sizes: Mapping[str, int], samples: Mapping[str, Path], limits: str | None
) -> list[str]:
    """Writes nothing if the model is refused. Returns the lines of any warnings."""
    prompt, decoder = _prompt(samples, capacity), Decoder(reference_session(model), sizes)
    if capacity * max(part.size for part in decoder.empty_cache(1).values()) > MOST_ELEMENTS:
        raise InvalidArgument(f"A cache of {capacity} positions is larger than WebNN allows.")
    tokens, logits = decoder.generate(prompt, min(len(prompt) + _GENERATED - 1, capacity))
    layout = decoder.find_layout(capacity, tokens, logits[:_GENERATED])
    feeds = decoder.feeds(0, 0, layout.thresholds, decoder.empty_cache(capacity))
    graph = ExportedGraph(model, _sizes_of(decoder, feeds), limits)
    script, weights, _ = graph.builder.write(_step(graph, decoder, layout, feeds), "decoder", capacity=capacity)
    data, warnings = Blob(), graph.warnings()
    sample = {
        "tolerances": {"float32": decoder.tolerance},
        "prompt": prompt,
        "steps": [
            {"token": token, "offset": data.add(each)}
            for token, each in zip(tokens[len(prompt) :], logits[len(prompt) - 1 :])
        ],
    }
    write_folder(folder, script, weights, sample, data)
    return warnings


def _prompt(samples: Mapping[str, Path], capacity: int) -> list[int]:
    for name in samples.keys() - {TOKENS}:
        raise InvalidArgument(
            f"With --cache, --input gives only {TOKENS}, which is the page's prompt, and not {name!r}."
        )
    if not samples:
        return _PROMPT[:capacity]
    prompt = read_array(samples[TOKENS])
    if prompt.dtype.kind not in "iu" or prompt.shape[-1:] != (prompt.size,) or not 0 < prompt.size <= capacity:
        raise InvalidArgument(
            f"The prompt must be one row of 1 to {capacity} integers, but is {prompt.dtype}{list(prompt.shape)}."
        )
    if prompt.min() < 0 or prompt.max() > np.iinfo(np.int32).max:
        raise InvalidArgument("The prompt has a number that is no token.")
    return list(prompt.ravel().tolist())


def _sizes_of(decoder: Decoder, feeds: Mapping[str, Array]) -> dict[str, int]:
    """A name that the model uses for axes of different sizes stays free."""
    pairs = {(dim, size) for name, each in decoder.inputs.items() for dim, size in zip(each.shape, feeds[name].shape)}
    names = [dim for dim, _ in pairs]
    return {dim: size for dim, size in pairs if isinstance(dim, str) and names.count(dim) == 1}


def _step(graph: ExportedGraph, decoder: Decoder, layout: Layout, feeds: Mapping[str, Array]) -> dict[str, MLOperand]:
    """The script relies on the order: the cache's parts follow the first input, and likewise the first output."""
    b = graph.builder
    token, position = b.split(b.input("token_and_position", "int32", [1, 2]), 2, axis=1)
    rows = {TOKENS: token, POSITIONS: position, MASK: b.lesser_or_equal(b.indices(layout.thresholds[None]), position)}
    b.bound |= {name: b.typed(row, data_type_of(feeds[name].dtype)) for name, row in rows.items() if name in feeds}
    pasts = {present: b.fed(past, feeds[past]) for past, present in decoder.presents.items()}
    computed = graph.translate(feeds)
    for name in {LOGITS, *pasts} - computed.keys():
        raise NotImplemented(f"The output {name!r} is not computed from the tokens and the cache.")
    outputs = {LOGITS: b.shaped(b.widened(computed[LOGITS]), [math.prod(computed[LOGITS].shape)])}
    for name, past in pasts.items():
        sizes = zip(computed[name].shape, past.shape)
        outputs[name] = b.cut(
            computed[name], {axis: range(size - kept, size) for axis, (size, kept) in enumerate(sizes)}
        )
    return {name: b.as_output(y) for name, y in outputs.items()}
