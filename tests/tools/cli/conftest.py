import pytest

from opdock._tools.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs `opdock` in an empty folder. Gives the exit status, and what went to each stream."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())
