"""What holds without the extra."""

from support import python
from support.manual import ROOT

LIST_THE_API = """
import runpy, sys, unittest.mock
sys.modules.update(dict.fromkeys(["pyarrow", "ray", "ray.data", "ray.data.block"], unittest.mock.MagicMock()))
print(*runpy.run_path(sys.argv[1])["public_api"](["opdock.ray"]), sep="\\n")
"""


def test_the_import_error_names_the_extra():
    script = "import sys; sys.modules['ray'] = None; import opdock.ray"
    last = python("-c", script, check=False).stderr.splitlines()[-1]
    assert last.startswith("ImportError: opdock.ray needs Ray Data")
    assert 'pip install "ray[data]"' in last


def test_the_public_api_is_the_pinned_one():
    """Stand-ins let the module be imported, so that this is checked wherever the tests run."""
    assert python("-c", LIST_THE_API, ROOT / "tests/docs/test_public_api.py").stdout.splitlines() == [
        "opdock.ray.predict(dataset, model, sess_options=..., providers=..., provider_options=..., *, fallback=..., "
        "inputs=..., outputs=..., keep=..., batch_size=..., num_cpus=..., **map_options)"
    ]
