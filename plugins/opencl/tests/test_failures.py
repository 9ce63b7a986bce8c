"""What a driver may do to a build, a kernel or a transfer."""

import itertools
import types

import numpy as np
import pyopencl as cl
import pytest

import opdock
from on_device import PROVIDER, assert_like_numpy, noise, open_session, run_bound
from opdock.errors import Fail, ProviderUnavailable
from opdock_opencl.runtime import discovery, survey
from opdock_opencl.runtime.programs import Programs
from support import model

TWO_KERNELS = model("g (float[N, 8] x) => (float[N, 8] y) { [first] s = Softmax(x) [second] y = LogSoftmax(s) }")
X = noise(3, 8)


@pytest.fixture
def terminate(monkeypatch):
    """Has the driver accept one of a function's later commands, and then end it with an error."""

    def arrange(function, position=0):
        real, counter = getattr(cl, function), itertools.count()

        def enqueue(queue, *arguments, **options):
            if next(counter) != position:
                return real(queue, *arguments, **options)
            queue.finish()
            gate = cl.UserEvent(queue.context)
            event = real(queue, *arguments, **options, wait_for=[gate])
            gate.set_status(cl.status_code.OUT_OF_RESOURCES)
            return event

        monkeypatch.setattr(cl, function, enqueue)

    return arrange


@pytest.fixture
def session():
    return assert_like_numpy(TWO_KERNELS, {"x": -X})


def on_device(array):
    return opdock.OrtValue.ortvalue_from_numpy(array, PROVIDER)


@pytest.mark.parametrize(
    ("function", "position", "blamed"),
    [
        ("enqueue_nd_range_kernel", 0, "'first'"),
        ("enqueue_nd_range_kernel", 1, "'second'"),
        ("enqueue_copy", 0, "transfer"),
        ("enqueue_copy", 1, "transfer"),
    ],
)
def test_an_ended_command_is_an_error_and_the_next_run_is_right(function, position, blamed, session, terminate):
    terminate(function, position)
    with pytest.raises(Fail, match=f"{blamed}.*the OpenCL driver ended it"):
        session.run(None, {"x": X})
    assert_like_numpy(TWO_KERNELS, {"x": X}, session)


def test_an_ended_kernel_is_an_error_in_steps(session, terminate):
    terminate("enqueue_nd_range_kernel")
    with pytest.raises(Fail, match="driver ended it"):
        _ = session.steps({"x": X}).outputs


def test_an_ended_kernel_spoils_only_what_is_computed_from_its_result(session, terminate):
    terminate("enqueue_nd_range_kernel")
    bad = good = on_device(X)
    for _ in range(100):
        bad, good = run_bound(session, bad), run_bound(session, good)
    assert np.isfinite(good.numpy()).all()
    for _ in range(2):
        with pytest.raises(Fail, match=r"'first'.*driver ended it"):
            bad.numpy()


def test_an_ended_copy_into_a_bound_output_is_an_error_until_it_is_filled_again(session, terminate):
    binding, target = session.io_binding(), on_device(np.zeros_like(X))
    binding.bind_ortvalue_input("x", on_device(X))
    binding.bind_ortvalue_output("y", target)
    terminate("enqueue_copy")
    session.run_with_iobinding(binding)
    with pytest.raises(Fail, match="transfer"):
        target.numpy()
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(target.numpy(), session.run(None, {"x": X})[0])


@pytest.mark.parametrize(("function", "position"), [("enqueue_copy", 1), ("enqueue_nd_range_kernel", 0)])
def test_a_constant_or_a_table_that_did_not_arrive_is_made_again(function, position, terminate):
    proto = model("g (float[1, 1, N] x) => (float[] y) { y = AveragePool <kernel_shape = [2]> (x) }")
    session, feeds = open_session(proto), {"x": noise(1, 1, 9)}
    terminate(function, position)
    with pytest.raises(Fail, match="driver ended it"):
        session.run(None, feeds)
    assert_like_numpy(proto, feeds, session)


def test_tuning_keeps_no_winner_of_a_run_that_failed(terminate, monkeypatch, tmp_path):
    monkeypatch.setenv("OPDOCK_CACHE_DIR", str(tmp_path))
    session = open_session(TWO_KERNELS, tune=True)
    terminate("enqueue_nd_range_kernel")
    with pytest.raises(Fail):
        session.run(None, {"x": X})
    assert not list(tmp_path.glob("opencl-tuning*/*"))


def test_terminate_stops_a_first_run_between_builds(monkeypatch):
    options, real, built = opdock.RunOptions(), Programs.kernel, []

    def kernel(programs, routine):
        options.terminate = True
        built.append(routine)
        return real(programs, routine)

    session = open_session(TWO_KERNELS)
    with monkeypatch.context() as patch, pytest.raises(Fail, match="cancelled"):
        patch.setattr(Programs, "kernel", kernel)
        session.run(None, {"x": X}, options)
    assert len(built) == 1
    assert_like_numpy(TWO_KERNELS, {"x": X}, session)


@pytest.fixture
def broken(monkeypatch):
    """A device that can build nothing, and ranks first."""

    class Broken:
        name, platform = "Abacus", types.SimpleNamespace(name="Beads")

    device, context = Broken(), survey.context_of
    working, real = discovery.open_device("")._context.devices[0], survey.build

    def build(context, source, options):
        return real(context or survey.context_of(working), source if context else "#error unknown CPU", options)

    monkeypatch.setattr(survey, "context_of", lambda each: None if each is device else context(each))
    monkeypatch.setattr(survey, "build", build)
    monkeypatch.setattr(survey, "devices", lambda: [device, working])
    return device


def test_a_device_that_cannot_build_is_passed_over(broken):
    assert discovery.open_device("") is discovery.open_device("0")
    assert_like_numpy(TWO_KERNELS, {"x": X})
    with pytest.raises(ProviderUnavailable, match=r"Abacus \(Beads\) cannot build a program: .*unknown CPU"):
        discovery.open_device("abacus")


def test_with_no_other_device_the_provider_is_unusable(broken, monkeypatch):
    monkeypatch.setattr(survey, "devices", lambda: [broken])
    assert PROVIDER not in opdock.get_available_providers()
    assert PROVIDER not in opdock.InferenceSession(TWO_KERNELS, providers=[PROVIDER, "cpu-numpy"]).get_providers()
