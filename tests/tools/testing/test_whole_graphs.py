"""`whole_graphs` notices each fault that only several nodes or several runs show."""

import numpy as np
import pytest

from opdock.plugin import Executable, Launch, Provider
from opdock.testing import whole_graphs
from support.fake_providers import install, plugin

pytest_plugins = ["pytester"]

TestCpuJit = whole_graphs("cpu-jit", only=".*-(Conv-quantised|MatMul|Softmax)", at_least=12)


class Faulty(Executable):
    def __init__(self, graph, fault):
        self.graph, self.fault, self.kept, self.shape = graph, fault, {}, None

    def save(self):
        return 1 / 0 if self.fault == "saving" else self if self.fault == "not plain" else {1: self.fault}

    def launches(self, inputs, context):
        values = dict(zip(self.graph.inputs, inputs))
        values = self.kept.update(values) or self.kept if self.fault == "state" else values
        self.shape = self.shape or inputs[0].shape
        for node in self.graph.nodes:
            y = (np.add if node.op_type == "Add" else np.negative)(*(values[value] for value in node.inputs))
            values[node.outputs[0]] = y
            if self.fault == "in place":
                values[node.inputs[0]] = y
            yield Launch(node.op_type, (node,))
        outputs = [values[value] for value in self.graph.outputs]
        if self.fault == "own buffers":
            for at, y in enumerate(outputs):
                outputs[at] = self.kept.setdefault((at, y.shape), y)
                outputs[at][...] = y
        return [y * (y.shape == self.shape) for y in outputs] if self.fault == "first shape" else outputs


@pytest.fixture
def failures(monkeypatch, pytester):
    def failures(fault):
        class Mine(Provider):
            def check(self, node):
                return None if node.op_type in ("Add", "Neg") else "not mine"

            def compile(self, graph):
                return 1 / 0 if fault == "compiling" else Faulty(graph, fault)

            def load(self, graph, saved):
                loaded = Faulty(graph, saved[1] if fault == "loading" else fault)  # the key has become text
                if fault == "loads another":
                    loaded.run = lambda inputs, context: [inputs[0] + 1]
                return loaded

        install(monkeypatch, plugin({"mine": Mine}))
        pytester.makepyfile("from opdock.testing import *\nTestGraphs = whole_graphs('mine', only='.*-(Neg|Abs)')")
        passed, skipped, failed = pytester.inline_run("--import-mode=importlib").listoutcomes()
        assert (len(passed) + len(failed), len(skipped)) == (6, 1)
        assert "declines 5 of 10 tests. Most often:\n  5 times: mine: not mine" in skipped[0].longrepr[2]
        return {report.head_line.partition("[")[2].removesuffix("-Neg]") for report in failed}

    return failures


def test_a_right_provider_passes(failures):
    assert failures(None) == set()


@pytest.mark.parametrize(
    ("fault", "scenario"),
    [
        ("in place", "residual"),
        ("first shape", "shapes"),
        ("own buffers", "outputs"),
        ("state", "threads"),
        ("compiling", "residual"),
    ],
)
def test_a_fault_fails_its_scenario(failures, fault, scenario):
    assert scenario in failures(fault)


@pytest.mark.parametrize("fault", ["saving", "not plain", "loading", "loads another"])
def test_a_fault_in_saved_work_fails_that_scenario_alone(failures, fault):
    assert failures(fault) == {"saved"}
