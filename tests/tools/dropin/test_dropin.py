"""`install_as_onnxruntime` and `opdock exec`."""

import numpy as np
import onnx
import pytest

from support import model, python

CHECK = "import onnxruntime, opdock; assert issubclass(onnxruntime.InferenceSession, opdock.InferenceSession)"


@pytest.mark.parametrize("before", ["pass", "import onnxruntime"], ids=["fresh", "after the real one"])
def test_import_gives_opdock_and_passes_clients_checks(peer, before):
    done = python(
        "-c",
        f"""if True:
        {before}
        import importlib.metadata, importlib.util, opdock
        opdock.install_as_onnxruntime()
        opdock.install_as_onnxruntime()
        assert importlib.util.find_spec("onnxruntime")
        {CHECK}
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, NoSuchFile
        assert tuple(map(int, onnxruntime.__version__.split("."))) >= (1, 23)
        assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
        assert onnxruntime.capi.onnxruntime_inference_collection.OrtValue is opdock.OrtValue
        assert importlib.util.find_spec("onnxruntime.training") is None
        assert [each.name for each in importlib.metadata.distributions()].count("onnxruntime") == 1
        from onnxruntime.capi._pybind_state import *
        from onnxruntime.capi.onnxruntime_inference_collection import *
        from onnxruntime.backend import *
        try:
            onnxruntime.InferenceSession("missing.onnx")
        except NoSuchFile:
            print("caught")
        """,
    )
    assert done.stdout == "caught\n", done.stderr


def test_the_real_one_is_untouched_in_other_processes(peer):
    assert "AssertionError" in python("-c", CHECK, check=False).stderr


@pytest.mark.parametrize("program", [["tool.py"], ["-m", "tool"]], ids=["script", "module"])
def test_exec_runs_a_program_as_python_would(tmp_path, program):
    (tmp_path / "neighbour.py").write_text("STATUS = 3")
    (tmp_path / "tool.py").write_text(
        f"{CHECK}\nimport sys, neighbour\nprint(__name__, *sys.argv[1:])\nsys.exit(neighbour.STATUS)"
    )
    done = python("-m", "opdock", "exec", *program, "-m", "--help", "--", "two words", cwd=tmp_path, check=False)
    assert (done.stdout, done.returncode) == ("__main__ -m --help -- two words\n", 3), done.stderr


def test_exec_reaches_python_children_and_keeps_the_users_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customised', flush=True)")
    (tmp_path / "parent.py").write_text(
        f"""if __name__ == "__main__":
        import multiprocessing, subprocess, sys
        subprocess.run([sys.executable, "-c", {CHECK + "; import sitecustomize; print(sitecustomize.__file__)"!r}])
        child = multiprocessing.get_context("spawn").Process(target=exec, args=({CHECK!r},))
        child.start()
        child.join()
        sys.exit(child.exitcode)
        """
    )
    done = python("-m", "opdock", "exec", tmp_path / "parent.py", PYTHONPATH=str(tmp_path))
    assert f"customised\n{tmp_path / 'sitecustomize.py'}\n" in done.stdout


def test_exec_needs_a_program():
    done = python("-m", "opdock", "exec", check=False)
    assert (done.returncode, done.stderr) == (1, "opdock: Name a script to run, or a module with -m.\n")


def test_onnxruntimes_own_quantizer_calibrates_on_opdock_and_never_loads_its_library(peer, tmp_path):
    weights = np.random.default_rng(0).standard_normal((32, 4), np.float32)
    onnx.save(
        model("g (float[1,32] x) => (float[1,4] y) { y = MatMul(x, w) }", 21, {"w": weights}), tmp_path / "m.onnx"
    )
    (tmp_path / "quantize.py").write_text(
        """if True:
        import sys, numpy as np, onnxruntime
        from onnxruntime.quantization import CalibrationDataReader, quantize_static
        feeds = {"x": np.ones((1, 32), np.float32)}
        class Reader(CalibrationDataReader):
            get_next = iter([feeds, None]).__next__
        quantize_static("m.onnx", "q.onnx", Reader())
        np.save("y.npy", onnxruntime.InferenceSession("q.onnx").run(None, feeds)[0])
        files = [str(getattr(module, "__file__", "")) for module in list(sys.modules.values())]
        assert not [file for file in files if "onnxruntime_pybind11_state" in file]
        """
    )
    python("-m", "opdock", "exec", "quantize.py", cwd=tmp_path)
    assert "QuantizeLinear" in [node.op_type for node in onnx.load(tmp_path / "q.onnx").graph.node]
    assert np.load(tmp_path / "y.npy")[0] == pytest.approx(weights.sum(0), abs=0.3)
