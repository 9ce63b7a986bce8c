"""`install_as_onnxruntime` and `opdock exec`."""

import pytest

from support import python

CHECK = "import onnxruntime, opdock; assert onnxruntime.InferenceSession is opdock.InferenceSession"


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
        assert importlib.util.find_spec("onnxruntime.quantization") is None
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
