"""tox loads this file as a plugin."""

import shutil

from tox.plugin import impl
from tox.tox_env.api import ToxEnv


@impl
def tox_env_teardown(tox_env: ToxEnv) -> None:
    """Skipping a missing Python leaves a half-made folder, on which tox's next run would fail."""
    folder = tox_env.env_dir
    if (folder / ".tox-info.json").exists() and not (folder / "pyvenv.cfg").exists():
        shutil.rmtree(folder)
