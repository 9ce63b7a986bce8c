"""`predict` on two nodes."""

import json
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

import numpy as np
import onnx
import pytest

import opdock
import support
from support.manual import blocks, page

pytest.importorskip("ray.data")  # not "ray", which this folder would pass for

import pyarrow as pa
import pyarrow.parquet as pq
import ray

from opdock.ray import predict

pytestmark = pytest.mark.usefixtures("cluster")

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.standard_normal((240, 128), np.float32)
NEGATE = support.model("g (int64[n] id) => (int64[n] y) { y = Neg(id) }")


def layer():
    """Its Neg is for the provider "probe"."""
    text = "g (float[n,128] x) => (float[n,160] y) { product = MatMul(x, w) active = Relu(product) y = Neg(active) }"
    return support.model(text, constants={"w": RANDOM.standard_normal((128, 160), np.float32)})


def numbered(**columns):
    count = len(next(iter(columns.values())))
    rows = [{"id": index, **{name: values[index] for name, values in columns.items()}} for index in range(count)]
    return ray.data.from_items(rows, override_num_blocks=min(count, 12))


def collect(dataset):
    rows = sorted(dataset.take_all(), key=lambda row: row["id"])
    return {name: [row[name] for row in rows] for name in rows[0]}


def sessions(folder):
    return [json.loads(file.read_text()) for file in folder.glob("*.session")]


def actors(count):
    return ray.data.ActorPoolStrategy(size=count)


def test_both_nodes_run_a_model_whose_files_are_gone(tmp_path, monkeypatch):
    path = tmp_path / "driver" / "layer.onnx"
    path.parent.mkdir()
    onnx.save(layer(), path, save_as_external_data=True, location="weights.bin")
    (local,) = opdock.InferenceSession(path).run(None, {"x": ROWS})
    dataset, stored, put = numbered(x=ROWS), [], ray.put
    providers = [("probe", {"folder": str(tmp_path), "colour": "red"}), "cpu-jit"]
    with monkeypatch.context() as patch:
        patch.setattr(ray, "put", lambda value: stored.append(value) or put(value))
        result = predict(
            dataset, path, providers=providers, fallback=False, batch_size=7, num_cpus=2, compute=actors(2)
        )
    shutil.rmtree(path.parent)

    got = collect(result)

    assert got["id"] == list(range(len(ROWS)))
    np.testing.assert_array_equal(got["x"], ROWS)
    support.assert_same(np.stack(got["y"]), local)
    assert len(stored) == 1
    opened = sessions(tmp_path)
    assert sorted(each["node"] for each in opened) == sorted(node["NodeID"] for node in ray.nodes() if node["Alive"])
    assert [(each["threads"], each["colour"]) for each in opened] == [(2, "red")] * 2


@pytest.mark.parametrize("victim", ["actor", "node"])
def test_the_rows_are_the_same_when_a_worker_is_killed_midway(victim, tmp_path, replace_worker_node):
    ids = np.arange(len(ROWS))
    providers = [("probe", {"folder": str(tmp_path), "hang_at": 130})]
    result = predict(
        numbered(id=ids),
        NEGATE.SerializeToString(),
        providers=providers,
        batch_size=10,
        compute=actors(1),
        resources={"worker": 1},
    )
    with ThreadPoolExecutor() as background:
        running = background.submit(collect, result)
        while not (tmp_path / "hanging").exists():
            assert not running.done(), running.result()
            time.sleep(0.05)
        hanging = json.loads((tmp_path / "hanging").read_text())
        if victim == "actor":
            os.kill(hanging["process"], signal.SIGKILL)
        else:
            replace_worker_node()
        got = running.result()

    assert got == {"id": ids.tolist(), "y": support.run(NEGATE, {"id": ids})[0].tolist()}
    (successor,) = [each for each in sessions(tmp_path) if each["process"] != hanging["process"]]
    assert (successor["node"] == hanging["node"]) == (victim == "actor")
    assert successor["threads"] == 1


def test_images_of_many_sizes_go_from_a_lazy_step_through_the_session_options():
    scale = support.model("g (float[n,h,w] x) => (float[n,h,w] y) { y = Mul(x, k) }", constants={"k": np.float32(1)})
    options = opdock.SessionOptions()
    options.add_initializer("k", np.float32(3))

    def image(row):
        return {**row, "image": np.full((2, 1 + max(row["id"], 3) % 3), row["id"], np.uint8)}

    dataset = ray.data.range(12, override_num_blocks=3).map(image)
    got = collect(predict(dataset, scale, options, inputs={"x": "image"}, batch_size=4, compute=actors(1)))

    support.assert_same(got["y"], [3 * image({"id": index})["image"].astype(np.float32) for index in range(12)])


def test_a_worker_that_lacks_a_kernel_ends_the_job_with_its_reason(tmp_path):
    providers = [("probe", {"folder": str(tmp_path)})]
    result = predict(numbered(x=ROWS[:2]), layer(), providers=providers, fallback=False)
    with pytest.raises(Exception, match="probe: no kernel for MatMul"):
        result.take_all()


def test_the_example_in_the_docs_runs(tmp_path, monkeypatch):
    text = "g (float[n,2] features) => (float[n,2] probabilities) { probabilities = Softmax(features) }"
    onnx.save(support.model(text), tmp_path / "classifier.onnx")
    sizes = RANDOM.random((20, 2))
    pq.write_table(
        pa.table({"id": range(20), "length": sizes[:, 0], "width": sizes[:, 1]}), tmp_path / "flowers.parquet"
    )
    (example,) = blocks(page("docs/ray.md"))
    monkeypatch.chdir(tmp_path)

    exec(example.replace("/shared", tmp_path.as_posix()), {})

    written = pq.read_table(tmp_path / "scored").sort_by("id")
    assert written.column_names == ["id", "scores"]
    (local,) = support.run(support.model(text), {"features": sizes.astype(np.float32)})
    np.testing.assert_allclose(written["scores"].to_pylist(), local, rtol=1e-5)


def test_the_cluster_has_sockets_on_loopback_alone():
    import psutil  # Ray brings its own

    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    ours = {process.pid for process in processes}
    sockets = [each for each in psutil.net_connections() if each.pid in ours]
    hosts = {end.ip.removeprefix("::ffff:") for each in sockets for end in (each.laddr, each.raddr) if end}
    assert hosts
    assert all(ip_address(host).is_loopback for host in hosts)
