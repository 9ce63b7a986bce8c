"""The models of workloads.py in eager PyTorch, a function call for each node."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
from torch.nn import functional


def _attention(q: Any, k: Any, v: Any, *, q_num_heads: int, **_: Any) -> Any:
    heads = (x.unflatten(-1, (q_num_heads, -1)).transpose(1, 2) for x in (q, k, v))
    return functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Attention": _attention,
    "Clip": torch.clamp,
    "Conv": lambda *inputs, strides, pads, group: functional.conv2d(*inputs, strides, pads[:2], 1, group),
    "ConvTranspose": lambda *inputs, strides, pads, output_padding: functional.conv_transpose2d(
        *inputs, strides, pads[:2], output_padding
    ),
    "DepthToSpace": lambda x, *, blocksize, mode: functional.pixel_shuffle(x, blocksize),
    "Flatten": lambda x: x.flatten(1),
    "Gelu": functional.gelu,
    "Gemm": lambda *inputs, transB: functional.linear(*inputs),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "LayerNormalization": lambda x, scale, bias: functional.layer_norm(x, scale.shape, scale, bias),
    "MatMul": torch.matmul,
    "MaxPool": lambda x, *, kernel_shape, strides, pads: functional.max_pool2d(x, kernel_shape, strides, pads[:2]),
    "PRelu": lambda x, slope: functional.prelu(x, slope.view(-1)),
    "Relu": torch.relu,
}


def load(path: Path, device: str) -> Callable[[Any], Any]:
    graph = onnx.load(path).graph
    arrays = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    constants = {
        name: torch.tensor(array, device=device) if array.ndim else array.item() for name, array in arrays.items()
    }
    steps = []
    for node in graph.node:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        steps.append((partial(_FUNCTIONS[node.op_type], **attributes), list(node.input), node.output[0]))

    @torch.inference_mode()
    def run(x: Any) -> Any:
        values = {**constants, "x": x}
        for function, inputs, output in steps:
            values[output] = function(*[values[name] for name in inputs])
        return values[output]

    return run
