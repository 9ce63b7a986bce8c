"""The stand-in beside a real package that has another name, as onnxruntime-gpu does."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
WHO = "import onnxruntime; print(onnxruntime.get_available_providers())"


def uv(*arguments):
    subprocess.run(["uv", *map(str, arguments), "--quiet", "--python", sys.executable], check=True)


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    # Its files are edited below, so they must not be links into uv's cache.
    uv("pip", "install", "--no-deps", "--link-mode", "copy", "--target", folder / "real", "onnxruntime===1.32.0")
    old, new = folder / "real/onnxruntime-1.32.0.dist-info", folder / "real/onnxruntime_gpu-1.32.0.dist-info"
    old.rename(new)
    metadata = (new / "METADATA").read_text("utf-8")
    (new / "METADATA").write_text(metadata.replace("Name: onnxruntime", "Name: onnxruntime-gpu"), "utf-8")
    (new / "RECORD").write_text((new / "RECORD").read_text().replace(old.name, new.name))
    uv("build", "--wheel", "--out-dir", folder, PROJECT)
    return folder


@pytest.mark.parametrize("order", [("real", "stand-in"), ("stand-in", "real")])
@pytest.mark.parametrize("removed", ["onnxruntime", "onnxruntime-gpu"])
def test_the_import_says_how_to_mend_a_mixture_and_that_works(python, wheels, tmp_path, order, removed):
    for each in order:
        if each == "real":
            shutil.copytree(wheels / "real", tmp_path, dirs_exist_ok=True)
        else:
            uv("pip", "install", "--no-deps", "--target", tmp_path, *wheels.glob("*.whl"))
    environment = {"PYTHONPATH": str(tmp_path), "ORT_DISABLE_TELEMETRY": "1"}
    complaint = python(WHO, **environment).stderr
    assert "ImportError: Both onnxruntime-gpu and opdock's stand-in" in complaint
    assert f"`pip uninstall {removed}`" in complaint
    uv("pip", "uninstall", "--target", tmp_path, removed)
    done = python(WHO, **environment)
    assert "CPUExecutionProvider" in done.stdout, done.stderr
    assert ("cpu-numpy" in done.stdout) == (removed == "onnxruntime-gpu")


def test_uninstalling_leaves_nothing(python, wheels, tmp_path):
    uv("pip", "install", "--no-deps", "--target", tmp_path, *wheels.glob("*.whl"))
    assert "cpu-numpy" in python(WHO, PYTHONPATH=str(tmp_path)).stdout
    uv("pip", "uninstall", "--target", tmp_path, "onnxruntime")
    assert list(tmp_path.glob("onnxruntime*")) == []
