"""GreedySearch, BeamSearch and WhisperBeamSearch, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import opdock
import support
from opdock import errors
from support.language_models import END, PAD, START, VOCABULARY, encoder_decoder, gpt, search_model

RNG = np.random.default_rng(1)
IDS = np.int32([[PAD, PAD, 5, 7], [3, 9, 3, 9], [PAD, 20, PAD, 30]])
AUDIO = RNG.standard_normal((3, 3, 6)).astype(np.float32)
MASKS = {
    "vocab_mask": np.int32((RNG.random(VOCABULARY) < 0.5) | (np.arange(VOCABULARY) == END)),
    "prefix_vocab_mask": np.int32(RNG.random((3, VOCABULARY)) < 0.5),
}
LIMITS = {"max_length": 14, "min_length": 8, "repetition_penalty": 1.5}
BEAMS = {"max_length": 14, "min_length": 0, "num_beams": 3, "num_return_sequences": 2, "length_penalty": 1.0}
ATTENTION_MASK = {"attention_mask": np.int32([[0, 1, 1, 1], [0, 0, 1, 1], [1, 1, 1, 1]])}
TIMESTAMP_IDS = {
    "translate_token_id": 12,
    "transcribe_token_id": 13,
    "start_of_lm_token_id": 14,
    "no_timestamps_token_id": 16,
    "beginning_timestamp_token_id": 17,
}
MODELS = {
    "gpt": lambda: {"decoder": gpt()},
    "gpt with init_decoder": lambda: {"decoder": gpt(length=1), "init_decoder": gpt()},
    "t5": lambda: encoder_decoder(encoder_decodes=False),
    "t5 whose encoder decodes": lambda: encoder_decoder(context=["encoder_hidden_states"]),
    "t5 on whole sequences": lambda: encoder_decoder(context=["encoder_input_ids"], takes_sequence=True),
}


def run_peer(proto, feeds):
    """Where a greedy search stops early, onnxruntime leaves the rest of its output as it found the memory."""
    outputs = support.run_peer(proto, feeds)
    if proto.graph.node[0].op_type == "GreedySearch":
        generated = outputs[0][:, feeds["x0"].shape[1] :]
        generated[:, np.logical_or.accumulate((generated == PAD).all(0))] = PAD
    return outputs


def matches(op_type, inputs, outputs=1, provider="cpu-numpy", **attributes):
    proto, feeds = search_model(op_type, inputs, outputs, **attributes)
    got = support.run(proto, feeds, provider)
    want = run_peer(proto, feeds)
    for ours, theirs in zip(got[2:], want[2:]):  # the same holds for the scores of steps that were not taken
        theirs[max(1, np.count_nonzero(ours.any((1, 2, 3)))) :] = 0
    support.assert_same(got, want, 1e-4, 1e-4)
    return got


@pytest.mark.parametrize("model", ["gpt", "gpt with init_decoder"])
@pytest.mark.parametrize(
    "inputs", [{"max_length": 30}, {"max_length": 5}, LIMITS | MASKS | ATTENTION_MASK], ids=["plain", "one", "all"]
)
def test_greedy_search(model, inputs):
    matches("GreedySearch", {"x": IDS, **inputs}, **MODELS[model]())


@pytest.mark.parametrize("size", [1, 2, 6])
def test_no_ngram_is_repeated(size):
    inputs = {"x": IDS, "max_length": 24, "min_length": 23}
    (sequences,) = matches("GreedySearch", inputs, decoder=gpt(), no_repeat_ngram_size=size)
    ngrams = [tuple(sequences[0, at : at + size]) for at in range(2, 23 - size)]
    assert len(set(ngrams)) == len(ngrams)


def test_a_past_that_shares_its_buffer_changes_nothing():
    inputs = {"x": IDS, **LIMITS}
    got = support.run(*search_model("GreedySearch", inputs, decoder=gpt(shares_buffers=True)))
    support.assert_same(got, run_peer(*search_model("GreedySearch", inputs, decoder=gpt())))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "inputs", [{}, LIMITS | MASKS | ATTENTION_MASK | {"length_penalty": 1.6}], ids=["plain", "all"]
)
def test_beam_search(model, inputs):
    options = {"early_stopping": 1, "no_repeat_ngram_size": 3 * bool(inputs), **MODELS[model]()}
    matches("BeamSearch", {"x": IDS, **BEAMS, **inputs}, 3, **options)


@pytest.mark.parametrize("early_stopping", [0, 1])
def test_one_session_serves_any_beams_lengths_and_batches(early_stopping):
    proto, feeds = search_model("BeamSearch", {"x": IDS, **BEAMS}, 2, decoder=gpt(), early_stopping=early_stopping)
    session, lengths = opdock.InferenceSession(proto, providers=["cpu-numpy"]), set()
    for seed in range(12):
        rng = np.random.default_rng(seed)
        ids, beams = rng.integers(VOCABULARY, size=rng.integers(1, 5, 2), dtype=np.int32), rng.integers(1, 6)
        numbers = np.int32([[ids.shape[1] + rng.integers(1, 20)], [0], [beams], [rng.integers(beams) + 1]])
        feeds = dict(zip(feeds, [ids, *numbers, np.float32([rng.choice([0, 0.7, 1, 2])])]))
        got = session.run(None, feeds)
        support.assert_same(got, support.run_peer(proto, feeds), 1e-4, 1e-4)
        lengths.update((got[0] != PAD).sum(-1).flat)
    assert len(lengths) > 5


def test_sequences_come_back_even_if_every_token_is_forbidden():
    inputs = {"x": IDS, **BEAMS, "vocab_mask": np.zeros(VOCABULARY, np.int32)}
    sequences, scores = matches("BeamSearch", inputs, 2, decoder=gpt())
    assert (sequences[:, 0, :4] == IDS).all() and np.isneginf(scores).all()


def test_vocab_size_hides_the_padding_of_logits():
    got = matches("GreedySearch", {"x": IDS, "max_length": 12}, decoder=gpt(), vocab_size=VOCABULARY)
    (narrowed,) = support.run(*search_model("GreedySearch", {"x": IDS, "max_length": 12}, decoder=gpt(), vocab_size=40))
    assert narrowed.max() < 40 <= got[0].max()


@pytest.mark.parametrize("op_type", ["BeamSearch", "WhisperBeamSearch"])
@pytest.mark.parametrize("context", [[], ["encoder_hidden_states"]], ids=["caches", "hidden states"])
def test_whisper(op_type, context):
    prompt = {"decoder_input_ids": np.int32([[START, 12, 16]] * 3)} if context else {}
    options = encoder_decoder(audio=True, context=context)
    matches(op_type, {"x": AUDIO, **BEAMS, **LIMITS, **MASKS, **prompt}, 3, early_stopping=1, **options)


@pytest.mark.parametrize("processor", [0, 1])
@pytest.mark.parametrize("prompt", [[START, 13], [START, 13, 17]], ids=str)
def test_whisper_with_timestamps_and_a_temperature(processor, prompt):
    inputs = {"x": AUDIO, **BEAMS, "decoder_input_ids": np.int32([prompt] * 3), "logits_processor": processor}
    options = encoder_decoder(audio=True) | TIMESTAMP_IDS
    matches("WhisperBeamSearch", {**inputs, "temperature": 0.4}, 3, early_stopping=1, **options)


def test_the_chance_of_no_speech_is_that_of_its_token_after_the_prompt():
    options = encoder_decoder(audio=True)
    proto, feeds = search_model("WhisperBeamSearch", {"x": AUDIO, **BEAMS}, 5, no_speech_token_id=15, **options)
    proto.graph.node[0].output[3] = ""
    del proto.graph.output[3]
    _, _, scores, chances = support.run(proto, feeds)
    support.assert_same(chances, np.exp(scores[0, :, 0, 15]))


@pytest.mark.parametrize(("op_type", "model"), [("GreedySearch", "gpt"), ("BeamSearch", "t5 whose encoder decodes")])
def test_the_model_is_compiled(op_type, model):
    inputs = {"x": IDS, **(BEAMS if op_type == "BeamSearch" else {}), **LIMITS}
    matches(op_type, inputs, provider="cpu-jit", no_repeat_ngram_size=2, **MODELS[model]())


def test_settings_may_be_constants_and_simplifying_may_be_off():
    proto, feeds = search_model("BeamSearch", {"x": IDS, **BEAMS, **MASKS}, 2, **MODELS["t5"]())
    want, options = run_peer(proto, feeds), opdock.SessionOptions()
    proto.graph.initializer.extend(numpy_helper.from_array(feeds.pop(name), name) for name in list(feeds)[1:])
    del proto.graph.input[1:]
    options.graph_optimization_level = opdock.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = opdock.InferenceSession(proto, options, providers=["cpu-numpy"])
    support.assert_same(session.run(None, feeds), want, 1e-4, 1e-4)
    support.assert_same(session.run(["y1"], feeds), want[1:], 1e-4, 1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_the_optimized_model_keeps_its_search_for_both_runtimes(model, tmp_path):
    proto, feeds = search_model("BeamSearch", {"x": IDS, **BEAMS}, early_stopping=1, **MODELS[model]())
    options = opdock.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    want = opdock.InferenceSession(proto, options, providers=["cpu-numpy"]).run(None, feeds)
    support.assert_same(support.run(tmp_path / "saved.onnx", feeds), want)
    support.assert_same(support.run_peer(onnx.load(tmp_path / "saved.onnx"), feeds), want)


@pytest.mark.parametrize("provider", ["cpu-numpy", "cpu-jit"])
def test_a_bad_number_is_named(provider):
    good = {"x": IDS, **BEAMS, "repetition_penalty": 1.0}
    session = opdock.InferenceSession(search_model("BeamSearch", good, decoder=gpt())[0], providers=[provider])
    bad = [("max_length", 4), ("max_length", 2**31 - 1), ("num_beams", 0), ("num_beams", 2**31 - 1)]
    for name, value in [*bad, ("num_return_sequences", 4), ("repetition_penalty", 0.0)]:
        with pytest.raises(errors.InvalidArgument, match=f"{name} must"):
            session.run(None, search_model("BeamSearch", {**good, name: value}, decoder=gpt())[1])


@pytest.mark.parametrize("name", [*MASKS, *ATTENTION_MASK])
def test_a_mask_of_another_size_is_not_broadcast(name):
    inputs = {"x": IDS, **BEAMS, name: (MASKS | ATTENTION_MASK)[name][..., :1]}
    with pytest.raises(errors.InvalidArgument, match="Reshape"):
        support.run(*search_model("BeamSearch", inputs, decoder=gpt()))


@pytest.mark.parametrize(
    ("inputs", "options", "error", "message"),
    [
        ({}, {"decoder_output_cross_qk": 1}, errors.NotImplemented, "cross_qk"),
        ({"extra_decoding_ids": IDS}, {}, errors.NotImplemented, "extra_decoding_ids"),
        ({}, {"model_type": 3}, errors.InvalidGraph, "model_type is 3"),
        ({}, {"encoder": None}, errors.InvalidGraph, "needs an encoder"),
        ({}, {"decoder": gpt(shares_buffers=True)}, errors.NotImplemented, "share a buffer"),
        ({}, {"decoder_start_token_id": -1}, errors.InvalidGraph, "decoder_start_token_id"),
    ],
)
def test_other_forms_are_refused(inputs, options, error, message):
    options = encoder_decoder(audio=True) | options
    with pytest.raises(error, match=message):
        support.run(*search_model("WhisperBeamSearch", {"x": AUDIO, **BEAMS, **inputs}, **options))
