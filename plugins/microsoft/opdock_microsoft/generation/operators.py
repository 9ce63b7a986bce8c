"""The searches' schemas, and the checks of their inputs."""

import numpy as np

from opdock.plugin import Graph, Node, TensorType, Value, dtype_to_onnx
from opdock_microsoft.body import INT64, Body
from opdock_microsoft.declaration import operator
from opdock_microsoft.generation.models import Model, model_of
from opdock_microsoft.generation.rules import Rules
from opdock_microsoft.generation.searches import BeamSearch, GreedySearch
from opdock_microsoft.type_groups import FLOAT16_OR_32

_LONGEST, _MOST_BEAMS = 1 << 14, 128
"""As in onnxruntime. Memory is taken for these before the first token."""
_INT32, _FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)
_BEAM_INPUTS = (
    "input_ids: F, max_length: I, min_length?: I, num_beams: I, num_return_sequences: I, length_penalty?: T, "
    "repetition_penalty?: T, vocab_mask?: M, prefix_vocab_mask?: M, attention_mask?: I, decoder_input_ids?: I, "
    "logits_processor?: I"
)
_BEAM_OUTPUTS = "sequences: I, sequences_scores?: T, scores?: T"
_FEATURES = (*FLOAT16_OR_32, "int32")


def _infer_greedy(node: Node) -> list[TensorType]:
    return [TensorType(_INT32, (None, None))]


def _infer_beams(node: Node) -> list[TensorType]:
    scores = _score_type(node)
    outputs = (_INT32, 3), (scores, 2), (scores, 4), (_FLOAT32, 5), (scores, 1)
    return [TensorType(dtype, (None,) * rank) for dtype, rank in outputs]


def _score_type(node: Node) -> np.dtype[np.generic]:
    penalty = node.input(5) or node.input(6)
    return _FLOAT32 if penalty is None or penalty.dtype is None else penalty.dtype


@operator(
    "GreedySearch",
    "input_ids: I, max_length: I, min_length?: I, repetition_penalty?: T, vocab_mask?: I, prefix_vocab_mask?: I, "
    "attention_mask?: I",
    "sequences: I",
    T=("float32",),
    I=("int32",),
    infer=_infer_greedy,
)
def greedy_search(
    g: Body,
    *inputs: Value | None,
    decoder: Graph,
    eos_token_id: int,
    pad_token_id: int,
    encoder: Graph | None = None,
    init_decoder: Graph | None = None,
    model_type: int = 0,
    decoder_start_token_id: int = -1,
    no_repeat_ngram_size: int = 0,
    vocab_size: int = -1,
) -> list[Value | None]:
    return g.as_a_model(lambda: [_greedy_search(g, *inputs)])


@operator(
    "BeamSearch",
    _BEAM_INPUTS,
    _BEAM_OUTPUTS,
    T=FLOAT16_OR_32,
    F=_FEATURES,
    I=("int32",),
    M=("int32",),
    infer=_infer_beams,
)
def beam_search(
    g: Body,
    *inputs: Value | None,
    decoder: Graph,
    eos_token_id: int,
    pad_token_id: int,
    encoder: Graph | None = None,
    init_decoder: Graph | None = None,
    model_type: int = 0,
    decoder_start_token_id: int = -1,
    no_repeat_ngram_size: int = 0,
    vocab_size: int = -1,
    early_stopping: int = 0,
) -> list[Value | None]:
    return g.as_a_model(lambda: _beam_search(g, None, *inputs))


@operator(
    "WhisperBeamSearch",
    f"{_BEAM_INPUTS}, cross_qk_layer_head?: I, extra_decoding_ids?: I, temperature?: T",
    f"{_BEAM_OUTPUTS}, cross_qk?: V, non_speech_probs?: T",
    T=FLOAT16_OR_32,
    F=_FEATURES,
    I=("int32",),
    M=("int32",),
    V=("float32",),
    infer=_infer_beams,
)
def whisper_beam_search(
    g: Body,
    *inputs: Value | None,
    decoder: Graph,
    eos_token_id: int,
    pad_token_id: int,
    encoder: Graph | None = None,
    init_decoder: Graph | None = None,
    model_type: int = 2,
    decoder_start_token_id: int = -1,
    no_repeat_ngram_size: int = 0,
    vocab_size: int = -1,
    early_stopping: int = 0,
    decoder_output_cross_qk: int | None = None,
    beginning_timestamp_token_id: int | None = None,
    no_timestamps_token_id: int | None = None,
    no_speech_token_id: int | None = None,
    start_of_lm_token_id: int | None = None,
    transcribe_token_id: int | None = None,
    translate_token_id: int | None = None,
) -> list[Value | None]:
    *common, _, extra_ids, temperature = inputs
    if decoder_output_cross_qk or g.wants(3):
        raise g.unsupported("the output cross_qk")
    if extra_ids:
        raise g.unsupported("the input extra_decoding_ids")
    return g.as_a_model(lambda: _beam_search(g, temperature, *common))


def _greedy_search(g: Body, *inputs: Value | None) -> Value:
    ids, max_length, min_length, repetition_penalty, vocab_mask, prefix_vocab_mask, mask = inputs
    assert ids and max_length
    model = model_of(g, ids, mask, None)
    rules = Rules(g, model.prompt, _integer(g, min_length), _real(g, repetition_penalty), vocab_mask, prefix_vocab_mask)
    return GreedySearch(g, model, rules, _checked_length(g, max_length, model, rules)).run()


def _beam_search(g: Body, temperature: Value | None, *inputs: Value | None) -> list[Value | None]:
    g.float_type = _FLOAT32
    x, max_length, min_length, beams, returned, length_penalty, repetition_penalty, *masks, prompt, processor = inputs
    vocab_mask, prefix_vocab_mask, mask = masks
    assert x and max_length
    model = model_of(g, x, mask, prompt)
    min_length, beams, returned, processor = (_integer(g, each) for each in (min_length, beams, returned, processor))
    length_penalty, repetition_penalty, temperature = (
        _real(g, each) for each in (length_penalty, repetition_penalty, temperature)
    )
    assert beams and returned
    rules = Rules(
        g, model.prompt, min_length, repetition_penalty, vocab_mask, prefix_vocab_mask, temperature, processor
    )
    beams = g.checked(beams, _is_within(g, beams, 1, _MOST_BEAMS), f"num_beams must be from 1 to {_MOST_BEAMS}")
    beams = g.checked(beams, _is_within(g, returned, 1, beams), "num_return_sequences must be from 1 to num_beams")
    search = BeamSearch(g, model, rules, _checked_length(g, max_length, model, rules), beams, length_penalty or 1.0)
    best, scores, logits = search.run(returned)
    floats = best.scores, scores, None, _no_speech(g, logits, beams) if g.wants(4) else None
    return [best.sequences, *(each and g.Cast(each, to=dtype_to_onnx(_score_type(g.node))) for each in floats)]


def _no_speech(g: Body, logits: Value | None, beams: Value) -> Value:
    """The chance of the token that says so, right after the prompt."""
    token = g.node.attributes.get("no_speech_token_id", -1)
    if token < 0 or logits is None:
        raise ValueError("non_speech_probs needs a no_speech_token_id, and an encoder that gives logits")
    return g.Gather(g.shaped(g.Gather(g.Softmax(logits), token, axis=1), [-1], beams), 0, axis=1)


def _checked_length(g: Body, max_length: Value, model: Model, rules: Rules) -> Value:
    """Every step depends on the greatest length, so it carries the checks of the other numbers too."""
    length, attributes = g.Cast(g.Reshape(max_length, [1]), to=INT64), g.node.attributes
    if min(attributes["eos_token_id"], attributes["pad_token_id"]) < 0:
        raise ValueError("eos_token_id and pad_token_id cannot be negative")
    fits = _is_within(g, length, g.Add(g.size(model.prompt, 1), 1), _LONGEST)
    length = g.checked(length, fits, f"max_length must exceed the length of the prompt, and be at most {_LONGEST}")
    for name, factor in (("repetition_penalty", rules.repetition_penalty), ("temperature", rules.temperature)):
        length = g.checked(length, g.Greater(factor, 0.0), f"{name} must be positive") if factor else length
    if rules.processor and attributes["model_type"] == 2 and "beginning_timestamp_token_id" not in attributes:
        length = g.checked(length, g.Equal(rules.processor, 0), "a logits_processor needs beginning_timestamp_token_id")
    return length


def _is_within(g: Body, number: Value, least: Value | int, most: Value | int) -> Value:
    return g.And(g.GreaterOrEqual(number, least), g.LessOrEqual(number, most))


def _integer(g: Body, number: Value | None) -> Value | None:
    return number and g.Cast(g.Reshape(number, [1]), to=INT64)


def _real(g: Body, number: Value | None) -> Value | None:
    return number and g.Reshape(g.real(number), [1])
