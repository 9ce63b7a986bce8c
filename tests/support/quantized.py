"""Quantised tensors and small QDQ models."""

import numpy as np

from support import model


def whole_range(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng([len(shape), *shape]).integers(limits.min, limits.max + 1, shape).astype(dtype)


def qdq_model(nodes, shape, dtype="uint8", opset=21, outputs="y", **constants):
    """`nodes` lead from "a", the dequantised input "x", to the outputs. A constant that is a tuple is dequantised.

    Such a tuple holds the steps, the scales, the zero points and the axis. "s" and "z" are the input's scale and zero
    point, and "t" and "u" another pair.
    """
    middle = 128 * (dtype == "uint8")
    arrays = {
        "s": np.float32(0.03),
        "z": np.array(middle - 9, dtype),
        "t": np.float32(0.11),
        "u": np.array(middle + 5, dtype),
    }
    for name, value in constants.items():
        if isinstance(value, tuple):
            arrays |= {f"{name}_{part}": array for part, array in zip("qsz", value)}
            axis = f"<axis = {value[3]}>" * bool(np.ndim(value[1]))
            nodes = f"{name} = DequantizeLinear{axis}({name}_q, {name}_s, {name}_z) {nodes}"
        else:
            arrays[name] = value
    text = f"g ({dtype}{list(shape)} x) => ({outputs}) {{ a = DequantizeLinear(x, s, z) {nodes} }}"
    return model(text.replace("'", ""), opset, arrays)


def weights(*shape, axis=None, dtype="int8", shifted=False):
    """For `qdq_model`, with a scale for each position of `axis` if that is given."""
    each = () if axis is None else (shape[axis],)
    scales = np.random.default_rng(0).uniform(0.001, 0.002, each).astype(np.float32)
    zero_points = whole_range(dtype, *each) if shifted else np.full(each, 128 * (dtype == "uint8"), dtype)
    return whole_range(dtype, *shape), scales, zero_points, axis


def bias(count):
    return whole_range("int16", count).astype(np.int32), np.full(count, 4e-5, np.float32), np.zeros(count, np.int32), 0
