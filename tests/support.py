"""Helpers shared by all tests."""

import os

import numpy as np
import onnx
import onnx.parser

import opdock

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def model(text, opset=21, constants=None, **domains):
    """A model from a graph in ONNX's text syntax. `constants` become initializers; `com_microsoft=1` adds an import."""
    opsets = {"": opset, **{domain.replace("_", "."): version for domain, version in domains.items()}}
    imports = ", ".join(f'"{domain}": {version}' for domain, version in opsets.items())
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")
    for name, value in (constants or {}).items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return proto


def node_model(op_type, inputs, *, outputs=1, opset=21, domain="", constant=(), **attributes):
    """A one-node model and its feeds. An input of None is omitted, and the positions in `constant` are initializers."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    arrays = {name: np.asarray(value) for name, value in zip(names, inputs) if name}
    feeds = {name: value for name, value in arrays.items() if names.index(name) not in constant}
    results = [f"y{index}" for index in range(outputs)]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op_type, names, results, domain=domain, **attributes)],
        "one_node",
        [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [onnx.numpy_helper.from_array(value, name) for name, value in arrays.items() if name not in feeds],
    )
    imports = [onnx.helper.make_opsetid(*pair) for pair in {"": 21, domain: opset}.items()]
    return onnx.helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def run(proto, feeds, provider="cpu-numpy"):
    """All outputs from one provider, with no fallback to hide its faults."""
    return opdock.InferenceSession(proto, providers=[provider], fallback=False).run(None, feeds)


def run_peer(proto, feeds):
    """All outputs from onnxruntime, unoptimised."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def assert_same(got, want, rtol=1e-4, atol=1e-5):
    """Shapes, element types and integers match exactly, and floats within the tolerance."""
    if isinstance(want, list | tuple):
        assert len(got) == len(want)
        for one, other in zip(got, want):
            assert_same(one, other, rtol, atol)
        return
    want = np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if "float" in want.dtype.name:
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol=rtol, atol=atol)
    elif want.dtype.kind == "c":
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(got, want)
