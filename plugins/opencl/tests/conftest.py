import pytest

from opdock_opencl import schedules


@pytest.fixture
def one_gpu_tile(monkeypatch):
    """PoCL needs many seconds to build each. All of them run under Oclgrind."""
    monkeypatch.setattr(schedules, "_GPU_TILES", schedules._GPU_TILES[-1:])
