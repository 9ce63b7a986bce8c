import os

import onnx
import pytest

import browser
from opdock_webnn.export.command import main


@pytest.fixture
def export(tmp_path):
    """Returns the exit status. The export is in `tmp_path / "out"`."""

    def export(proto, *arguments):
        path = tmp_path / "model.onnx" if isinstance(proto, onnx.ModelProto) else proto
        if path is not proto:
            onnx.save(proto, path)
        return main(["export", str(path), "-o", str(tmp_path / "out"), *arguments])

    return export


@pytest.fixture(scope="session")
def chromium():
    if not os.environ.get("OPDOCK_BROWSER"):
        pytest.skip("OPDOCK_BROWSER names no browser with WebNN")
    with browser.launched(os.environ["OPDOCK_BROWSER"]) as launched:
        yield launched
