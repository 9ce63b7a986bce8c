import subprocess
import sys

LIST_NEW_MODULES = """
import sys, opdock.plugin
before = set(sys.modules)
import opdock_webnn.hooks
print(*sorted(set(sys.modules) - before))
"""


def test_a_session_that_does_not_use_webnn_imports_only_its_hooks():
    imported = subprocess.check_output([sys.executable, "-c", LIST_NEW_MODULES], text=True).split()
    assert imported == ["opdock_webnn", "opdock_webnn.errors", "opdock_webnn.hooks", "opdock_webnn.options"]
