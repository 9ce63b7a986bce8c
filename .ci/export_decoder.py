"""Exports SmolLM2 with optimum into the folder that the argument names, unless it is there. tox runs this.

The exporter gets an environment of its own, since it needs PyTorch and older libraries than the example does.
"""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path


def main(folder):
    if (finished := folder / "finished").exists():
        return
    with tempfile.TemporaryDirectory() as tools:
        (builder := venv.EnvBuilder(with_pip=True)).create(tools)
        python = builder.ensure_directories(tools).env_exe
        packages = "torch==2.13.0", "optimum-onnx==0.1.0", "onnxruntime"
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *packages], check=True)
        model = "--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--task", "text-generation-with-past"
        subprocess.run([python, "-m", "optimum.commands.optimum_cli", "export", "onnx", *model, folder], check=True)
    finished.touch()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
