"""Small networks that between them use every kernel, at sizes that leave partial tiles and vectors."""

import numpy as np

from on_device import noise
from support import model


def weights(**shapes):
    return {
        name: noise(*shape, seed=len(name)) / np.sqrt(np.prod(shape[1:]), dtype="f") for name, shape in shapes.items()
    }


def classifier():
    text = """g (float[N, 3, H, W] x) => (float[] y, int64[] best) {
        stem = Conv <strides = [2, 2], pads = [2, 2, 2, 2]> (x, w0, b0)
        active = Relu(stem)
        pooled = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (active)
        wide = Conv <pads = [1, 1, 1, 1]> (pooled, w1, b0)
        residual = Add(wide, pooled)
        each = Conv <group = 35, pads = [1, 0, 1, 2], strides = [2, 1]> (residual, w2, b0)
        grouped = Conv <group = 5> (each, w3)
        mean = GlobalAveragePool(grouped)
        flat = Flatten(mean)
        scores = Gemm <transB = 1> (flat, w4, b4)
        y = Softmax(scores)
        best = ArgMax <axis = 1> (scores)
    }"""
    shapes = {"w0": (35, 3, 5, 5), "b0": (35,), "w1": (35, 35, 3, 3), "w2": (35, 1, 3, 3), "w3": (20, 7, 1, 1)}
    return model(text, 20, weights(**shapes, w4=(11, 20), b4=(11,))), lambda size: {
        "x": noise(size % 2 + 1, 3, size, 11)
    }


def upscaler():
    text = """g (float[1, 4, H, W] x) => (float[] y) <float[4] scales = {1, 1, 1.5, 0.75}> {
        features = Conv <dilations = [2, 1]> (x, w0)
        blocks = DepthToSpace <blocksize = 2> (features)
        large = ConvTranspose <strides = [2, 2], pads = [4, 4, 4, 4], output_padding = [1, 1]> (blocks, w1, b1)
        bounded = Tanh(large)
        y = Resize <mode = "linear"> (bounded, "", scales)
    }"""
    return model(text, 20, weights(w0=(8, 4, 2, 1), w1=(2, 3, 9, 9), b1=(3,))), lambda size: {"x": noise(1, 4, size, 3)}


def encoder():
    text = """g (int64[B, S] ids, bool[B, 1, 1, S] mask) => (float[] y) {
        x = Gather(table, ids)
        q = MatMul(x, wq)
        kv = MatMul(x, wkv)
        mixed = Attention <q_num_heads = 4, kv_num_heads = 2, is_causal = 1> (q, kv, kv, mask)
        sum = Add(mixed, x)
        normal = LayerNormalization(sum, scale, scale)
        y = Gelu(normal)
    }"""

    def feeds(size):
        ids = np.random.default_rng(size).integers(-50, 50, (size % 3 + 1, size))
        return {"ids": ids, "mask": (ids % 5 > 0)[:, None, None]}

    return model(text, 23, weights(table=(50, 24), wq=(24, 24), wkv=(24, 12), scale=(24,))), feeds


def decoder():
    """One token, with its positions and its mask worked out from shapes, as exporters write them."""
    text = """g (int64[1, 1] token, float[1, 2, P, 16] past_k, float[1, 2, P, 16] past_v, int64[1, T] mask)
    => (float[] y, int64[] best, float[] k, float[] v)
    <int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[4] by_head = {1, 2, 1, 16}, int64[3] flat = {1, 1, 32}> {
        shape = Shape(past_k)
        past = Gather(shape, two)
        total = Add(past, one)
        position = Range(past, total, one)
        word = Gather(words, token)
        place = Gather(places, position)
        x = Add(word, place)
        projected = MatMul(x, w)
        q = Reshape(projected, by_head)
        k = Concat <axis = 2> (past_k, q)
        v = Concat <axis = 2> (past_v, q)
        keys = Range(zero, total, one)
        earlier = LessOrEqual(keys, position)
        wanted = Cast <to = 9> (mask)
        seen = And(earlier, wanted)
        mixed = Attention(q, k, v, seen)
        joined = Reshape(mixed, flat)
        y = LayerNormalization(joined, scale)
        best = ArgMax <axis = 2> (k)
    }"""

    def feeds(size):
        past = {name: noise(1, 2, size, 16, seed=seed) for seed, name in enumerate(("past_k", "past_v"))}
        return {"token": np.array([[size % 50]]), "mask": np.arange(1, size + 2)[None] % 7, **past}

    return model(text, 23, weights(words=(50, 32), places=(400, 32), w=(32, 32), scale=(32,))), feeds


def segmenter():
    text = """g (float[1, 3, H, W] x) => (float[] y) <float[4] twice = {1, 1, 2, 2}> {
        stem = Conv <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, w0)
        fine = Relu(stem)
        pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (fine)
        wide = Conv <pads = [1, 1, 1, 1]> (pooled, w1)
        smooth = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (wide)
        mean = GlobalAveragePool(smooth)
        gated = Mul(smooth, mean)
        large = Resize <mode = "nearest"> (gated, "", twice)
        scores = Conv(large, w2)
        size = Shape <start = 2> (x)
        y = Resize <mode = "linear", axes = [2, 3]> (scores, "", "", size)
    }"""
    constants = weights(w0=(32, 3, 3, 3), w1=(32, 32, 3, 3), w2=(2, 32, 1, 1))
    return model(text, 20, constants), lambda size: {"x": noise(1, 3, size, 2 * size - size % 3 - 1)}


def small_integers(*shape, dtype="uint8"):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


def language_model():
    """As onnxruntime-genai's builder writes one: 4-bit weights, a table that is tied to them, and a cache."""
    text = """g (int64[1, S] ids, float[1, 1, P, 16] k, float[1, 1, P, 16] v, int32[1] last, int32 total)
    => (float[] y, float[] k2, float[] v2) <int64[2] as_rows = {70, 16}> {
        table = Reshape(words, as_rows)
        x = com.microsoft.GatherBlockQuantized <bits = 4, block_size = 16> (table, ids, scales)
        qkv = com.microsoft.MatMulNBits <K = 32, N = 64, bits = 4, block_size = 32> (x, w, w_scales, w_zeros)
        mixed, k2, v2 = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1, do_rotary = 1> (
            qkv, "", "", k, v, last, total, cos, sin)
        y = com.microsoft.MatMulNBits <K = 32, N = 70, bits = 4, block_size = 16> (mixed, words, scales)
    }"""
    constants = {"words": small_integers(70, 2, 8), "w": small_integers(64, 1, 16), "w_zeros": small_integers(64, 1)}
    constants |= {"scales": noise(70, 2) / 8, "w_scales": noise(64, 1) / 32}
    constants |= {"cos": np.cos(noise(400, 8)), "sin": np.sin(noise(400, 8))}

    def feeds(size):
        """A prompt, or for an even size one token."""
        new = size if size % 2 else 1
        past = {name: noise(1, 1, size, 16, seed=seed) for seed, name in enumerate("kv")}
        ids = np.arange(size, size + new)[None] % 70
        return {"ids": ids, "last": np.int32([size + new - 1]), "total": np.array(size + new, np.int32), **past}

    return model(text, 21, constants, com_microsoft=1), feeds


def quantized():
    text = """g (float[1, 3, H, 9] x) => (int32[] y) <float s = {0.03125}, float large = {0.5}, uint8 z = {120},
        int8 none = {0}, int64[3] by_channel = {1, 20, -1}> {
        steps = QuantizeLinear(x, s, z)
        wide = QLinearConv <pads = [1, 1, 1, 1]> (steps, s, z, w0, s, none, large, z)
        each = QLinearConv <group = 20> (wide, s, z, w1, s, z, large, z)
        pooled = MaxPool <kernel_shape = [2, 2]> (each)
        real = DequantizeLinear(pooled, s, z)
        flat = Reshape(real, by_channel)
        rows = Transpose <perm = [0, 2, 1]> (flat)
        again, scale, zero = DynamicQuantizeLinear(rows)
        y = MatMulInteger(again, w2, zero, z)
    }"""
    constants = {"w0": small_integers(20, 3, 3, 3, dtype="int8"), "w1": small_integers(20, 1, 3, 3)}
    return model(text, 21, constants | {"w2": small_integers(20, 7)}), lambda size: {"x": noise(1, 3, size, 9)}


def listener():
    text = """g (float[T, 2, 5] x, int32[2] lengths) => (float[] y, float[] last, float[] cell) {
        both, last, cell = LSTM <hidden_size = 19, direction = "bidirectional"> (x, w0, r0, b0, lengths)
        joined = ReduceSum <keepdims = 0> (both, directions)
        y = GRU <hidden_size = 6> (joined, w1, r1)
    }"""
    constants = weights(w0=(2, 76, 5), r0=(2, 76, 19), b0=(2, 152), w1=(1, 18, 19), r1=(1, 18, 6))
    proto = model(text, 21, constants | {"directions": np.array([1])})
    return proto, lambda size: {"x": noise(size, 2, 5), "lengths": np.int32([size, size // 3])}


def detector():
    text = """g (float[1, N] scores, float[1, N] boxes) => (int64[] best, float[] marked, float[] votes)
    <int64[1] count = {5}, int64 three = {3}> {
        values, best = TopK(scores, count)
        marked = ScatterElements <axis = 1> (boxes, best, values)
        classes = Mod(best, three)
        votes = ScatterElements <axis = 1, reduction = "add"> (boxes, classes, values)
    }"""
    return model(text), lambda size: {"scores": noise(1, size).round(1), "boxes": noise(1, size, seed=1)}


WITHOUT_LAYOUTS = [language_model, quantized, listener, detector]
"""These need no test in each layout."""
NETWORKS = [classifier, upscaler, encoder, decoder, segmenter]
