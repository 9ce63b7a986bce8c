"""Random layers of MatMulNBits, with their results in float64."""

import numpy as np

from support import node_model


def packed(fields, bits):
    """Along the last axis, lowest bits first."""
    fields = np.pad(fields, [(0, 0)] * (fields.ndim - 1) + [(0, -fields.shape[-1] % (8 // bits))])
    return (fields.reshape(*fields.shape[:-1], -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


class Layer:
    """`zero_points` is "none", "packed" or "float". The scales are values that `scales` holds exactly."""

    def __init__(self, depth, columns, bits=4, block=32, zero_points="none", scales=np.float32, dtype=np.float32):
        self.rng, blocks = np.random.default_rng(depth * columns), -(-depth // block)
        self.depth, self.columns, self.bits, self.block, self.dtype = depth, columns, bits, block, dtype
        self.fields = self.rng.integers(1 << bits, size=(columns, blocks, block))
        self.scales = (self.rng.uniform(-1, 1, (columns, blocks)) / 2**bits).astype(scales).astype(dtype)
        self.points, self.given_points = np.full((columns, blocks), 1 << bits - 1), None
        if zero_points == "packed":
            self.points = self.rng.integers(1 << bits, size=(columns, blocks))
            self.given_points = packed(self.points, bits)
        elif zero_points == "float":
            self.points = self.given_points = self.rng.uniform(0, 1 << bits, (columns, blocks)).astype(dtype)

    @property
    def weights(self):
        """[column, depth]"""
        steps = self.fields - self.points.astype(np.float64)[..., None]
        return (steps * self.scales[..., None]).reshape(self.columns, -1)[:, : self.depth]

    def model(self, level, bias=None):
        """It takes any number of rows. Also gives its input's name."""
        inputs = [self.noise(1), packed(self.fields, self.bits), self.scales, self.given_points, None, bias]
        attributes = {"K": self.depth, "N": self.columns, "bits": self.bits, "block_size": self.block}
        options = {"domain": "com.microsoft", "opset": 1, "constant": [1, 2, 3, 5], "accuracy_level": level}
        proto, (name,) = node_model("MatMulNBits", inputs, **attributes, **options)
        proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
        return proto, name

    def noise(self, rows):
        return self.rng.standard_normal((rows, self.depth)).astype(self.dtype)

    def steps(self, rows):
        """Activations that int8 holds exactly: each 16 of them are whole steps, and reach 127."""
        x = self.rng.integers(-127, 128, (rows, self.depth))
        x[:, ::16] = self.rng.choice([-127, 127], x[:, ::16].shape)
        return (x * 2.0 ** self.rng.integers(-9, -5, (rows, 1))).astype(self.dtype)

    def assert_right(self, y, x, bias=0, tolerance=2e-6):
        want = x.astype(np.float64) @ self.weights.T + bias
        assert (y.shape, y.dtype) == (want.shape, self.dtype)
        np.testing.assert_allclose(y, want, rtol=0, atol=tolerance * np.abs(want).max(initial=0))
