"""An export replaces only what an earlier one wrote, and does so whole or not at all."""

import errno
from pathlib import Path

import pytest

from support import model

FILES = ["model.js", "weights.bin", "sample.json", "sample.bin", "index.html", "check.js", "opdock-export.json"]
FIRST, SECOND = (
    model(f"g (float[2] x) => (float[2] y) <float[2] w = {{{number}, 4}}> {{ y = {op_type}(x, w) }}")
    for number, op_type in ((3, "Add"), (5, "Mul"))
)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "out"


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def append_to(path):
    with path.open("ab") as file:
        file.write(b"\n// mine\n")


def test_an_export_replaces_an_earlier_one_and_leaves_other_files(export, folder):
    assert export(FIRST) == 0
    (folder / "notes.txt").write_text("mine")
    (folder / "sample.bin").unlink()
    assert export(SECOND) == 0
    assert "builder.mul" in (folder / "model.js").read_text()
    assert sorted(contents(folder)) == sorted([*FILES, "notes.txt"])


@pytest.mark.parametrize("was_exported", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_a_file_that_the_user_wrote_or_edited_is_not_overwritten(export, folder, capsys, name, was_exported):
    folder.mkdir()
    if was_exported:
        assert export(FIRST) == 0
    append_to(folder / name)
    before = contents(folder)
    assert export(SECOND) == 1
    assert name in capsys.readouterr().err
    assert contents(folder) == before


@pytest.mark.parametrize("dangles", [False, True])
def test_a_link_is_neither_followed_nor_replaced(export, folder, tmp_path, dangles):
    assert export(FIRST) == 0
    target = (folder / "model.js").rename(tmp_path / "deployed.js")
    (folder / "model.js").symlink_to(tmp_path / "nowhere" if dangles else target)
    assert export(SECOND) == 1
    assert (folder / "model.js").is_symlink()
    assert "builder.add" in target.read_text()
    assert not (tmp_path / "nowhere").exists()


@pytest.mark.parametrize("was_exported", [False, True])
def test_a_full_disk_changes_nothing(export, folder, monkeypatch, capsys, was_exported):
    if was_exported:
        assert export(FIRST) == 0
    before, path_open, room = was_exported and contents(folder), Path.open, [1, 2, 3]

    def open_while_there_is_room(path, mode="r", *arguments, **options):
        if mode == "xb" and not (room and room.pop()):
            raise OSError(errno.ENOSPC, "No space left on device")
        return path_open(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_while_there_is_room)
    assert export(SECOND) == 1
    assert "sample.bin': No space" in capsys.readouterr().err
    assert (folder.exists() and contents(folder)) == before
