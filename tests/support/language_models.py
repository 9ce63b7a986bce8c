"""Small language models inside com.microsoft's searches, with the interfaces that onnxruntime's converters write."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

import support
from opdock._tools.testing.models import hide_sizes

VOCABULARY, WIDTH, END, PAD, START = 80, 8, 10, 1, 11
LAYERS = range(2)
LOGITS = f"float[B, S, {VOCABULARY}] logits"
_CACHE = "float[B, 2, {}, 4] {}_{}_{}_{}"
GREEDY_INPUTS = "x max_length min_length repetition_penalty vocab_mask prefix_vocab_mask attention_mask"
BEAM_INPUTS = (
    "x max_length min_length num_beams num_return_sequences length_penalty repetition_penalty vocab_mask "
    "prefix_vocab_mask attention_mask decoder_input_ids logits_processor cross_qk_layer_head extra_decoding_ids "
    "temperature"
)


def weights():
    """The end token is likely enough that sequences end at various lengths."""
    rng = np.random.default_rng(0)
    shapes = {"words": (VOCABULARY, WIDTH), "places": (32, WIDTH), "head": (WIDTH, VOCABULARY), "audio": (3, WIDTH)}
    shapes |= {f"{name}{layer}": (WIDTH, WIDTH) for name in ("q", "key", "value") for layer in LAYERS}
    shapes |= {f"qkv{layer}": (WIDTH, 3 * WIDTH) for layer in LAYERS} | {"qkv_bias": (3 * WIDTH,)}
    arrays = {name: rng.normal(0, 0.6, shape).astype(np.float32) for name, shape in shapes.items()}
    return arrays | {"prior": np.float32(np.arange(VOCABULARY) == END) * 2.5}


def _graph(inputs, outputs, nodes):
    return onnx.parser.parse_graph(
        f"net ({', '.join(inputs)}) => ({', '.join(outputs)}) "
        "<int64[4] split = {0, 0, 2, 4}, int64[3] merged = {0, 0, 8}, int64[2] middle = {1, 2}, "
        "int64[1] last = {-1}, int64[1] far = {99}, int64[1] one = {1}, float unit = {1}, float large = {10000}> "
        f"{{ {' '.join(nodes)} }}"
    )


def _logits(x):
    return f"bounded = Tanh({x}) raw = MatMul(bounded, head) logits = Add(raw, prior)"


def gpt(length="S", shares_buffers=False):
    inputs = [f"int32[B, {length}] input_ids", f"int32[B, {length}] position_ids", "int32[B, T] attention_mask"]
    inputs += [f"float[2, B, 2, P, 4] past_{layer}" for layer in LAYERS] + [
        "int32[1] past_sequence_length"
    ] * shares_buffers
    nodes = ["word = Gather(words, input_ids) place = Gather(places, position_ids) h0 = Add(word, place)"]
    nodes += [
        f"a{n}, present_{n} = com.microsoft.Attention<num_heads = 2, unidirectional = 1, "
        f"past_present_share_buffer = {int(shares_buffers)}>(h{n}, qkv{n}, qkv_bias, attention_mask, past_{n}"
        f"{', , past_sequence_length' * shares_buffers}) h{n + 1} = Add(h{n}, a{n})"
        for n in LAYERS
    ]
    return _graph(inputs, [LOGITS, *(f"float[2, B, 2, T, 4] present_{n}" for n in LAYERS)], [*nodes, _logits("h2")])


def _caches(when, kind, length):
    return [_CACHE.format(length, when, part, kind, layer) for layer in LAYERS for part in ("key", "value")]


def _heads(result, x, matrix):
    r = result
    return f"{r}_a = MatMul({x}, {matrix}) {r}_b = Reshape({r}_a, split) {r} = Transpose<perm = [0, 2, 1, 3]>({r}_b)"


def _attend(result, x, layer, cache, masked):
    r, (keys, values) = result, (cache.format(part) for part in ("key", "value"))
    return (
        f"{_heads(f'{r}_q', x, f'q{layer}')} {r}_k = Transpose<perm = [0, 1, 3, 2]>({keys}) "
        f"{r}_s = MatMul({r}_q, {r}_k) {r}_m = {f'Add({r}_s, padding)' if masked else f'Identity({r}_s)'} "
        f"{r}_p = Softmax({r}_m) "
        f"{r}_v = MatMul({r}_p, {values}) {r}_t = Transpose<perm = [0, 2, 1, 3]>({r}_v) {r}_y = Reshape({r}_t, merged) "
        f"{r} = Add({x}, {r}_y)"
    )


def _decoding(ids, has_past, masked):
    nodes = [f"h0 = Gather(words, {ids})"]
    if masked:
        nodes += ["m0 = Cast<to = 1>(encoder_attention_mask) m1 = Sub(m0, unit) m2 = Mul(m1, large)"]
        nodes += ["padding = Unsqueeze(m2, middle)"]
    for n in LAYERS:
        for part in ("key", "value"):
            earlier = f"past_{part}_self_{n}, " * has_past
            nodes += [_heads(f"new_{part}{n}", f"h{n}", f"{part}{n}")]
            nodes += [f"present_{part}_self_{n} = Concat<axis = 2>({earlier}new_{part}{n})"]
        nodes += [_attend(f"own{n}", f"h{n}", n, f"present_{{}}_self_{n}", False)]
        nodes += [_attend(f"h{n + 1}", f"own{n}", n, f"{'past' if has_past else 'present'}_{{}}_cross_{n}", masked)]
    return [*nodes, _logits("h2")]


def encoder_decoder(*, audio=False, encoder_decodes=True, context=(), takes_sequence=False):
    """The two subgraphs of T5, or with `audio` of Whisper. `context` are the decoder's further inputs."""
    declared = {
        "encoder_input_ids": "float[B, 3, E] encoder_input_ids" if audio else "int32[B, E] encoder_input_ids",
        "encoder_attention_mask": "int32[B, E] encoder_attention_mask",
        "encoder_hidden_states": f"float[B, E, {WIDTH}] encoder_hidden_states",
    }
    if audio:
        inputs, nodes = (
            [],
            ["frames = Transpose<perm = [0, 2, 1]>(encoder_input_ids) encoder_hidden_states = MatMul(frames, audio)"],
        )
    else:
        inputs, nodes = (
            [declared["encoder_attention_mask"]],
            ["encoder_hidden_states = Gather(words, encoder_input_ids)"],
        )
    nodes += [
        _heads(f"present_{part}_cross_{n}", "encoder_hidden_states", f"{part}{n}")
        for n in LAYERS
        for part in ("key", "value")
    ]
    inputs, outputs = [declared["encoder_input_ids"], *inputs], _caches("present", "cross", "E")
    if encoder_decodes:
        inputs += ["int32[B, S] decoder_input_ids"]
        outputs = [LOGITS, declared["encoder_hidden_states"], *_caches("present", "self", "S"), *outputs]
        nodes += _decoding("decoder_input_ids", False, not audio)
    names = [name for name in declared if name in context or (name == "encoder_attention_mask" and not audio)]
    fed = [f"int32[B, {'L' if takes_sequence else 1}] input_ids", *map(declared.get, names)]
    decoder = _graph(
        [*fed, *_caches("past", "self", "P"), *_caches("past", "cross", "E")],
        [LOGITS, *_caches("present", "self", "T")],
        ["newest = Slice(input_ids, last, far, one)", *_decoding("newest", True, not audio)],
    )
    subgraphs = {"encoder": _graph(inputs, outputs, nodes), "decoder": decoder}
    return subgraphs | {"model_type": 2 if audio else 1, "decoder_start_token_id": START}


def search_model(op_type, inputs, outputs=1, **attributes):
    """A model and its feeds. `inputs` go by the operator's names, and the first is `x`. A number is made a vector."""
    names = (GREEDY_INPUTS if op_type == "GreedySearch" else BEAM_INPUTS).split()
    names = names[:12] if op_type == "BeamSearch" else names
    types = {int: np.int32, float: np.float32}
    given = {name: np.array([x], types[type(x)]) if type(x) in types else x for name, x in inputs.items()}
    attributes = {"eos_token_id": END, "pad_token_id": PAD, **attributes}
    proto, _ = support.node_model(
        op_type, [given.get(name) for name in names], outputs=outputs, domain="com.microsoft", opset=1, **attributes
    )
    hide_sizes(proto.graph.input[:1])
    subgraphs = [item.g for item in proto.graph.node[0].attribute if item.HasField("g")]
    for graph in subgraphs if attributes.get("model_type") == 2 else [proto.graph]:  # only the others may share theirs
        graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights().items())
    return proto, {f"x{names.index(name)}": array for name, array in given.items()}
