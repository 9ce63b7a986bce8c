"""An installation without the extra."""

import subprocess
import sys


def test_the_import_error_names_the_extra():
    script = "import sys; sys.modules['ray'] = None; import opdock.ray"
    last = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.splitlines()[-1]
    assert last.startswith("ImportError: opdock.ray needs Ray Data")
    assert 'pip install "ray[data]"' in last
