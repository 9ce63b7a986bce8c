"""The kinds of model that a search calls, with the inputs and outputs that onnxruntime's converters give them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opdock.plugin import Graph, Operand, TensorType, Value, ValueType, dtype_to_onnx
from opdock_microsoft.body import INT32, INT64, Body

_END = [np.iinfo(np.int64).max]


class Prediction(NamedTuple):
    logits: Value
    """[rows, vocabulary], for the next token."""
    caches: list[Value]


class Model(ABC):
    """A row is one beam of one item of the batch. An item's beams are neighbours."""

    cache_axis = 0
    """The axis of each cache that has the rows."""

    def __init__(self, g: Body, prompt: Value) -> None:
        self.g = g
        self.prompt = g.Reshape(prompt, [0, 0])
        """[batch, length]: the tokens that the sequences start with."""
        self._decoder: Graph = g.node.attributes["decoder"]
        self._beams: Operand = None

    @abstractmethod
    def start(self, beams: Operand, max_length: Value) -> tuple[Value | None, list[Value]]:
        """The first logits, if a subgraph of its own predicts them, and the first caches."""

    @abstractmethod
    def predict(self, sequences: Value, caches: Sequence[Value]) -> Prediction:
        """What follows [rows, length] tokens."""

    def _for_beams(self, x: Value, rank: int) -> Value:
        return self.g.repeated(x, self._beams, 0, rank)

    def _call(self, graph: Graph, *arguments: Value) -> list[Value]:
        """Each argument gets the sizes that the subgraph declares, which a Loop would hide from simplifying."""
        g, fitted = self.g, list(arguments)
        for at, (argument, declared) in enumerate(zip(arguments, graph.declared_inputs)):
            if isinstance(declared, TensorType) and declared.shape is not None:
                sizes = (
                    [size] if isinstance(size, int) else g.size(argument, axis)
                    for axis, size in enumerate(declared.shape)
                )
                fitted[at] = g.shaped(argument, *sizes)
        return g.inline(graph, *fitted)

    def _last_logits(self, logits: Value) -> Value:
        g, size = self.g, self.g.node.attributes["vocab_size"]
        last = g.real(g.Gather(logits, -1, axis=1))
        return g.Slice(last, [0], [size], [1]) if size > 0 else last

    def _blank_cache(self, declared: ValueType | None, length: Operand) -> Value:
        """Zeros of the shape [..., rows, heads, length, size]."""
        g, shape = self.g, declared.shape if isinstance(declared, TensorType) else None
        heads, _, size = shape[-3:] if shape and len(shape) == self.cache_axis + 4 else [None] * 3
        if not (isinstance(declared, TensorType) and isinstance(heads, int) and isinstance(size, int)):
            raise ValueError("its decoder must declare the number and the size of its caches' heads")
        rows = g.Mul(g.size(self.prompt, 0), self._beams)
        zero = g.Cast(0, to=dtype_to_onnx(declared.dtype))
        return g.Expand(zero, g.Concat([2] * self.cache_axis, rows, [heads], length, [size], axis=0))


class DecoderOnly(Model):
    """GPT-2. It takes tokens, positions, a mask and a cache for each layer, which stacks its keys and values.

    If it also takes the number of past tokens, its caches have the greatest length from the start.
    """

    cache_axis = 1

    def __init__(self, g: Body, ids: Value, mask: Value | None) -> None:
        super().__init__(g, ids)
        self._mask, self._layers = mask, len(self._decoder.outputs) - 1
        extra = len(self._decoder.declared_inputs) - self._layers - 3
        if extra == 3:
            raise g.unsupported("a decoder with a cache_indirection")
        if extra not in (0, 1) or self._layers < 1:
            raise ValueError(
                "its decoder must take input_ids, position_ids, attention_mask and a past for each present"
            )
        self._has_buffers = extra == 1

    def start(self, beams: Operand, max_length: Value) -> tuple[Value | None, list[Value]]:
        g, self._beams = self.g, beams
        is_token = g.Where(g.Equal(g.Cast(self.prompt, to=INT64), g.node.attributes["pad_token_id"]), 0, 1)
        mask = g.shaped(self._mask, g.Shape(self.prompt)) if self._mask else is_token
        to_come = g.Concat([0, 0, 0], g.Sub(max_length, g.size(self.prompt, 1)), axis=0)
        mask, is_token = (g.Pad(g.Cast(x, to=INT64), to_come, 1) for x in (mask, is_token))
        positions = g.Mul(g.CumSum(is_token, 1, exclusive=1), is_token)
        self._masks, self._positions = (self._for_beams(g.Cast(x, to=INT32), 2) for x in (mask, positions))
        blank = self._blank_cache(self._decoder.declared_inputs[3], max_length if self._has_buffers else [0])
        first: Graph | None = g.node.attributes.get("init_decoder")
        if first is None:
            return None, [blank] * self._layers
        return self._decode(first, self._for_beams(self.prompt, 2), [blank] * self._layers, [0])

    def predict(self, sequences: Value, caches: Sequence[Value]) -> Prediction:
        g, length = self.g, self.g.size(sequences, 1)
        seen = g.Sub(length, 1)
        if "init_decoder" not in g.node.attributes:
            seen = g.Where(g.Equal(length, g.size(self.prompt, 1)), 0, seen)
        return self._decode(self._decoder, sequences, caches, seen)

    def _decode(self, graph: Graph, sequences: Value, caches: Sequence[Value], seen: Operand) -> Prediction:
        g, length = self.g, self.g.size(sequences, 1)
        ids, positions = (g.Slice(x, seen, length, [1]) for x in (sequences, self._positions))
        extra = [g.Cast(seen, to=INT32)] if self._has_buffers else []
        logits, *present = self._call(graph, ids, positions, g.Slice(self._masks, [0], length, [1]), *caches, *extra)
        return Prediction(self._last_logits(logits), present)


class EncoderDecoder(Model):
    """T5 and Whisper. The decoder takes tokens, its context, and then the keys and the values of each layer's own
    attention and of its cross-attention. The context may hold the encoder's tokens, its mask and its hidden states.

    The encoder gives the cross-attention's keys and values. If it takes the prompt too, it first gives logits, its
    hidden states, and the other keys and values.
    """

    def __init__(self, g: Body, inputs: Sequence[Value], prompt: Value | None) -> None:
        attributes = g.node.attributes
        if prompt is None and attributes["decoder_start_token_id"] < 0:
            raise ValueError("it needs a decoder_start_token_id")
        first = g.Cast(attributes["decoder_start_token_id"], to=INT32)
        super().__init__(g, prompt or g.Expand(first, g.Concat(g.size(inputs[0], 0), [1], axis=0)))
        if "encoder" not in attributes:
            raise ValueError("its model_type needs an encoder")
        self._encoder: Graph = attributes["encoder"]
        self._inputs, self._caches = inputs, len(self._decoder.outputs) - 1
        if any(map(_holds_integers, self._decoder.declared_inputs[-1:])):
            raise g.unsupported("a decoder whose past and present share a buffer")

    def start(self, beams: Operand, max_length: Value) -> tuple[Value | None, list[Value]]:
        self._beams, logits, hidden = beams, None, []
        if len(self._encoder.declared_inputs) > len(self._inputs):
            if len(self._encoder.outputs) != 2 + 2 * self._caches:
                raise ValueError(f"its encoder must give logits, hidden states and {2 * self._caches} caches")
            logits, states, *caches = self._call(self._encoder, *self._inputs, self.prompt)
            logits, hidden = self._for_beams(self._last_logits(logits), 2), [self._for_beams(states, 3)]
            own = [self._for_beams(cache, 4) for cache in caches[: self._caches]]
        else:
            caches = self._call(self._encoder, *self._inputs)
            own = [self._blank_cache(declared, [0]) for declared in self._decoder.declared_outputs[1:]]
        wanted = self._decoder.declared_inputs[1 : -2 * self._caches]
        integers = sum(map(_holds_integers, wanted))
        self._context = [self._for_beams(x, 2) for x in self._inputs[len(self._inputs) - integers :]]
        self._context += hidden[: len(wanted) - integers]
        self._cross = [self._for_beams(cache, 4) for cache in caches[-self._caches :]]
        return logits, own

    def predict(self, sequences: Value, caches: Sequence[Value]) -> Prediction:
        declared = self._decoder.declared_inputs[0]
        takes_one = isinstance(declared, TensorType) and declared.shape is not None and declared.shape[1:] == (1,)
        ids = self.g.Slice(sequences, [-1], _END, [1]) if takes_one else sequences
        logits, *present = self._call(self._decoder, ids, *self._context, *caches, *self._cross)
        return Prediction(self._last_logits(logits), present)


def model_of(g: Body, x: Value, mask: Value | None, prompt: Value | None) -> Model:
    """The one that the node's `model_type` names."""
    match g.node.attributes["model_type"]:
        case 0:
            return DecoderOnly(g, x, mask)
        case 1:
            # Only leading padding is masked, as a text may end in the same token.
            is_token = g.Where(g.Equal(g.Cast(x, to=INT64), g.node.attributes["pad_token_id"]), 0, 1)
            mask = g.shaped(mask, g.Shape(x)) if mask else g.Cast(g.Greater(g.CumSum(is_token, 1), 0), to=INT32)
            return EncoderDecoder(g, [x, mask], None)
        case 2:
            return EncoderDecoder(g, [x], prompt)
    raise ValueError(f"model_type is {g.node.attributes['model_type']}; expected 0, 1 or 2")


def _holds_integers(declared: ValueType | None) -> bool:
    return isinstance(declared, TensorType) and declared.dtype.kind == "i"
