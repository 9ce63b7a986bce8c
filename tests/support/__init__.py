"""Helpers shared by all tests."""

import os
import subprocess
import sys
import threading

import numpy as np
import onnx
import onnx.parser

import opdock
from opdock._tools.testing.comparing import assert_same as assert_same
from opdock._tools.testing.models import node_model as node_model

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def model(text, opset=21, constants=None, **domains):
    """A model from a graph in ONNX's text syntax. `constants` become initializers; `com_microsoft=1` adds an import."""
    opsets = {"": opset, **{domain.replace("_", "."): version for domain, version in domains.items()}}
    imports = ", ".join(f'"{domain}": {version}' for domain, version in opsets.items())
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")
    for name, value in (constants or {}).items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return proto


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


def python(*arguments, check=True, cwd=None, timeout=None, **environment):
    """Run this interpreter in a new process, with these additions to the environment."""
    command, environment = [sys.executable, *map(str, arguments)], {**os.environ, **environment}
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment, timeout=timeout)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def finish_saves():
    """Write what is due to the cache, and let go of its memory."""
    for thread in threading.enumerate():
        if thread.name == "opdock-cache":
            sys.modules["opdock._session.keeper"].flush_saves()
            thread.join()


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(given) or original(*given, **named))
    return calls
