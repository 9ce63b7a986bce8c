"""Whatever happens to the cache costs only time, and it keeps to its size and to its owner."""

import errno
import itertools
import os
import pickle
import shutil
import stat
import threading
from pathlib import Path

import onnx
import pytest

import opdock
from opdock._cache import blobs, digests, pruning
from opdock._session import shelf, thrift
from opdock._tools.cli import main
from support import count_calls, finish_saves
from support.cached_models import X, files_of, network

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX permissions")


def flip(path):
    times, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0x40
    while path.stat().st_ctime_ns == times.st_ctime_ns:
        path.write_bytes(data)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


DAMAGE = {
    "flipped": flip,
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: path.write_bytes(b""),
    "removed": Path.unlink,
    "a pickle": lambda path: path.write_bytes(b"cos\nabort\n(tR."),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_any_damaged_file_is_noticed_and_replaced(start, path, cache, monkeypatch, damage):
    monkeypatch.setattr(digests, "SETTLING_SECONDS", -1)
    start(path)
    for position in range(len(files_of(cache))):
        shutil.rmtree(cache / "models-1")
        start(path), start(path)
        DAMAGE[damage](files_of(cache)[position % len(files_of(cache))])
        assert [start(path)[0], start(path)] == [1, (1, "warm")]


def test_a_plan_under_another_name_is_not_read(start, path, cache, tmp_path):
    onnx.save(network(2), other := tmp_path / "other.onnx")
    start(path), start(other)
    one, two = (plan.parent for plan in files_of(cache, ".plan"))
    one.rename(tmp_path / "aside"), two.rename(one), (tmp_path / "aside").rename(two)
    assert [start(path), start(other)] == [(1, "cold"), (2, "cold")]


@pytest.mark.parametrize("moment", range(5))
def test_a_disk_that_fills_up_leaves_no_draft(start, path, cache, monkeypatch, moment):
    writes, replace = itertools.count(), Path.replace

    def fail(draft, target):
        if "models-1" in draft.parts and next(writes) >= moment:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail)
        assert start(path) == (1, "cold")
    assert not files_of(cache, ".draft")
    assert [start(path)[0], start(path)] == [1, (1, "warm")]


def test_half_of_the_free_space_is_left_alone(start, path, cache, monkeypatch):
    usage = shutil.disk_usage(path.parent)._replace(free=path.stat().st_size)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert (start(path), files_of(cache, ".data")) == ((1, "cold"), [])


def test_a_read_only_cache_is_used_and_a_file_in_its_place_is_not(start, path, cache, monkeypatch, tmp_path):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    start(path)
    onnx.save(network(2), other := tmp_path / "other.onnx")
    image = shutil.copytree(cache, tmp_path / "image")
    with monkeypatch.context() as patch:
        patch.setenv("OPDOCK_CACHE_DIR", str(image))
        for name in "touch", "mkdir", "unlink":
            patch.setattr(Path, name, refuse)
        patch.setattr(os, "utime", refuse)
        assert [start(path), start(other), start(other)] == [(1, "warm"), (2, "cold"), (2, "cold")]
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(other))
    assert start(path) == (1, "cold")


def test_the_first_result_does_not_wait_for_the_write(path, cache, monkeypatch):
    go, write = threading.Event(), blobs.Blobs.write
    monkeypatch.setattr(blobs.Blobs, "write", lambda *given: go.wait(60) and write(*given))
    assert opdock.InferenceSession(path).run(None, {"x": X})[0][0, 0] == 1
    assert not files_of(cache, ".plan")
    go.set()
    finish_saves()
    assert files_of(cache, ".plan")


def test_thousands_of_tiny_sessions_save_and_look_up_only_the_first_few(path, cache, monkeypatch):
    monkeypatch.setattr(thrift, "_plans_made", thrift._FREELY_SAVED - 2)
    lookups = count_calls(monkeypatch, shelf, "find_source")
    monkeypatch.setattr(thrift, "_SECONDS_WORTH_SAVING", 1000)
    for value in range(6):
        onnx.save(network(value, 4), path.with_name(f"{value}.onnx"))
        opdock.InferenceSession(path.with_name(f"{value}.onnx"))
    finish_saves()
    assert len(files_of(cache, ".plan")) == len(lookups) == 2


def test_a_session_outlives_its_pruned_entry(start, path, cache):
    start(path)
    session = opdock.InferenceSession(path)
    pruning.clear(), path.unlink()
    assert session.run(["product"], {"x": X.repeat(70, 0)})[0][69, 0] == 1
    assert pickle.loads(pickle.dumps(session)).run(None, {"x": X})[0][0, 0] == 1


def test_the_plans_used_longest_ago_go_first(start, tmp_path, cache, monkeypatch):
    paths = [tmp_path / f"{value}.onnx" for value in range(3)]
    monkeypatch.setenv("OPDOCK_CACHE_SIZE", "5M")
    for value, path in enumerate(paths):
        onnx.save(network(value), path)
    start(paths[0]), start(paths[1])
    for plan in files_of(cache, ".plan"):
        os.utime(plan, (1, 1))
    start(paths[0]), start(paths[2])
    assert sum(file.stat().st_size for file in files_of(cache)) < 5e6
    assert [start(paths[at])[1] for at in (0, 2, 1)] == ["warm", "warm", "cold"]


def test_a_model_beyond_the_size_is_not_written(start, path, cache, monkeypatch):
    monkeypatch.setenv("OPDOCK_CACHE_SIZE", "500k")
    assert (start(path), files_of(cache)) == ((1, "cold"), [])


def test_a_model_whose_file_is_gone_or_replaced_is_pruned(start, path, cache, tmp_path):
    onnx.save(network(2), other := tmp_path / "other.onnx")
    start(path), path.unlink(), start(other)
    assert len(files_of(cache, ".plan")) == 1
    for note in files_of(cache, ".origin"):
        os.utime(note, (1, 1))
    onnx.save(network(3), other)
    assert [start(other), start(other)] == [(3, "cold"), (3, "warm")]
    assert len(files_of(cache, ".plan")) == 1


def test_what_a_killed_writer_left_is_pruned_in_time(start, path, cache):
    start(path)
    needed = files_of(cache)
    for name in "0.draft", "0.data":
        needed[0].with_name(name).write_bytes(b"half")
    pruning.prune(10**9)
    assert len(files_of(cache)) == len(needed) + 2
    for file in files_of(cache):
        os.utime(file, (1, 1))
    pruning.prune(10**9)
    assert files_of(cache) == needed


@posix_only
def test_only_the_owner_can_read_it_and_one_that_others_can_write_is_ignored(start, path, cache):
    start(path)
    assert {stat.S_IMODE(each.stat().st_mode) for each in [cache, *cache.rglob("*")]} == {0o600, 0o700}
    (cache / "models-1").chmod(0o777)
    assert [start(path), start(path)] == [(1, "cold")] * 2


def with_entry(value):
    options = opdock.SessionOptions()
    options.add_session_config_entry("opdock.cache", value)
    return options


def test_a_model_from_memory_is_saved_only_on_request(start, cache):
    for given in network(1), network(1).SerializeToString():
        assert start(given) == (1, "cold")
    assert not files_of(cache)
    assert [start(given, with_entry("1")), start(given, with_entry("1"))] == [(1, "cold"), (1, "warm")]


def test_it_can_be_turned_off(start, path, cache, monkeypatch):
    assert (start(path, with_entry("0")), files_of(cache)) == ((1, "cold"), [])
    shutil.rmtree(cache, ignore_errors=True)
    monkeypatch.setenv("OPDOCK_CACHE_SIZE", "0")
    assert (start(path), cache.exists()) == ((1, "cold"), False)


def test_the_command_shows_it_and_clears_only_its_own(start, path, cache, capsys):
    start(path)
    (cache / "notes-1").mkdir()
    (cache / "notes-1/0123456789abcdef").write_text("mine")
    assert main(["cache"]) == main(["cache", "clear"]) == main(["cache"]) == 0
    folder, before, removed, _, after = capsys.readouterr().out.splitlines()
    assert (folder, "MB, with 1 model." in before, "MB from" in removed) == (str(cache), True, True)
    assert "0 B, with 0 models" in after
    assert (cache / "notes-1/0123456789abcdef").read_text() == "mine"
