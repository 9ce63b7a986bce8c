"""Running models on opencl-gpu alone."""

import itertools

import numpy as np
import pytest

import opdock
from support import assert_same, run

PROVIDER = "opencl-gpu"
SETTINGS = [
    {"schedule": schedule, "layout": layout} for schedule, layout in itertools.product(("cpu", "gpu"), ("nhwc", "nchw"))
]
in_every_setting = pytest.mark.parametrize("options", SETTINGS, ids=lambda options: "-".join(options.values()))


def open_session(model, **options):
    return opdock.InferenceSession(model, providers=[(PROVIDER, options)], fallback=False)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_like_numpy(model, feeds, session=None, tolerance=1e-4, **options):
    """The tolerance is relative to each result's largest value. Returns the session."""
    session = session or open_session(model, **options)
    for got, want in zip(session.run(None, feeds), run(model, feeds), strict=True):
        assert_same(got, want, rtol=0, atol=tolerance * float(np.abs(want).max(initial=0)))
    return session


def kernels_of(session, feeds):
    return [launch.kernel for launch in session.steps(feeds)]


def run_bound(session, value):
    binding = session.io_binding()
    binding.bind_ortvalue_input(session.get_inputs()[0].name, value)
    binding.bind_output("y", PROVIDER)
    session.run_with_iobinding(binding)
    return binding.get_outputs()[0]
