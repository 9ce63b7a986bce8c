"""A partition's recordings as plain data, with their machine code and their constants."""

import json
from array import array
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from opdock.plugin import Node, Partition, TensorType
from opdock.toolkit import recording
from opdock.toolkit.recording import Recorder, Recording, restored_sizes, saved_sizes
from opdock_jit.runtime.playback import Fitted, Playback, Referent


class _SavedCall(NamedTuple):
    name: str
    site: Any
    complaint: tuple[Any, ...]


_descriptions: WeakKeyDictionary[Playback, str] = WeakKeyDictionary()
"""The calls of each playback that has been saved or loaded. They are read only for an error or a profile."""


def save_recordings(recorder: Recorder[Fitted], graph: Partition) -> Any:
    referents: dict[int, tuple[int, Referent]] = {}
    numbers = cache(lambda: {node: at for at, node in enumerate(graph.all_nodes())})

    def save(playback: Playback) -> Any:
        if playback not in _descriptions:
            _descriptions[playback] = json.dumps(
                [_described(call, numbers()) for call in playback.calls()], default=int
            )
        chosen = [referents.setdefault(id(each), (len(referents), each))[0] for each in playback.referents]
        return playback.words.tobytes(), playback.positions, chosen, _descriptions[playback]

    saved = recorder.save(save)
    # As bytes, since naming bfloat16 would import ml_dtypes.
    return [x if isinstance(x, bytes) else x.reshape(-1).view(np.uint8) for _, x in referents.values()], saved


def load_recordings(recorder: Recorder[Fitted], graph: Partition, saved: Any) -> None:
    referents, recordings = saved

    def load(outputs: Recording, data: Any) -> Playback:
        words, positions, chosen, description = data
        calls = cache(partial(_calls, description, graph))
        playback = Playback(outputs, array("q", words), positions, [referents[at] for at in chosen], calls)
        _descriptions[playback] = description
        return playback

    recorder.restore(recordings, load)


def _described(call: Any, numbers: Mapping[Node, int]) -> Any:
    nodes, *sides = call.site
    types = [[(str(x.dtype), saved_sizes(x.shape)) for x in side if x is not None] for side in sides]
    return call.name, saved_sizes(call.complaint), [numbers[node] for node in nodes], *types


def _calls(description: str, graph: Partition) -> Sequence[_SavedCall]:
    nodes, calls = graph.all_nodes(), []
    for name, complaint, numbers, *sides in json.loads(description):
        types: Any = [[TensorType(np.dtype(dtype), restored_sizes(shape)) for dtype, shape in side] for side in sides]
        site = recording.CallSite(tuple(nodes[at] for at in numbers), *types)
        calls.append(_SavedCall(name, site, restored_sizes(complaint)))
    return calls
