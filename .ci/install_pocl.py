"""Installs conda-forge's PoCL in the folder that the argument names, unless it is there. tox runs this.

PyPI's PoCL is 3.0, which builds nothing on a CPU that is newer than its LLVM, such as AMD's Zen 5. The tests still use
that one on a machine that has no conda client.
"""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path


def main(prefix):
    client = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if client is None:
        print("There is no micromamba, mamba or conda to install a current PoCL, so the tests use PyPI's.")
        return
    finished = prefix / "finished"
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # environments run in parallel
        if not finished.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            channel = "--override-channels", "--channel", "conda-forge"
            subprocess.run([client, "create", "--yes", "--quiet", "--prefix", prefix, *channel, "pocl-cpu"], check=True)
            finished.touch()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
