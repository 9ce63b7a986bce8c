"""Damages small models at random, and runs them: `mutations.py PROVIDER FIRST_SEED COUNT`.

It prints each seed before trying it, so that the last line of a crash says which one it was.
"""

import random
import sys
import threading
from collections import Counter

import numpy as np
import onnx

import opdock
from support import model

NUMBERS = [0, 1, -1, 2, -2, 3, 7, 64, -100, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]


def _weights(**shapes):
    return {name: np.ones(shape, np.float32) for name, shape in shapes.items()}


MODELS = [
    model(
        """image (float[N,2,6,6] x) => (float[N,3] y) <int64[8] pads = {0,0,1,1,0,0,1,1}, float[4] zoom = {1,1,2,2}> {
            padded = Pad(x, pads)
            convolved = Conv<strides = [1,1], pads = [1,1,1,1], group = 1, dilations = [1,1]>(padded, w, b)
            normal = BatchNormalization(convolved, b, b, b, b)
            bent = Relu(normal)
            pooled = MaxPool<kernel_shape = [2,2], strides = [2,2], ceil_mode = 0>(bent)
            wide = ConvTranspose<strides = [2,2], output_padding = [0,0]>(pooled, u)
            deep = SpaceToDepth<blocksize = 2>(wide)
            resized = Resize<mode = "linear">(deep, , zoom)
            mean = GlobalAveragePool(resized)
            flat = Flatten<axis = 1>(mean)
            y = Gemm<transB = 1>(flat, v)
        }""",
        constants=_weights(w=(4, 2, 3, 3), b=4, u=(4, 1, 2, 2), v=(3, 4)),
    ),
    model(
        """text (int64[N,T] x) => (float[N,T,K] y, int64[N,T,K] at)
            <int64[1] zero = {0}, int64[1] two = {2}, int64[2] heads = {2,2}, int64[1] last = {-1}> {
            embedded = Gather<axis = 0>(table, x)
            normal = LayerNormalization<axis = -1>(embedded, scale)
            projected = MatMul(normal, w)
            sizes = Shape(projected)
            leading = Slice(sizes, zero, two)
            target = Concat<axis = 0>(leading, heads)
            split = Reshape(projected, target)
            turned = Transpose<perm = [0,1,3,2]>(split)
            scores = MatMul(split, turned)
            weights = Softmax<axis = -1>(scores)
            summed = ReduceSum<keepdims = 0>(weights, last)
            left, right = Split<axis = 2, num_outputs = 2>(summed)
            joined = Concat<axis = 2>(right, left)
            y, at = TopK<axis = -1>(joined, two)
        }""",
        constants=_weights(table=(5, 4), scale=4, w=(4, 4)),
    ),
    model(
        """control (float[3,1,2] x) => (float[1,2] y, float[N,1,2] all) <int64 trips = {2}, bool go = {1}> {
            states, last = GRU<hidden_size = 2>(x, w, w)
            y, all = Loop(trips, go, start) <body = trip (int64 index, bool going, float[1,2] before)
                => (bool again, float[1,2] after, float[1,2] row) {
                again = Identity(going)
                row = Gather(x, index)
                after = If(going) <then_branch = yes () => (float[1,2] sum) { sum = own.Twice(before) },
                                   else_branch = no () => (float[1,2] same) { same = Mul(row, last) }>
            }>
        }
        <domain: "own", opset_import: ["": 21]> Twice (a) => (b) { b = Add(a, a) }""",
        constants=_weights(w=(1, 6, 2), start=(1, 2)),
        own=1,
    ),
    model(
        """integers (int64[2,3] x) => (y) <int64 one = {1}, int64 three = {3}, int64[2] sizes = {2,3},
                                           int64[2] twice = {1,2}, float step = {0.5}, uint8 middle = {128}> {
            counted = Range(one, three, one)
            spread = Expand(three, sizes)
            quotient = Div(spread, x)
            picked = GatherElements<axis = 1>(quotient, x)
            written = ScatterElements<axis = 1>(picked, x, x)
            tiled = Tile(written, twice)
            running = CumSum(tiled, one)
            product = Einsum<equation = "i,ij->j">(counted, running)
            real = Cast<to = 1>(product)
            coarse = QuantizeLinear(real, step, middle)
            y = DequantizeLinear(coarse, step, middle)
        }"""
    ),
]
FEEDS = [np.ones((1, 2, 6, 6), np.float32), np.int64([[0, 4, 2]]), np.ones((3, 1, 2), np.float32), [[1, 2, 1]] * 2]


def _slots(message):
    """Each field that is set, anywhere in the message, as (its message, its name)."""
    for field, value in message.ListFields():
        yield message, field.name
        if field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _slots(item)


def _change_field(proto, rng):
    slots = list(_slots(proto))
    message, name = rng.choice(slots)
    value, twin = getattr(message, name), getattr(rng.choice([each for each, key in slots if key == name]), name)
    if rng.random() < 0.1 or hasattr(value, "ListFields"):
        message.ClearField(name)
    elif isinstance(value, int | float | str | bytes):
        setattr(message, name, rng.choice(NUMBERS) if isinstance(value, int | float) else twin)
    elif rng.random() < 0.15:
        value.extend(twin[:1])
    elif rng.random() < 0.15 or hasattr(value[0], "ListFields"):
        del value[rng.randrange(len(value))]
    else:
        value[rng.randrange(len(value))] = rng.choice(NUMBERS if isinstance(value[0], int | float) else twin)


def mutant(original, rng):
    proto = onnx.ModelProto.FromString(original.SerializeToString())
    if rng.random() < 0.25:
        data = bytearray(proto.SerializeToString())
        data[rng.randrange(len(data))] = rng.randrange(256)
        return bytes(data)
    for _ in range(rng.choice([1, 1, 2, 3])):
        try:
            _change_field(proto, rng)
        except (ValueError, TypeError):  # the number does not fit the field
            continue
    return proto.SerializeToString()


def attempt(data, feed, provider):
    """The error that opdock gave, or None for results. A valid model may loop for ever, so a timer ends the run."""
    options = opdock.RunOptions()
    timer = threading.Timer(1, setattr, (options, "terminate", True))
    try:
        session = opdock.InferenceSession(data, opdock.SessionOptions(log_severity_level=3), [provider])
        session.get_inputs(), session.get_outputs(), session.get_modelmeta()
        timer.start()
        session.run(None, {"x": feed}, options)
    except opdock.errors.OpdockError as error:
        return error
    finally:
        timer.cancel()
    return None


def main(provider, first, count):
    for proto, feed in zip(MODELS, FEEDS):
        opdock.InferenceSession(proto, providers=[provider]).run(None, {"x": feed})
    outcomes = Counter()
    for seed in range(int(first), int(first) + int(count)):
        print(seed, flush=True)
        which = seed % len(MODELS)
        outcomes[attempt(mutant(MODELS[which], random.Random(seed)), FEEDS[which], provider) is None] += 1
    print(outcomes[True], outcomes[False])


if __name__ == "__main__":
    main(*sys.argv[1:])
