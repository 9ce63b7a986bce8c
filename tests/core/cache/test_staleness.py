"""A saved plan is used only for the model, the options, the code and the processor that it was made for."""

import os
import shutil
import sys
import textwrap

import numpy as np
import onnx
import pytest

import opdock
from opdock import _plugins
from opdock._cache import digests
from opdock._load import files
from opdock.errors import InvalidArgument, InvalidGraph
from support import count_calls, model
from support.cached_models import network


@pytest.fixture(params=["young", "settled"])
def age(request, monkeypatch):
    """The digest of a file is remembered once it has settled."""
    if request.param == "settled":
        for module in digests, files:
            monkeypatch.setattr(module, "SETTLING_SECONDS", -1)


def write_keeping_times(path, data):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        with path.open("r+b") as file:
            file.write(data)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def test_a_model_is_found_by_its_contents(start, path, tmp_path):
    shutil.copy(path, tmp_path / "elsewhere.onnx")
    assert [start(path), start(path), start(tmp_path / "elsewhere.onnx")] == [(1, "cold"), (1, "warm"), (1, "warm")]


def test_a_changed_model_of_the_same_size_and_time(start, path, age):
    assert [start(path)[0] for _ in range(3)] == [1] * 3
    write_keeping_times(path, network(2).SerializeToString())
    assert [start(path), start(path)] == [(2, "cold"), (2, "warm")]


def test_changed_external_data_of_the_same_size_and_time(start, path, age):
    onnx.save(network(1), path, save_as_external_data=True, location="data")
    assert [start(path), start(path), start(path)] == [(1, "cold"), (1, "warm"), (1, "warm")]
    write_keeping_times(path.with_name("data"), network(2).graph.initializer[0].raw_data)
    assert [start(path), start(path)] == [(2, "cold"), (2, "warm")]


def test_external_data_that_has_become_a_link_out_of_the_folder_is_refused(start, tmp_path):
    (folder := tmp_path / "model").mkdir()
    onnx.save(network(1), folder / "m.onnx", save_as_external_data=True, location="data")
    start(folder / "m.onnx")
    (folder / "data").symlink_to((folder / "data").rename(tmp_path / "outside"))
    with pytest.raises(InvalidGraph, match="outside the model's folder"):
        start(folder / "m.onnx")


@pytest.mark.skipif(os.name != "posix", reason="Windows has no time of change")
def test_a_settled_file_is_hashed_once(start, path, monkeypatch):
    if files.is_in_memory(path):
        pytest.skip("a write to tmpfs may leave its times")
    for module in digests, files:
        monkeypatch.setattr(module, "SETTLING_SECONDS", -1)
    start(path), start(path)
    reads = count_calls(monkeypatch, files.OpenFile, "read")
    assert (start(path), reads) == ((1, "warm"), [])


def options(**settings):
    return {"sess_options": opdock.SessionOptions(**settings)}


def fixing(name):
    given = opdock.SessionOptions()
    given.add_free_dimension_override_by_name(name, 1)
    return given


@pytest.mark.parametrize(
    "other",
    [
        options(intra_op_num_threads=97),
        options(graph_optimization_level=opdock.GraphOptimizationLevel.ORT_DISABLE_ALL),
        {"sess_options": fixing("n")},
        {"providers": ["cpu-numpy"], "fallback": False},
        {"providers": [("cpu-jit", {"vector_width": 4})]},
    ],
)
def test_other_options_have_a_plan_of_their_own(start, path, other):
    states = [start(path, **given)[1] for given in ({}, other, other, {})]
    assert states == ["cold", "cold", "warm", "warm"]


def test_a_misspelt_dimension_is_reported_on_a_warm_start_too(start, path, caplog):
    assert [start(path, fixing("m"))[1] for _ in range(2)] == ["cold", "warm"]
    assert len(caplog.messages) == 2


def test_supplied_weights_are_used(start, path):
    given = opdock.SessionOptions()
    given.add_initializer("w", onnx.numpy_helper.to_array(network(3).graph.initializer[0]))
    assert [start(path), start(path, given), start(path)] == [(1, "cold"), (3, "cold"), (1, "warm")]


@pytest.mark.parametrize("part", ["processor", "interpreter"])
def test_another_processor_or_python(start, path, monkeypatch, part):
    start(path)
    monkeypatch.setattr(_plugins, part, lambda: "another")
    monkeypatch.delitem(vars(_plugins.installed()), "fingerprint")
    assert [start(path), start(path)] == [(1, "cold"), (1, "warm")]


PLUGIN = """
    import os
    import numpy as np
    from opdock.plugin import *
    OPDOCK_API, FACTOR, compiled = 2, {factor}, []

    class Scaling(Executable):
        def __init__(self, factor):
            self.factor = factor
        def launches(self, inputs, context):
            yield Launch("scale")
            return [inputs[0] * self.factor]
        def save(self):
            return {{"factor": self.factor, "engine": bytes(2**21)}} if {saves} else None

    class Acme(Provider):
        identity = property(lambda self: os.environ.get("ACME_DRIVER", ""))
        def check(self, node):
            return None if node.op_type == "Relu" and not os.environ.get("ACME_BUSY") else "not mine"
        def compile(self, graph):
            compiled.append(graph.nodes[0].schema.op_type)
            return Scaling(np.float32([FACTOR]))
        def load(self, graph, saved):
            return Scaling(saved["factor"]) if saved["engine"] == bytes(2**21) else None

    @hookimpl
    def opdock_providers():
        return [ProviderSpec("acme", Acme)]
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a provider whose Relu multiplies by a factor, as a new process would find it."""
    (information := tmp_path / "site/acme-1.dist-info").mkdir(parents=True)
    (information / "entry_points.txt").write_text("[opdock]\nacme = acme_plugin\n")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(factor, version="1", saves=True):
        (information / "METADATA").write_text(f"Name: acme\nVersion: {version}\n")
        (tmp_path / "site/acme_plugin.py").write_text(textwrap.dedent(PLUGIN).format(factor=factor, saves=saves))
        monkeypatch.syspath_prepend(tmp_path / "site")
        sys.modules.pop("acme_plugin", None)
        plugins = _plugins.Plugins(_plugins.plugin_entry_points())
        monkeypatch.setattr(_plugins, "installed", lambda: plugins)
        return sys.modules["acme_plugin"].compiled

    yield write
    sys.modules.pop("acme_plugin", None)


def test_a_new_plugin_its_version_its_code_and_its_driver_each_count(start, path, install, monkeypatch):
    start(path)
    install(5)
    assert start(path) == (1, "cold")
    assert [start(path, None, ["acme"]) for _ in range(2)] == [(5, "cold"), (5, "warm")]
    install(5, version="2")
    assert start(path, None, ["acme"]) == (5, "cold")
    install(6, version="2")
    assert start(path, None, ["acme"]) == (6, "cold")
    monkeypatch.setenv("ACME_DRIVER", "newer")
    assert start(path, None, ["acme"]) == (6, "cold")


@pytest.mark.parametrize(("saves", "compilations"), [(True, 1), (False, 2)])
def test_a_provider_that_declines_to_save_compiles_the_saved_graph(start, path, install, saves, compilations):
    compiled = install(5, saves=saves)
    assert [start(path, None, ["acme"]) for _ in range(2)] == [(5, "cold"), (5, "warm")]
    assert compiled == ["Relu"] * compilations


def test_a_provider_is_not_given_saved_nodes_that_it_now_declines(start, path, install, monkeypatch):
    install(5, saves=False)
    start(path, None, ["acme"])
    monkeypatch.setenv("ACME_BUSY", "1")
    assert start(path, None, ["acme"]) == (1, "cold")


def test_a_custom_operator_is_never_saved(start, path, monkeypatch):
    plugins = _plugins.Plugins(_plugins.plugin_entry_points())
    monkeypatch.setattr(_plugins, "installed", lambda: plugins)
    text = "g (float[1,n] x) => (y) { two = acme.Scale(one)  y = Max(x, two) }"
    onnx.save(model(text, constants={"one": np.float32(1)}, acme=1), path)
    for factor in 2, 3:
        opdock.custom_op("acme.Scale")(lambda x, *, by=float(factor): x * by)
        assert start(path) == (factor, "cold")


@pytest.mark.parametrize("size", ["lots", "-1", "5X"])
def test_a_bad_size_is_named(start, path, monkeypatch, size):
    monkeypatch.setenv("OPDOCK_CACHE_SIZE", size)
    with pytest.raises(InvalidArgument, match=f"OPDOCK_CACHE_SIZE is '{size}'"):
        start(path)
