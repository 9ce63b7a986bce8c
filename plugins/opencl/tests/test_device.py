import os
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest

import opdock
from on_device import PROVIDER, assert_like_numpy, kernels_of, noise, open_session, run_bound
from opdock.errors import EPFail, Fail, InvalidArgument
from opdock_opencl import schedules
from opdock_opencl.codegen.routine import Routine
from opdock_opencl.routines import tiling
from opdock_opencl.runtime import discovery, programs, survey, trace
from opdock_opencl.runtime.memory import Memory
from opdock_opencl.tuning import Tuner
from support import count_calls, model, node_model

SCALED = model("g (float[N, 8] x) => (float[N, 8] y) { p = MatMul(x, w) y = Relu(p) }", constants={"w": noise(8, 8)})
LOOKUP = model(
    "g (int64[N] i) => (int64[N] y) { [lookup] y = Gather(table, i) }", constants={"table": np.array([1, 2, 0, 9])}
)


@pytest.fixture
def device():
    return discovery.open_device("")


def python(program, **variables):
    command, environment = [sys.executable, "-c", program], os.environ | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("index", [4, -5, 2**32, -(2**63)])
def test_an_index_out_of_range_is_an_error_and_the_next_run_is_fine(index):
    session = open_session(LOOKUP)
    with pytest.raises(InvalidArgument, match=r"'lookup'.*out of range for an axis of size 4"):
        session.run(None, {"i": np.array([0, index])})
    assert session.run(None, {"i": np.array([-1, 0])})[0].tolist() == [9, 1]


def test_a_bad_index_is_reported_when_a_result_is_read_many_runs_later():
    session = open_session(LOOKUP)
    good, bad = (opdock.OrtValue.ortvalue_from_numpy(np.array([start]), PROVIDER) for start in (0, 3))
    for _ in range(150):
        good, bad = run_bound(session, good), run_bound(session, bad)
    assert len(good._contents.checks) < 100
    assert good.numpy().tolist() == [0]
    with pytest.raises(InvalidArgument, match="out of range"):
        bad.numpy()


def test_an_upload_to_a_busy_device_neither_waits_nor_sees_later_changes(device):
    gate = cl.UserEvent(device._context)
    device._submit(cl.enqueue_barrier, wait_for=[gate])
    try:
        x = noise(3, 8)
        value = opdock.OrtValue.ortvalue_from_numpy(x, PROVIDER)
        x[:] = 0
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    np.testing.assert_array_equal(value.numpy(), noise(3, 8))


def test_weights_upload_once_and_buffers_are_reused(device, monkeypatch):
    session, feeds = open_session(SCALED), {"x": noise(500, 8)}
    session.run(None, feeds)
    held, copies = device.memory._pool.managed_bytes, count_calls(monkeypatch, cl, "enqueue_copy")
    for _ in range(20):
        session.run(None, feeds)
        assert len(copies) == 2  # the input and the output
        copies.clear()  # it holds their buffers
    assert device.memory._pool.managed_bytes == held


def test_threads_share_a_session_and_its_kernels():
    session = open_session(SCALED)
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda n: assert_like_numpy(SCALED, {"x": noise(n % 7, 8, seed=n)}, session), range(120)))


def test_marks_give_the_devices_own_time(device):
    session, x = open_session(SCALED), opdock.OrtValue.ortvalue_from_numpy(noise(9000, 8), PROVIDER)
    before, start = device.mark(), device.mark()
    run_bound(session, x)
    assert device.elapsed(start, device.mark()) > 0 == device.elapsed(before, start)


def test_a_tensor_beyond_the_allocation_limit_is_a_clear_error(device, monkeypatch):
    outer = model("g (float[N, 1] x, float[M] z) => (float[] y) { [outer] big = Add(x, z) y = ReduceSum(big) }")
    session = open_session(outer)
    monkeypatch.setattr(device.memory, "_largest", 1 << 20)
    with pytest.raises(Fail, match=r"'outer'.*allows 1,048,576 bytes in a buffer, not 4,000,000"):
        session.run(None, {"x": noise(1000, 1), "z": noise(1000)})
    with pytest.raises(Fail, match="has 2,500,000,000 elements, and kernels can count"):
        session.run(None, {"x": noise(50_000, 1), "z": noise(50_000)})
    assert_like_numpy(outer, {"x": noise(400, 1), "z": noise(400)}, session)


def test_an_input_with_more_elements_than_kernels_count_is_refused(monkeypatch):
    monkeypatch.setattr(trace, "_MOST_ELEMENTS", 99)
    session = open_session(model("g (uint8[N, 10] x, int64[1] i) => (uint8[] y) { y = Gather(x, i) }"))
    with pytest.raises(Fail, match="has 100 elements"):
        session.run(None, {"x": np.zeros((10, 10), np.uint8), "i": np.array([9])})


def test_running_out_of_memory_is_an_error_that_names_the_node(device, monkeypatch):
    proto = model("g (float[N] x) => (float[N] y) { [first] e = Exp(x) y = Softmax(e) }")
    session, x = open_session(proto), opdock.OrtValue.ortvalue_from_numpy(noise(7), PROVIDER)
    budget = iter([device.memory.pooled(28)])

    def allocate(size):
        for buffer in budget:
            return buffer
        raise cl.MemoryError("MEM_OBJECT_ALLOCATION_FAILURE")

    monkeypatch.setattr(device.memory, "_pool", types.SimpleNamespace(allocate=allocate, free_held=lambda: None))
    with pytest.raises(Fail, match=r"'first'.*is out of memory"):
        run_bound(session, x)


def test_weights_that_do_not_fit_fall_back_with_the_reason(device, monkeypatch):
    monkeypatch.setattr(device.memory, "_largest", 64)
    (row, _) = opdock.InferenceSession(SCALED, providers=[PROVIDER]).placement()
    assert row.provider == "cpu-numpy" and "allows 64 bytes" in row.reason


def test_a_failed_build_falls_back_or_is_an_error_with_the_compilers_log(device, monkeypatch):
    monkeypatch.setattr(device.programs, "kernels", {})
    monkeypatch.setattr(Routine, "source", lambda _: "kernel void run() { undeclared_name; }")
    with pytest.raises(EPFail, match=r"(?s)cannot build the kernel product.*undeclared_name"):
        open_session(SCALED).run(None, {"x": noise(2, 8)})
    assert_like_numpy(SCALED, {"x": noise(2, 8)}, opdock.InferenceSession(SCALED, providers=[PROVIDER]))


def test_without_float64_a_device_still_moves_it(device, monkeypatch):
    monkeypatch.setattr(device, "has_float64", False)
    proto = model("g (double[2, 3] x) => (double[] y) { t = Transpose(x) y = Neg(t) }")
    rows = opdock.InferenceSession(proto, providers=[PROVIDER]).placement()
    assert [row.provider for row in rows] == [PROVIDER, "cpu-numpy"] and "no float64" in rows[1].reason


def test_programs_come_back_from_disk_and_a_damaged_one_is_built_again(device, monkeypatch, tmp_path):
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(device.programs, "_saves_binaries", True)
    made = count_calls(monkeypatch, programs.cl, "Program")

    def built_from():
        monkeypatch.setattr(device.programs, "kernels", {})
        assert_like_numpy(*node_model("Relu", [noise(5)]))
        return "source" if isinstance(made[-1][1], str) else "binary"

    assert [built_from(), built_from()] == ["source", "binary"]
    (entry,) = programs.BINARIES.folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert built_from() == "source"


def test_tuning_times_the_candidates_once_and_keeps_the_winners(monkeypatch, tmp_path):
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path))

    def saved():
        return [(path, path.stat().st_ino) for path in (tmp_path / "opencl-tuning-2").iterdir()]

    session = assert_like_numpy(SCALED, {"x": noise(300, 8)}, tune=True, schedule="cpu")
    (winners,) = saved()
    assert_like_numpy(SCALED, {"x": noise(7, 8)}, session)
    assert_like_numpy(SCALED, {"x": noise(300, 8)}, tune="True", schedule="cpu")
    assert saved() == [winners]


def test_tuning_takes_the_fastest_layout_and_tile(monkeypatch, tmp_path):
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path))
    times = iter([5, 4, 6, 7, 8, 3])
    monkeypatch.setattr(Tuner, "_seconds_by_product", lambda *_: {"": 1, "1x<=64x8x8": next(times)})
    session = assert_like_numpy(SCALED, {"x": noise(2, 8)}, tune=True, schedule="cpu")
    (entry,) = (tmp_path / "opencl-tuning-2").iterdir()
    assert session and entry.read_bytes().endswith(b'[false, {"1x<=64x8x8": 2}]')


def test_a_device_is_chosen_by_index_or_by_a_part_of_its_name(device):
    assert discovery.open_device("0") is discovery.open_device(device.description[1:7].swapcase()) is device
    with pytest.raises(InvalidArgument, match=r"no device 'abacus'\. The devices are 0: "):
        open_session(SCALED, device="abacus")


def test_a_discrete_gpu_comes_before_an_integrated_one_and_a_cpu():
    kinds = [(cl.device_type.CPU, 1), (cl.device_type.GPU, 1), (cl.device_type.GPU, 0)]
    devices = [types.SimpleNamespace(type=kind, host_unified_memory=unified) for kind, unified in kinds]
    assert sorted(devices, key=survey._rank) == devices[::-1]


@pytest.mark.parametrize(
    ("options", "message"), [({"layuot": "nchw"}, "no option"), ({"layout": "hwc"}, "auto, nchw, nhwc")]
)
def test_a_wrong_option_is_an_error(options, message):
    with pytest.raises(InvalidArgument, match=message):
        open_session(SCALED, **options)


def test_without_a_driver_it_is_listed_as_unusable_with_what_to_install(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("""if True:
        import pyopencl
        def no_platforms():
            raise pyopencl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")
        pyopencl.get_platforms = no_platforms
    """)
    program = """if True:
        import sys, opdock._tools.cli
        sys.argv[1:] = ["providers"]
        assert "opencl-gpu" not in opdock.get_available_providers()
        opdock._tools.cli.main()
    """
    listing = " ".join(python(program, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path])).split())
    assert "no OpenCL 1.2 device" in listing and "pyopencl[pocl]" in listing


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_gets_an_error_instead_of_hanging():
    program = """if True:
        import os, numpy as np, onnx.parser, opdock
        text = '<ir_version: 8, opset_import: ["": 17]> g (float[N] x) => (float[N] y) { y = Relu(x) }'
        model = onnx.parser.parse_model(text)
        session, feeds = opdock.InferenceSession(model, providers=["opencl-gpu"]), {"x": np.ones(3, np.float32)}
        session.run(None, feeds)
        if not os.fork():
            try:
                session.run(None, feeds)
            except opdock.errors.Fail as error:
                another = opdock.InferenceSession(model, providers=["opencl-gpu", "cpu-numpy"])
                print(error, another.get_providers(), flush=True)
            os._exit(0)
        os.wait()
        print(session.run(None, feeds))
    """
    child, parent = python(program).splitlines()
    assert "'spawn'" in child and child.endswith("['cpu-numpy']") and "[1., 1., 1.]" in parent


NEGATE = """
    import os, numpy as np, onnx.parser, opdock
    def negate():
        text = '<ir_version: 8, opset_import: ["": 17]> g (float[N] x) => (float[N] y) { y = Neg(x) }'
        session = opdock.InferenceSession(onnx.parser.parse_model(text), providers=["opencl-gpu"], fallback=False)
        print(session.run(None, {"x": np.ones(1, np.float32)})[0], flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_listing_the_providers_leaves_opencl_usable_in_a_forked_child():
    program = f"""if True: {NEGATE}
    assert "opencl-gpu" in opdock.get_available_providers()
    if not os.fork():
        negate()
        os._exit(0)
    os.wait()
    negate()
    """
    assert python(program).split() == ["[-1.]", "[-1.]"]


def test_a_first_session_finds_out_for_itself_that_its_device_can_build_nothing():
    program = f"""if True: {NEGATE}
    from opdock_opencl.runtime import survey
    survey.build_failure = lambda device: "unknown CPU"
    try:
        negate()
    except opdock.errors.ProviderUnavailable as error:
        print(error)
    """
    assert python(program).startswith("The provider opencl-gpu cannot be used")


def test_it_runs_where_the_home_folder_cannot_be_written(tmp_path):
    folders = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), f"{os.devnull}/home")
    assert python(f"if True: {NEGATE}    negate()", POCL_CACHE_DIR=str(tmp_path), **folders).split() == ["[-1.]"]


@pytest.mark.parametrize("most", [32, 1])
def test_a_kernel_that_the_driver_allows_few_work_items_gets_smaller_groups(most, device, monkeypatch, one_gpu_tile):
    real = cl.Kernel.get_work_group_info
    monkeypatch.setattr(device.programs, "kernels", {})
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *arguments: min(real(*arguments), most))
    assert_like_numpy(*node_model("MatMul", [noise(9, 40), noise(40, 21)], constant=(1,)), schedule="gpu")
    assert_like_numpy(*node_model("MatMul", [noise(2, 40), noise(40, 21)], constant=(1,)), schedule="gpu")
    assert max(routine.group for routine in device.programs.kernels) == most


def test_large_temporaries_share_a_few_buffers(device, monkeypatch):
    monkeypatch.setattr(device, "memory", memory := Memory(device._queue))
    monkeypatch.setattr(memory, "_largest", 1 << 20)
    nodes = " ".join(f"v{at + 1} = Softmax(v{at})" for at in range(9))
    chain, fresh = model(f"g (float[N, 64] v0) => (float[] v9) {{ {nodes} }}"), count_calls(monkeypatch, cl, "Buffer")
    assert_like_numpy(chain, {"v0": noise(4000, 64)})
    assert not fresh and 2 << 20 < memory._largest_pool.managed_bytes <= 4 << 20


def test_tiny_products_in_a_huge_batch_need_no_more_work_items_than_kernels_count(one_gpu_tile):
    proto = model("g (float[N, 1, R, 4] a, float[1, M, 4, 1] b) => (float[] y) { y = MatMul(a, b) }")
    session = assert_like_numpy(proto, {"a": noise(7, 1, 1, 4), "b": noise(1, 9, 4, 1)}, schedule="gpu")
    for rows in 1, 5:
        size = tiling.Dimensions(6000 * 6000, rows, 1, 4)
        schedule = schedules.gpu_schedule(discovery.open_device("").limits)
        assert tiling.best_tiling(schedule, size, schedule.tiles).tile is schedules.THIN
    assert kernels_of(session, {"a": noise(7, 1, 1, 4), "b": noise(1, 9, 4, 1)})[-1] == "gemm.thin"
