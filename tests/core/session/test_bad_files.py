"""Files that are not models, and external data that cannot be used."""

import gzip
import io
import json
import os
import pickle
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest

from opdock import InferenceSession, SessionOptions
from opdock.errors import InvalidArgument, InvalidGraph, InvalidProtobuf, NoSuchFile
from support import assert_same, model

WEIGHTS = np.arange(300, dtype=np.float32)
GOOD = model("g (float[300] x) => (float[300] y) { y = Add(x, w) }", constants={"w": WEIGHTS}).SerializeToString()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1200\n"


def torch_checkpoint():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    return data.getvalue()


def safetensors_checkpoint():
    header = json.dumps({"w": {"dtype": "F32", "shape": [300], "data_offsets": [0, 1200]}}).encode()
    return len(header).to_bytes(8, "little") + header + WEIGHTS.tobytes()


def with_external(location, **entries):
    proto = onnx.load_from_string(GOOD)
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], location, **entries)
    proto.graph.initializer[0].ClearField("raw_data")
    return proto.SerializeToString()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def check_runs(source, options=None):
    assert_same(InferenceSession(source, options).run(None, {"x": WEIGHTS}), [2 * WEIGHTS])


NON_MODELS = {
    "empty": b"",
    "truncated": GOOD[:700],
    "a Git LFS pointer": LFS_POINTER,
    "an HTML page": b"\n<!DOCTYPE html>\n<html><body>model.onnx</body></html>",
    "compressed with gzip": gzip.compress(GOOD),
    "a PyTorch checkpoint": torch_checkpoint(),
    "a Python pickle, such as an old PyTorch checkpoint": pickle.dumps({"w": 1}, 2),
    "a safetensors checkpoint": safetensors_checkpoint(),
    "not an ONNX model": b"Entry not found",
}


@pytest.mark.parametrize("what", NON_MODELS)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, what):
    with pytest.raises(InvalidProtobuf, match=rf"m\.onnx is {what}"):
        InferenceSession(write(tmp_path / "m.onnx", NON_MODELS[what]))
    with pytest.raises(InvalidProtobuf, match=f"data is {what}"):
        InferenceSession(NON_MODELS[what])


def test_a_model_that_is_cut_anywhere_is_truncated():
    for length in range(1, len(GOOD)):
        with pytest.raises(InvalidProtobuf, match="truncated"):
            InferenceSession(GOOD[:length], providers=["cpu-numpy"])


def test_what_is_no_file_is_refused(tmp_path):
    write(tmp_path / "real.onnx", GOOD)
    with pytest.raises(NoSuchFile, match=r"missing\.onnx, does not exist"):
        InferenceSession(tmp_path / "missing.onnx")
    with pytest.raises(NoSuchFile, match=r"is a directory.*real\.onnx"):
        InferenceSession(tmp_path)
    with pytest.raises(InvalidArgument, match="a path, bytes or a ModelProto, not int"):
        InferenceSession(3)


@pytest.mark.skipif(os.name == "nt", reason="it has no named pipes among its files")
def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(NoSuchFile, match="not a regular file"):
        InferenceSession(write(tmp_path / "m.onnx", with_external("pipe")))


@pytest.mark.parametrize(
    ("data", "entries", "error", "message"),
    [
        (None, {}, NoSuchFile, r"'w'.*w\.bin, does not exist"),
        (bytes(1199), {}, InvalidGraph, r"'w'.*'w\.bin' is too short"),
        (bytes(1200), {"offset": 4}, InvalidGraph, r"'w\.bin' is too short"),
        (bytes(1200), {"length": 8}, InvalidGraph, "needs 1,200 bytes, but it has 8"),
        (LFS_POINTER, {}, InvalidGraph, r"'w\.bin' is a Git LFS pointer"),
    ],
    ids=["missing", "short", "offset", "length", "pointer"],
)
def test_unusable_external_data_is_refused_by_name(tmp_path, data, entries, error, message):
    if data is not None:
        write(tmp_path / "w.bin", data)
    with pytest.raises(error, match=message):
        InferenceSession(write(tmp_path / "m.onnx", with_external("w.bin", **entries)))


@pytest.mark.parametrize("location", ["../w.bin", "sub/../../w.bin", "..\\w.bin", "{outside}", "link", "up/w.bin"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    outside = write(tmp_path / "w.bin", WEIGHTS.tobytes())
    path = write(tmp_path / "model/m.onnx", with_external(location.format(outside=outside)))
    (path.parent / "link").symlink_to(outside)
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(InvalidGraph, match=r"Tensor 'w' has its data in '.+', which is outside the model's folder"):
        InferenceSession(path)


def test_a_hugging_face_caches_links_are_followed(tmp_path):
    snapshot = tmp_path / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    for blob, (name, data) in enumerate({"m.onnx": with_external("m.data"), "m.data": WEIGHTS.tobytes()}.items()):
        write(tmp_path / f"blobs/{blob}", data)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    check_runs(snapshot / "m.onnx")


def test_paths_need_not_be_ascii_nor_data_aligned(tmp_path):
    write(tmp_path / "模型 é/données/权重.bin", b"\0" + WEIGHTS.tobytes())
    check_runs(str(write(tmp_path / "模型 é/модель.onnx", with_external("données/权重.bin", offset=1))))


def test_a_model_in_memory_finds_external_data_only_through_its_options(tmp_path):
    data, by_folder, in_memory = with_external("w.bin"), SessionOptions(), SessionOptions()
    with pytest.raises(InvalidGraph, match="open the model by its path"):
        InferenceSession(data)
    in_memory.add_external_initializers_from_files_in_memory(["w.bin"], [WEIGHTS], [WEIGHTS.nbytes])
    check_runs(data, in_memory)
    write(tmp_path / "w.bin", WEIGHTS.tobytes())
    by_folder.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    check_runs(data, by_folder)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.float4_e2m1fn, ml_dtypes.bfloat16, bool])
def test_external_data_of_packed_and_narrow_types_is_read(tmp_path, dtype):
    weights = np.array([1, 0, 1, 1, 0], dtype)
    proto = model("g () => (w) {}", 25, {"w": weights})
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert_same(InferenceSession(tmp_path / "m.onnx").run(None, {}), [weights])
