import pytest


@pytest.fixture
def peer():
    return pytest.importorskip("onnxruntime")
