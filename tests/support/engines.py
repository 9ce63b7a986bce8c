"""Providers that wrap an engine which reads ONNX files. onnxruntime plays the engine."""

import numpy as np
import onnx

from opdock import toolkit
from opdock.plugin import Executable, Provider


class Engine(Executable):
    def __init__(self, contents):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        self.contents, self.session = bytes(contents), onnxruntime.InferenceSession(bytes(contents), options)

    def run(self, inputs, context):
        names = [each.name for each in self.session.get_inputs()]
        return self.session.run(None, dict(zip(names, inputs, strict=True)))

    def save(self):
        return np.frombuffer(self.contents, np.uint8)


def wrapping(models, base=Provider, opset=None, saves=True, **members):
    """A provider class that appends each model that it compiles to `models`."""

    def compile_model(self, graph):
        models.append(toolkit.to_onnx(graph, opset=opset))
        if all(value.rank is not None for value in (*graph.inputs, *graph.outputs)):  # which the checker demands
            onnx.checker.check_model(models[-1], full_check=True)
        return Engine(models[-1].SerializeToString())

    suffix = "_static" if base is toolkit.StaticShapeProvider else ""
    methods = {
        "check": lambda self, node: "it broadcasts no mask" if node.op_type == "Attention" else None,
        f"compile{suffix}": compile_model,
        f"load{suffix}": lambda self, graph, saved: Engine(saved) if saves else None,
    }
    return type("Wrapping", (base,), methods | members)


def operators(proto):
    return " ".join(node.op_type for node in proto.graph.node)
