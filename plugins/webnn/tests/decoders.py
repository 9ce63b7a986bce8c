"""Small decoders with seeded weights, in the two forms that exporters write."""

import numpy as np

from support import model, run

VOCABULARY, WIDTH = 50, 32


def _seeded(**shapes):
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def appending(positions="position_ids"):
    """As optimum writes it: Concat extends the cache. `positions` may be "length", which is that of the cache."""
    weights = _seeded(words=(VOCABULARY, WIDTH), places=(24, WIDTH), qkv=(WIDTH, 3 * WIDTH), head=(WIDTH, VOCABULARY))
    weights["qkv"] /= 8
    numbers = {"heads": [0, 0, 2, 16], "flat": [0, 0, WIDTH], "middle": [1, 2]}
    cache, total = "float[batch, 2, past, 16]", '"past + sequence"'
    return model(
        f"""g (int64[batch, sequence] input_ids, int64[batch, {total}] attention_mask,
               {"int64[batch, sequence] position_ids," * (positions == "position_ids")}
               {cache} "past_key_values.0.key", {cache} "past_key_values.0.value") =>
              (float[batch, sequence, {VOCABULARY}] logits,
               float[batch, 2, {total}, 16] "present.0.key", float[batch, 2, {total}, 16] "present.0.value")
              <float hidden = {{-1e30}}, float shown = {{0}}> {{
            length = Shape<start=2, end=3>("past_key_values.0.key")
            word = Gather(words, input_ids)
            place = Gather(places, {positions})
            x = Add(word, place)
            projected = MatMul(x, qkv)
            q0, k0, v0 = Split<axis=2, num_outputs=3>(projected)
            q1 = Reshape(q0, heads)  q = Transpose<perm=[0, 2, 1, 3]>(q1)
            k1 = Reshape(k0, heads)  k = Transpose<perm=[0, 2, 1, 3]>(k1)
            v1 = Reshape(v0, heads)  v = Transpose<perm=[0, 2, 1, 3]>(v1)
            "present.0.key" = Concat<axis=2>("past_key_values.0.key", k)
            "present.0.value" = Concat<axis=2>("past_key_values.0.value", v)
            keys = Transpose<perm=[0, 1, 3, 2]>("present.0.key")
            scores = MatMul(q, keys)
            mask = Unsqueeze(attention_mask, middle)
            visible = Cast<to=9>(mask)
            bias = Where(visible, shown, hidden)
            masked = Add(scores, bias)
            shares = Softmax(masked)
            mixed = MatMul(shares, "present.0.value")
            joined = Transpose<perm=[0, 2, 1, 3]>(mixed)
            merged = Reshape(joined, flat)
            y = Add(x, merged)
            logits = MatMul(y, head) }}""",
        constants={**weights, **{name: np.int64(each) for name, each in numbers.items()}},
    )


def grouped(dtype=np.float32):
    """As onnxruntime-genai writes it: GroupQueryAttention, 4-bit weights, and a head that is tied to the table."""
    random, real = np.random.default_rng(0), "float" if dtype == np.float32 else "float16"
    angles = np.arange(24)[:, None] / 3.0 ** np.arange(4)
    floats = {"cos": np.cos(angles), "sin": np.sin(angles), "gain": random.normal(0, 1, WIDTH)}
    floats |= {"qkv_scales": random.normal(0, 0.04, (64, 2)), "word_scales": random.normal(0, 0.2, (VOCABULARY, 2))}
    constants = {name: each.astype(dtype) for name, each in floats.items()}
    constants |= {name: random.integers(0, 256, (n, 2, 8), np.uint8) for name, n in (("qkv", 64), ("words", 50))}
    cache = f"{real}[batch, 2, past, head_size]"
    return model(
        f"""g (int64[batch, sequence] input_ids, int64[batch, total] attention_mask,
               {cache} "past_key_values.0.key", {cache} "past_key_values.0.value") =>
              ({real}[batch, sequence, {VOCABULARY}] logits,
               {real}[batch, 2, total, head_size] "present.0.key", {real}[batch, 2, total, head_size] "present.0.value")
              <int64[1] one = {{1}}, int64 second = {{1}}, int64[2] rows = {{{VOCABULARY}, 16}}> {{
            count = ReduceSum<keepdims=0>(attention_mask, one)
            last64 = Sub(count, one)  last = Cast<to=6>(last64)
            sizes = Shape(attention_mask)  total64 = Gather(sizes, second)  total = Cast<to=6>(total64)
            table = Reshape(words, rows)
            x = com.microsoft.GatherBlockQuantized<block_size=16>(table, input_ids, word_scales)
            packed = com.microsoft.MatMulNBits<K=32, N=64, block_size=16>(x, qkv, qkv_scales)
            mixed, "present.0.key", "present.0.value" =
                com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
                    packed, , , "past_key_values.0.key", "past_key_values.0.value", last, total, cos, sin)
            wide = Add(mixed, mixed)
            strong = Add(wide, wide)
            y = com.microsoft.SkipSimplifiedLayerNormalization(x, strong, gain)
            logits = com.microsoft.MatMulNBits<K=32, N={VOCABULARY}, block_size=16>(y, words, word_scales) }}""",
        constants=constants,
        com_microsoft=1,
    )


def greedy_text(proto, prompt, length):
    """The prompt, continued by opdock with a cache that grows."""
    names, tokens = [each.name for each in proto.graph.input], list(prompt)
    dtype = np.float32 if proto.graph.output[0].type.tensor_type.elem_type == 1 else np.float16
    cache = [np.zeros((1, 2, 0, 16 if "position_ids" in names else 8), dtype)] * 2
    for at in range(length - 1):
        rows = {"input_ids": [tokens[at]], "attention_mask": [1] * (at + 1), "position_ids": [at]}
        feeds = {name: np.int64([row]) for name, row in rows.items() if name in names}
        logits, *cache = run(proto, feeds | dict(zip(names[-2:], cache)))
        tokens += [int(logits.argmax())] * (at + 1 == len(tokens))
    return tokens
