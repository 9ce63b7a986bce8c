"""Every operator, at every version and type, resolves to something."""

import itertools
import runpy

import pytest

from opdock import _plugins
from opdock._ir.traits import CONTROL_FLOW
from support.manual import ROOT

PLUGINS = _plugins.installed()
RUN_BY_THE_CORE = {*CONTROL_FLOW, "Constant"}
has_body = runpy.run_path(str(ROOT / "docs/generate_operators.py"))["has_body"]


def uncovered(schema, kernels):
    """The combinations of types that no kernel takes unconditionally."""
    kernels = [
        kernel
        for kernel in kernels
        if (kernel.domain, kernel.op_type) == (schema.domain, schema.op_type)
        and kernel.covers(schema.since_version)
        and kernel.where is None
    ]
    narrowed = sorted({name for kernel in kernels for name in kernel.types if name in schema.types})
    return [
        dict(zip(narrowed, types))
        for types in itertools.product(*map(schema.allowed, narrowed))
        if not any(
            all(kind in kernel.allowed(schema, name) for name, kind in zip(narrowed, types)) for kernel in kernels
        )
    ]


def test_no_version_or_type_of_any_operator_is_left_out():
    kernels = list(PLUGINS.kernels("cpu-numpy"))
    gaps = {
        f"{schema.domain}.{schema.op_type}-{schema.since_version}": missing
        for schema in PLUGINS.catalog
        if schema.op_type not in RUN_BY_THE_CORE and schema.op_type != "Gradient"
        if not (has_body(schema) and schema.exact_body) and (missing := uncovered(schema, kernels))
    }
    assert not gaps


@pytest.mark.parametrize(("dropped", "missing"), [("divide_toward_zero", "int64"), ("divide", "float32")])
def test_a_missing_kernel_is_noticed(dropped, missing):
    kernels = [kernel for kernel in PLUGINS.kernels("cpu-numpy") if kernel.name != dropped]
    assert {"T": missing} in uncovered(PLUGINS.catalog.find("", "Div", 14), kernels)
