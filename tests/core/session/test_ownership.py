"""A session owns its weights, whatever happens to the files and arrays that they came from."""

import copy
import errno
import io
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from opdock import InferenceSession, OrtValue, SessionOptions
from opdock._cache.mapping import is_in_memory
from opdock._load import files
from opdock._load.source import Source
from opdock.errors import InvalidGraph, InvalidProtobuf, StaleModel
from support import finish_saves, model

SIDE = 600
FEEDS = {"x": np.ones((1, SIDE), np.float32), "at": np.int64([-1])}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def network(value, side=SIDE):
    """cpu-jit packs `w`, and reads `table` as it is."""
    text = """g (float[1,N] x, int64[1] at, float[1] bias) => (y, z) {
        product = MatMul(x, w)  y = Add(product, bias)  row = Gather(table, at)  z = Neg(row)
    }"""
    weights = {"w": np.full((side, side), value, np.float32), "table": np.full(side * side, value, np.float32)}
    return model(text, constants={**weights, "bias": np.float32([0])})


def save(folder, value, external, side=SIDE):
    folder.mkdir(exist_ok=True)
    onnx.save(network(value, side), folder / "m.onnx", save_as_external_data=external)
    return folder / "m.onnx"


def firsts(session, names=None, **more):
    return [output.flat[0].item() for output in session.run(names, {**FEEDS, **more})]


def overwrite(path):
    times = path.stat()
    with path.open("r+b") as file:
        file.write(b"\x40" * times.st_size)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def replace(path):
    path.with_name("new").write_bytes(b"other")
    path.with_name("new").replace(path)


def append(path):
    with path.open("ab") as file:
        file.write(bytes(100))


HARMLESS = {"touch": lambda path: os.utime(path, (1, 1)), "append": append}
DESTRUCTIVE = {"overwrite": overwrite, "truncate": lambda path: path.write_bytes(b""), "replace": replace}
CHANGES = {**HARMLESS, **DESTRUCTIVE, "delete": Path.unlink}
each_layout = pytest.mark.parametrize("external", [False, True], ids=["inline", "external"])


@each_layout
@pytest.mark.parametrize("change", CHANGES)
def test_everything_works_after_the_files_change(tmp_path, monkeypatch, session_of, external, change):
    monkeypatch.chdir(tmp_path)
    session = session_of(save(Path("model"), 1, external))
    monkeypatch.chdir(tmp_path.parent)
    for path in list((tmp_path / "model").iterdir()):
        CHANGES[change](path)
    assert firsts(session) == [SIDE, -1]
    assert firsts(session, ["product", "row"]) == [SIDE, 1]
    assert firsts(session, bias=[2]) == [SIDE + 2, -1]
    assert firsts(pickle.loads(pickle.dumps(session))) == firsts(copy.copy(session)) == [SIDE, -1]
    session.set_providers(["cpu-numpy"])
    assert firsts(session) == [SIDE, -1]


@each_layout
@pytest.mark.parametrize("change", CHANGES)
def test_with_no_private_copy_a_reload_checks_the_contents(tmp_path, monkeypatch, external, change):
    monkeypatch.setenv("OPDOCK_COPY_DIR", "none")
    text = "g (float[1,N] x, int64[1] at) => (y, z) { t = Neg(w)  p = MatMul(x, t)  y = Neg(p)  z = Neg(at) }"
    proto = model(text, constants={"w": np.ones((SIDE, SIDE), np.float32)})
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=external)
    session = InferenceSession(tmp_path / "m.onnx")  # folding uses `w` up
    for path in list(tmp_path.iterdir()):
        CHANGES[change](path)
    assert (firsts(session), firsts(session, ["z"])) == ([SIDE, 1], [1])
    if change in HARMLESS:
        assert firsts(session, ["p"]) == [-SIDE]
    else:
        with pytest.raises(StaleModel, match=r"has changed or gone.*OPDOCK_COPY_DIR"):
            firsts(session, ["p"])
    assert firsts(session) == [SIDE, 1]


@each_layout
def test_a_disk_that_fills_up_does_not_stop_a_load(tmp_path, monkeypatch, external):
    monkeypatch.setenv("OPDOCK_CACHE_SIZE", "0")
    path, create, room = save(tmp_path, 1, external), tempfile.TemporaryFile, [1]

    class RoomForOneWeight(io.BufferedRandom):
        def writelines(self, chunks):
            if len(data := b"".join(chunks)) > SIDE * SIDE and not (room and room.pop()):
                raise OSError(errno.ENOSPC, "No space left on device")
            self.write(data)

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **where: RoomForOneWeight(create(buffering=0, **where)))
    assert firsts(InferenceSession(path), ["y", "row"]) == [SIDE, 1]
    assert not room


@linux_only
@each_layout
def test_no_descriptor_mapping_or_file_is_left(tmp_path, monkeypatch, external):
    path = save(tmp_path / "model", 1, external)
    InferenceSession(path)
    finish_saves()
    (copies := tmp_path / "copies").mkdir()
    monkeypatch.setenv("OPDOCK_COPY_DIR", str(copies))
    descriptors = set(Path("/proc/self/fd").iterdir())
    session = InferenceSession(path)
    assert firsts(session) == [SIDE, -1]
    finish_saves()
    assert set(Path("/proc/self/fd").iterdir()) <= descriptors
    assert str(path.parent) not in Path("/proc/self/maps").read_text()
    assert not any(copies.iterdir())


@each_layout
@pytest.mark.parametrize("change", DESTRUCTIVE)
def test_files_that_change_during_any_read_give_the_old_model_or_an_error(tmp_path, monkeypatch, external, change):
    save(tmp_path / "old", 1, external)
    read, countdown, refused = files.OpenFile.read, 0, 0

    def disturbed_read(file, start, length):
        nonlocal countdown
        if (countdown := countdown - 1) == 0:
            for path in list((tmp_path / "live").iterdir()):
                DESTRUCTIVE[change](path)
        return read(file, start, length)

    monkeypatch.setattr(files.OpenFile, "read", disturbed_read)
    for moment in range(1, 1000, 4):
        shutil.copytree(tmp_path / "old", tmp_path / "live", dirs_exist_ok=True)
        countdown = moment
        try:
            assert firsts(InferenceSession(tmp_path / "live/m.onnx", providers=["cpu-numpy"])) == [SIDE, -1]
        except (StaleModel, InvalidGraph, InvalidProtobuf):
            refused += 1
        if countdown > 0:
            break
    assert refused or change == "replace"


def test_what_the_caller_gave_may_be_reused_at_once(session_of):
    proto = network(1)
    stored = proto.graph.initializer[1]
    stored.ClearField("raw_data")
    stored.data_location = onnx.TensorProto.EXTERNAL
    stored.external_data.add(key="location", value="table")
    data, options = bytearray(proto.SerializeToString()), SessionOptions()
    w, bias, table = np.full((SIDE, SIDE), 2, np.float32), np.float32([5]), np.full(SIDE * SIDE, 3, np.float32)
    options.add_initializer("w", OrtValue.ortvalue_from_numpy(w))
    options.add_external_initializers(["bias"], [bias])
    options.add_external_initializers_from_files_in_memory(["table"], [table], [table.nbytes])
    w[:], bias[:], table[:] = 0, 0, 0
    session = session_of(data, options)
    data.clear()
    assert firsts(session) == [2 * SIDE + 5, -3]
    assert firsts(session, ["product", "row"]) == [2 * SIDE, 3]


def test_weights_from_files_are_in_memory_once_however_many_plans_read_them(isolated, tmp_path, provider):
    if is_in_memory(tmp_path):
        pytest.skip("the private copy needs a disk")
    side = 2500
    paths = [save(tmp_path / name, 0.1, name == "external", side) for name in ("inline", "external")]
    code = f"""
        import ctypes, gc, os, sys
        inline, external, provider, os.environ["OPDOCK_COPY_DIR"] = sys.argv[1:]

        def opened(model):
            return opdock.InferenceSession(model, None, [provider])

        def resident():
            support.finish_saves()
            gc.collect()
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
            return memory("VmRSS")

        def held(session):
            for names in None, ["product"], ["y"], ["product", "row"], None:
                support.finish_saves()
                session.run(names, dict(x=np.ones((1, {side}), np.float32), at=[0]))
            return resident()

        held(opened(inline))
        for path in inline, external:
            before = resident()
            print(held(opened(path)) - before)
    """
    shares = [int(figure) / (4 * side * side) for figure in isolated(code, *paths, provider, tmp_path).split()]
    assert shares == pytest.approx([1, 1], abs=0.5)


def test_what_comes_from_memory_is_never_written_to_disk(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: pytest.fail("a file was made"))
    options = SessionOptions()
    options.add_initializer("w", np.full((SIDE, SIDE), 2, np.float32))
    for given in network(1), network(1).SerializeToString():
        session = pickle.loads(pickle.dumps(InferenceSession(given, options)))
        assert firsts(session, ["product", "row"]) == [2 * SIDE, 1]


def test_large_tensors_are_found_wherever_they_are_and_the_file_is_kept_exactly(session_of):
    branch = "{0} () => ({0}_y) {{ {0}_c = Constant<value = float {{0}}>()  {0}_y = Add({0}_c, {0}_w) }}"
    branches = f"then_branch = {branch.format('a')}, else_branch = {branch.format('b')}"
    proto, ramp = model(f"g (bool c) => (y) {{ y = If <{branches}> (c) }}"), np.arange(300_001, dtype=np.float32)
    for scale, attribute in enumerate(proto.graph.node[0].attribute, 1):
        attribute.g.initializer.append(onnx.numpy_helper.from_array(scale * ramp, f"{attribute.g.name}_w"))
        attribute.g.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(ramp))
    data = proto.SerializeToString()
    session = session_of(data)
    assert [(session.run(None, {"c": c})[0] == k * ramp).all() for c, k in ((True, 2), (False, 3))] == [True] * 2
    assert Source(data).outline().ByteSize() < 1000
    assert session._model_bytes == data


def hub_cache(cache, shared):
    """A model in a subfolder of a snapshot. The files named in `shared` are in the store that repositories share."""
    repository = cache / "models--owner--name"
    (snapshot := repository / "snapshots/0123/onnx").mkdir(parents=True)
    for folder in (repository / "blobs", cache / "blobs"):
        folder.mkdir()
    (cache / "blobs/.huggingface-shared-blobs").write_text("1\n")
    onnx.save(network(1), snapshot / "m.onnx", save_as_external_data=True, location="m.data")
    for name, digest in (("m.onnx", "a1" * 32), ("m.data", "b2" * 32)):
        blob = (snapshot / name).rename(repository / "blobs" / digest)
        (snapshot / name).symlink_to(f"../../../blobs/{digest}")
        if name in shared:
            (cache / "blobs" / digest[:2]).mkdir()
            blob.rename(cache / "blobs" / digest[:2] / digest)
            blob.symlink_to(f"../../blobs/{digest[:2]}/{digest}")
    return snapshot


@pytest.mark.parametrize("shared", [(), ("m.onnx",), ("m.data",), ("m.onnx", "m.data")])
def test_a_model_opens_from_a_hugging_face_cache_and_through_links_to_one(tmp_path, shared):
    snapshot = hub_cache(tmp_path / "hub", shared)
    (tmp_path / "linked").symlink_to(snapshot)
    assert firsts(InferenceSession(snapshot / "m.onnx")) == [SIDE, -1]
    assert firsts(InferenceSession(tmp_path / "linked/m.onnx")) == [SIDE, -1]


@pytest.mark.parametrize("target", ["token", "hub/token", "hub/models--owner--other/blobs/0"])
@pytest.mark.parametrize("link", ["snapshots/0123/onnx/m.data", f"blobs/{'b2' * 32}"])
def test_a_link_that_leaves_a_hugging_face_caches_blobs_is_refused(tmp_path, link, target):
    snapshot = hub_cache(tmp_path / "hub", ("m.onnx", "m.data"))
    (tmp_path / target).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(snapshot / "m.data", tmp_path / target)
    (path := tmp_path / "hub/models--owner--name" / link).unlink()
    path.symlink_to(tmp_path / target)
    with pytest.raises(InvalidGraph, match="outside the model's folder"):
        InferenceSession(snapshot / "m.onnx")
