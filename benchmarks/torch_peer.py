"""The models of opencl.py in eager PyTorch and float32, with a function call for each node."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch.nn import functional


def _attention(q: Any, k: Any, v: Any, *, q_num_heads: int, **_: Any) -> Any:
    heads = (x.unflatten(-1, (q_num_heads, -1)).transpose(1, 2) for x in (q, k, v))
    return functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)


def _group_query_attention(*inputs: Any, num_heads: int, kv_num_heads: int, do_rotary: int) -> Any:
    """For a first prompt or for one token. It appends to the caches in place."""
    packed, _, _, keys, values, _, total, cos, sin = inputs
    heads = packed.unflatten(-1, (num_heads + 2 * kv_num_heads, -1)).transpose(1, 2)
    new = slice(total - heads.shape[2], total)
    first, second = heads[:, :-kv_num_heads].chunk(2, -1)
    turned = torch.cat([first * cos[new] - second * sin[new], first * sin[new] + second * cos[new]], -1)
    keys[:, :, new], values[:, :, new] = turned[:, num_heads:], heads[:, -kv_num_heads:]
    operands = turned[:, :num_heads], keys[:, :, :total], values[:, :, :total]
    y = functional.scaled_dot_product_attention(*operands, is_causal=new.start == 0, enable_gqa=True)
    return y.transpose(1, 2).flatten(2)


def _few_bits(codes: Any, scales: Any, *, N: int, **_: Any) -> Callable[..., Any]:
    """The weights are decoded once."""
    steps = torch.stack([codes & 15, codes >> 4], -1).flatten(2).float() - 8
    return partial(functional.linear, weight=(steps * scales.view(N, -1, 1)).flatten(1))


def _recurrent(kind: Any, order: list[int], w: Any, r: Any, bias: Any, *, hidden_size: int, **_: Any) -> Any:
    """`order` has the place of each of PyTorch's gates among ONNX's."""
    layer = kind(w.shape[2], hidden_size, bidirectional=True, device=w.device)
    for direction, suffix in enumerate(("l0", "l0_reverse")):
        parts = zip(("weight_ih", "weight_hh", "bias_ih", "bias_hh"), (w, r, *bias.chunk(2, 1)))
        for name, part in parts:
            gates = part[direction].unflatten(0, (len(order), -1))
            getattr(layer, f"{name}_{suffix}").data.copy_(gates[order].flatten(0, 1))
    return lambda x: layer(x)[0].unflatten(-1, (2, -1)).transpose(1, 2)


_LAYERS: dict[str, Callable[..., Any]] = {
    "GRU": partial(_recurrent, torch.nn.GRU, [1, 0, 2]),
    "LSTM": partial(_recurrent, torch.nn.LSTM, [0, 2, 3, 1]),
    "MatMulNBits": _few_bits,
}
"""Each takes a node's weights, and gives a function of its first input."""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Attention": _attention,
    "Clip": torch.clamp,
    "Conv": lambda *inputs, strides, pads, group: functional.conv2d(*inputs, strides, pads[:2], 1, group),
    "ConvTranspose": lambda *inputs, strides, pads, output_padding: functional.conv_transpose2d(
        *inputs, strides, pads[:2], output_padding
    ),
    "DepthToSpace": lambda x, *, blocksize, mode: functional.pixel_shuffle(x, blocksize),
    "Einsum": lambda *inputs, equation: torch.einsum(equation.decode(), *inputs),
    "Flatten": lambda x, *, axis=1: x.flatten(axis).flatten(0, axis - 1),
    "Gelu": functional.gelu,
    "Gemm": lambda *inputs, transB: functional.linear(*inputs),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "GridSample": partial(functional.grid_sample, align_corners=False),
    "GroupQueryAttention": _group_query_attention,
    "LayerNormalization": lambda x, scale, bias: functional.layer_norm(x, scale.shape, scale, bias),
    "MatMul": torch.matmul,
    "MaxPool": lambda x, *, kernel_shape, strides, pads: functional.max_pool2d(x, kernel_shape, strides, pads[:2]),
    "Mul": torch.mul,
    "PRelu": lambda x, slope: functional.prelu(x, slope.view(-1)),
    "ReduceMean": lambda x, axis, *, keepdims: x.mean(axis, bool(keepdims)),
    "Relu": torch.relu,
    "ScatterElements": lambda x, indices, updates, *, axis: x.scatter(axis, indices, updates),
    "Sigmoid": torch.sigmoid,
    "SimplifiedLayerNormalization": lambda x, scale: functional.rms_norm(x, scale.shape, scale, 1e-5),
    "TopK": torch.topk,
}


def placed(array: Any, device: Any) -> Any:
    """A single number stays on the host."""
    return array.item() if np.size(array) == 1 else torch.tensor(array, device=device)


def load(path: Path, device: Any) -> Callable[[dict[str, Any]], Any]:
    """A function from the inputs to the first output."""
    graph, steps = onnx.load(path).graph, []
    constants = {each.name: placed(onnx.numpy_helper.to_array(each), device) for each in graph.initializer}
    for node in graph.node:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type in _LAYERS:
            layer = _LAYERS[node.op_type](*map(constants.pop, node.input[1:]), **attributes)
            steps.append((layer, node.input[:1], list(node.output)))
        else:
            steps.append((partial(_FUNCTIONS[node.op_type], **attributes), list(node.input), list(node.output)))
    wanted = graph.output[0].name

    @torch.inference_mode()
    def run(feeds: dict[str, Any]) -> Any:
        values = {"": None, **constants, **feeds}
        for function, inputs, outputs in steps:
            results = function(*[values[name] for name in inputs])
            values.update(zip(outputs, results if isinstance(results, tuple) else [results]))
        return values[wanted]

    return run
