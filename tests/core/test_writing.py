import os
import threading
from pathlib import Path

import pytest

from opdock.errors import Fail
from opdock.toolkit import write_files


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("fault", "raised"), [(OSError(28, "No space left"), Fail), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failed_write_changes_none_of_the_files(fault, raised, tmp_path):
    def fail(file):
        file.write(b"half")
        file.flush()
        raise fault

    for name in "ac":
        (tmp_path / name).write_bytes(b"old")
    with pytest.raises(raised):
        write_files({tmp_path / "a": b"new", tmp_path / "b": b"new", tmp_path / "c": fail})
    assert contents(tmp_path) == {"a": b"old", "c": b"old"}


def test_a_link_stays_a_link_and_its_file_keeps_its_permissions(tmp_path):
    (tmp_path / "link").symlink_to("file")
    write_files({tmp_path / "link": b"first"})
    (tmp_path / "file").chmod(0o640)
    write_files({tmp_path / "link": b"second"})
    assert contents(tmp_path) == {"link": b"second", "file": b"second"}
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o640


def test_a_pipe_is_written_into(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    write_files({pipe: b"data"})
    reader.join()
    assert (received, pipe.is_fifo()) == ([b"data"], True)


def test_a_descriptor_that_appends_keeps_what_its_file_held(tmp_path):
    (tmp_path / "log").write_bytes(b"old ")
    with (tmp_path / "log").open("ab") as log:
        write_files({Path(f"/dev/fd/{log.fileno()}"): b"new"})
    assert contents(tmp_path) == {"log": b"old new"}
