"""Installs real clients of onnxruntime, without it, and runs them on opdock: `tox -e clients`.

Magika always runs. So do the clients of ../shared/acceptance, where that folder exists beside the checkout.
"""

import importlib.util
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ACCEPTANCE = HERE.parents[4] / "shared" / "acceptance"


def python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True)


def install(*arguments):
    python("-m", "pip", "install", "--quiet", "--no-compile", *arguments)


def main():
    install("--no-deps", "magika==1.0.3", "click")
    if ACCEPTANCE.is_dir():
        install("-r", ACCEPTANCE / "clients" / "requirements.txt")
        install("--no-deps", "-r", ACCEPTANCE / "clients" / "no-deps.txt")
    importlib.invalidate_caches()
    if importlib.util.find_spec("onnxruntime"):
        sys.exit("onnxruntime is installed here, so this would prove nothing.")
    python("-m", "opdock", "exec", HERE / "identify.py")
    if ACCEPTANCE.is_dir():
        python(ACCEPTANCE / "run_clients.py")
    else:
        print(f"Skipped the other clients: there is no {ACCEPTANCE}.")


if __name__ == "__main__":
    main()
