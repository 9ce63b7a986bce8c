"""Ready-made tests for a provider. They need pytest, which collects a class whose name starts with `Test`:

    TestNodes = opdock.testing.node_tests("mine", at_least=20)
    TestGraphs = opdock.testing.whole_graphs("mine")
    TestSweep = opdock.testing.sweep("mine", expected_failures={"Conv-.*-float16": "it sums in float16"})

What the provider declines is left out, and one skipped test gives the commonest reasons.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from opdock._tools.testing.cases.draw import FORMS
from opdock._tools.testing.comparing import Tolerance
from opdock._tools.testing.graphs import graph_tests
from opdock._tools.testing.onnx_tests import all_node_tests
from opdock._tools.testing.subject import Runner, Subject
from opdock._tools.testing.suite import make_suite
from opdock._tools.testing.sweeping import combinations

__all__ = ["node_tests", "sweep", "whole_graphs"]


def node_tests(
    provider: str,
    options: Mapping[str, Any] | None = None,
    *,
    expected_failures: Mapping[str, str] | None = None,
    at_least: int = 1,
    only: str | None = None,
    sample: int | None = None,
    tolerances: Mapping[str, Tolerance] | None = None,
    run: Runner | None = None,
) -> type:
    """A test class with onnx's node tests, which have names such as "test_conv_with_strides_padding".

    A pattern is a regular expression for a whole name. One that matches no test is an error.

    Args:
        options: the provider's options.
        expected_failures: patterns, each with its reason. Such a test fails if the provider passes it.
        at_least: how many tests the provider must take, not counting expected failures.
        only: a pattern for the tests to keep.
        sample: how many of those to keep. They are always the same ones, spread evenly over the operators.
        tolerances: patterns, each with the `(rtol, atol)` to use. The first that matches counts.
        run: gives the outputs for `(model, feeds)` in place of a plain session, once the provider has taken the model.
    """
    subject = Subject(provider, options or {}, run)
    return make_suite(all_node_tests(), subject, expected_failures or {}, tolerances or {}, at_least, only, sample)


def sweep(
    provider: str,
    options: Mapping[str, Any] | None = None,
    *,
    expected_failures: Mapping[str, str] | None = None,
    at_least: int = 1,
    only: str | None = None,
    sample: int | None = None,
    tolerances: Mapping[str, Tolerance] | None = None,
    run: Runner | None = None,
    forms: Sequence[str] = FORMS,
) -> type:
    """A test class that compares the provider with cpu-numpy, at each version and type that its kernels declare.

    A test has a name such as "Conv-11-float32", and runs seeded random nodes. For products and sums, `atol` is
    multiplied by the largest result. The arguments are those of `node_tests`, and:

    Args:
        forms: a test runs one node for each entry, and entries may repeat. "ragged" has sizes that leave partial
            vectors and tiles, "small" has all of the operator's options, "empty" a size of 0, and "scalar" the
            lowest rank.
    """
    subject = Subject(provider, options or {}, run)
    checks = combinations(provider, forms)
    return make_suite(checks, subject, expected_failures or {}, tolerances or {}, at_least, only, sample)


def whole_graphs(
    provider: str,
    options: Mapping[str, Any] | None = None,
    *,
    expected_failures: Mapping[str, str] | None = None,
    at_least: int = 1,
    only: str | None = None,
    sample: int | None = None,
    tolerances: Mapping[str, Tolerance] | None = None,
) -> type:
    """A test class for the faults that no single node shows. The arguments are those of `node_tests`.

    A test has a name such as "residual-Relu". "residual" has values that several nodes read, "shapes" changes them
    between runs, "outputs" keeps and overwrites the results of earlier runs, "threads" overlaps runs, and "saved" saves
    the compiled work and loads it again.
    """
    subject = Subject(provider, options or {})
    return make_suite(graph_tests(), subject, expected_failures or {}, tolerances or {}, at_least, only, sample)
