import logging
import sys

import numpy as np
import pytest

import opdock
from opdock import _plugins
from opdock._contract.hooks import API_VERSION
from opdock._session.cores import usable_cores
from opdock.errors import InvalidArgument, NotImplemented, PluginError
from opdock.plugin import KernelProvider, KernelSet, ProviderUnavailable, Schema, hookimpl
from support import model, python, run
from support.fake_providers import claiming, install, plugin

RELU = model("g (float[2] x) => (float[2] y) { y = Relu(x) }")
X = {"x": np.array([-1, 2], np.float32)}


def kernels(*declarations, op_type="Relu"):
    """Kernels that give their position in the list, whatever the input."""
    declared = KernelSet({"": 21})
    for index, options in enumerate(declarations):
        declared.kernel(op_type, **options)(lambda x, index=index: np.full_like(x, index))
    return declared


def test_plugins_are_found_by_entry_point_and_a_broken_one_stops_no_other(tmp_path):
    for name, source in {
        "good": "from opdock.plugin import *\nOPDOCK_API = 1\n"
        "@hookimpl\ndef opdock_providers(): return [ProviderSpec('good', KernelProvider)]",
        "bad": "import a_library_that_is_missing",
    }.items():
        (tmp_path / f"{name}.py").write_text(source)
        (info := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[opdock]\n{name} = {name}\n")
    shown = python("-m", "opdock", "providers", cwd=tmp_path)
    listed, _options = shown.stdout.split("\n\n")
    rows = {line.split()[0]: " ".join(line.split()) for line in listed.splitlines()}
    assert rows["good"] == "good good 1.0 host"
    assert rows["bad"] == "bad bad 1.0 - unusable: ModuleNotFoundError: No module named 'a_library_that_is_missing'"
    assert "cpu-numpy" in rows


def test_no_damage_to_any_packages_metadata_stops_the_scan(tmp_path, monkeypatch, caplog):
    declaration = b"[opdock]\nname = %s\n"
    for name, contents in {
        "cut": {"entry_points.txt": b"[console_scripts]\ncut_short\n"},
        "binary": {"entry_points.txt": b"\xff\xfe\0", "METADATA": b"\xff"},
        "folder": {"entry_points.txt/inner": b""},
        "empty": {"entry_points.txt": b"", "METADATA": b""},
        "cutplugin": {"entry_points.txt": b"[opdock]\ncut_short\n", "METADATA": b"Name: cutplugin\n"},
        "nonsense": {"entry_points.txt": declaration % b"not a module!"},
        "nameless": {"entry_points.txt": declaration % b"nameless_plugin", "METADATA": b"\xff"},
    }.items():
        for file, data in contents.items():
            (path := tmp_path / f"{name}-1.dist-info" / file).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    _plugins.installed()  # so that nothing is left to import from the damaged path
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04")
    monkeypatch.setitem(sys.modules, "nameless_plugin", plugin({"nameless": KernelProvider}))
    monkeypatch.setattr(sys, "path", [str(tmp_path), str(tmp_path / "cut.zip"), "null\0", *sys.path])
    assert _plugins.installed.__wrapped__().providers.keys() >= {"cpu-numpy", "nameless"}
    assert len(caplog.messages) == 2  # for the two that are plugins
    assert "cutplugin" in caplog.text


def failing_hook():
    broken = plugin()
    broken.opdock_providers = hookimpl(lambda: 1 / 0)
    return broken


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        (ImportError("no driver"), "ImportError: no driver"),
        (SystemExit(3), "SystemExit: 3"),
        (plugin(api=API_VERSION + 1), f"OPDOCK_API to at most {API_VERSION}, but has {API_VERSION + 1}"),
        (plugin(api=None), "OPDOCK_API"),
        (failing_hook(), "ZeroDivisionError"),
        (plugin({"cpu-numpy": KernelProvider}), "already offers a provider 'cpu-numpy'"),
        (plugin(schemas=[Schema("Relu", ["X: float32"], ["Y: float32"], since_version=14)]), "already has a schema"),
    ],
)
def test_a_broken_plugin_gets_one_warning_and_the_others_work(broken, reason, monkeypatch, caplog):
    install(monkeypatch, broken, plugin({"good": claiming({"Relu"})}))
    for provider in ("good", "cpu-numpy"):
        assert run(RELU, X, provider)[0].tolist() == [0, 2]
    (warning,) = caplog.messages
    assert reason in warning
    assert "package0" in warning


@pytest.mark.parametrize(
    ("declarations", "reason"),
    [
        (({}, {"since": 14}), "(Relu 14 to 21) overlaps"),
        (({"types": {"T": ["float32", "int8"]}}, {"types": {"T": ["int8"]}}), "overlaps"),
        (({"replace": True}, {"replace": True}), "overlaps"),
        (({"types": {"U": ["float32"]}},), "constrains 'U', but the schema of Relu has T"),
    ],
)
def test_conflicting_kernels_are_refused_at_registration(declarations, reason, monkeypatch):
    plugins = install(monkeypatch, plugin({"p": KernelProvider}, {"p": kernels(*declarations)}))
    assert not list(plugins.kernels("p"))
    assert reason in plugins.failures[0].reason


@pytest.mark.parametrize(
    ("opset", "element", "chosen"),
    [(6, "float", 0), (12, "float", 0), (13, "float", 1), (25, "float", 1), (21, "double", 2)],
)
def test_a_kernel_is_chosen_by_the_schemas_version_and_the_types(opset, element, chosen, monkeypatch):
    declared = kernels(
        {"until": 6}, {"since": 7, "types": {"T": ["float32"]}}, {"since": 7, "types": {"T": ["float64"]}}
    )
    install(monkeypatch, plugin({"p": KernelProvider}, {"p": declared}))
    proto = model(f"g ({element}[1] x) => ({element}[1] y) {{ y = Relu(x) }}", opset)
    assert run(proto, {"x": np.ones(1, {"float": "f4", "double": "f8"}[element])}, "p")[0] == chosen


def test_an_open_range_ends_at_the_opset_that_the_plugin_knows(monkeypatch):
    install(monkeypatch, plugin({"p": KernelProvider}, {"p": kernels({}, op_type="Sin")}))
    with pytest.raises(NotImplemented, match="p: its kernels cover versions 1 to 21"):
        run(model("g (float[2] x) => (float[2] y) { y = Sin(x) }", 22), X, "p")


def test_an_open_range_in_an_unknown_domain_is_an_error():
    with pytest.raises(PluginError, match="needs `until`"):
        kernels({"domain": "com.acme"})


def test_another_packages_kernel_is_replaced_only_on_request(monkeypatch):
    install(monkeypatch, plugin(kernels={"cpu-numpy": kernels({})}))
    assert run(RELU, X)[0].tolist() == [0, 2]
    install(monkeypatch, plugin(kernels={"cpu-numpy": kernels({"replace": True})}))
    assert run(RELU, X)[0].tolist() == [0, 0]


def test_a_replacement_that_declines_a_node_leaves_it_to_the_original(monkeypatch):
    install(monkeypatch, plugin(kernels={"cpu-numpy": kernels({"replace": True, "where": lambda node: "not today"})}))
    assert run(RELU, X)[0].tolist() == [0, 2]


def unavailable(context):
    raise ProviderUnavailable("there is no driver")


def test_an_unusable_provider_is_skipped_with_one_warning_unless_fallback_is_off(monkeypatch, caplog):
    install(monkeypatch, plugin({"gpu": unavailable}))
    assert opdock.get_available_providers() == ["cpu-numpy", "CPUExecutionProvider"]
    assert opdock.InferenceSession(RELU, providers=["gpu", "cpu-numpy"]).get_providers() == ["cpu-numpy"]
    assert caplog.record_tuples == [("opdock", logging.WARNING, "Skipping the provider gpu: there is no driver.")]
    with pytest.raises(ProviderUnavailable, match="there is no driver"):
        run(RELU, X, "gpu")


def test_onnxruntimes_other_providers_are_skipped(monkeypatch, caplog):
    install(monkeypatch)
    session = opdock.InferenceSession(RELU, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == ["cpu-numpy"]
    assert len(caplog.messages) == 1


def test_a_misspelt_provider_gets_a_suggestion():
    with pytest.raises(InvalidArgument, match="Did you mean 'cpu-numpy'"):
        opdock.InferenceSession(RELU, providers=["cpu_numpy"])


def test_the_environment_puts_providers_in_front(monkeypatch):
    install(monkeypatch, plugin({"p": claiming({"Relu"})}))
    monkeypatch.setenv("OPDOCK_PROVIDERS", "p")
    assert opdock.InferenceSession(RELU, providers=["CPUExecutionProvider"]).get_providers() == ["p", "cpu-numpy"]


def test_a_provider_gets_its_options_and_the_thread_count(monkeypatch):
    contexts = []
    install(monkeypatch, plugin({"p": lambda context: contexts.append(context) or KernelProvider(context)}))
    options = opdock.SessionOptions()
    options.intra_op_num_threads = 5
    opdock.InferenceSession(RELU, options, [("p", {"tile": 8})])
    opdock.InferenceSession(RELU, None, ["p"], [{"tile": "4"}])
    assert [(each.options, each.threads) for each in contexts] == [({"tile": 8}, 5), ({"tile": "4"}, usable_cores())]


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, 64),
        ({"sys/fs/cgroup/cpu.max": "250000 100000"}, 3),
        ({"sys/fs/cgroup/cpu.max": "10000 100000"}, 1),
        ({"sys/fs/cgroup/cpu.max": "nonsense"}, 64),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "400000", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"}, 64),
        (
            {
                "proc/self/cgroup": "0::/pod/box",
                "sys/fs/cgroup/pod/cpu.max": "2 1",
                "sys/fs/cgroup/pod/box/cpu.max": "8 1",
            },
            2,
        ),
        *(
            (
                {
                    "proc/self/cgroup": f"5:cpuset:/\n4:{listed}:/pod/box",
                    f"sys/fs/cgroup/{mount}/{group}/cpu.cfs_quota_us": "300000",
                    f"sys/fs/cgroup/{mount}/{group}/cpu.cfs_period_us": "100000",
                },
                3,
            )
            for listed, mount in (
                ("cpuacct,cpu", "cpu,cpuacct"),
                ("cpu,cpuacct", "cpuacct,cpu"),
                ("cpuacct,cpu", "cpu"),
            )
            for group in ("pod/box", "pod", ".")
        ),
    ],
)
def test_the_default_thread_count_heeds_affinity_and_cgroup_quotas(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores


def test_a_kernel_may_give_its_outputs_in_a_named_tuple(monkeypatch):
    offered = KernelSet({"": 21})
    offered.kernel("Unique")(lambda x: np.unique_all(x))
    install(monkeypatch, plugin({"toy": KernelProvider}, {"toy": offered}))
    proto = model("g (int64[3] x) => (y, first) { y, first = Unique(x) }")
    assert [each.tolist() for each in run(proto, {"x": [7, 5, 7]}, "toy")] == [[5, 7], [1, 0]]
