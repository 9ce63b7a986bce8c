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


NETWORKS = [classifier, upscaler, encoder, decoder, segmenter]
