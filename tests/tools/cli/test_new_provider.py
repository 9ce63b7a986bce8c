"""`opdock new-provider`. The tox environment `new-provider` installs and tests what it writes."""

from pathlib import Path

import pytest

from opdock._tools.cli import main


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", ["kernels", "engine"])
def test_it_writes_a_package_under_the_name(kind):
    assert main(["new-provider", "acme-npu", "--kind", kind]) == 0
    assert 'acme-npu = "opdock_acme_npu"' in Path("opdock-acme-npu/pyproject.toml").read_text()
    assert "class AcmeNpuProvider" in Path("opdock-acme-npu/opdock_acme_npu/provider.py").read_text()


@pytest.mark.parametrize("name", ["../up", "Acme", 'a"b', "7up", "a--b", "", "cpu-numpy", "jit"])
def test_a_name_that_cannot_serve_writes_nothing(name, capsys):
    assert main(["new-provider", name]) == 1
    assert repr(name) in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_an_existing_folder_is_left_alone(capsys):
    Path("opdock-acme").mkdir()
    assert main(["new-provider", "acme"]) == 1
    assert "already exists" in capsys.readouterr().err
    assert not list(Path("opdock-acme").iterdir())
