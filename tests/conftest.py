import os
import shutil

import pytest

from support import finish_saves


def pytest_configure(config):
    """Compiled code is kept from one run of the tests to the next, but no plan, and nothing in the user's cache."""
    if not hasattr(config, "workerinput"):
        folder = config.cache.mkdir("opdock")
        shutil.rmtree(folder / "models-1", ignore_errors=True)
        os.environ.update(OPDOCK_CACHE_DIR=str(folder), OPDOCK_CACHE_SIZE="1G")


@pytest.fixture(autouse=True)
def no_save_outlasts_its_test(monkeypatch):
    yield
    finish_saves()


@pytest.fixture
def peer():
    return pytest.importorskip("onnxruntime")
