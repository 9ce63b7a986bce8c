"""Rewrite the tables in operators.md from our kernels and onnxruntime's: python docs/generate_operators.py"""

import re
from importlib.metadata import distribution, version
from itertools import groupby
from pathlib import Path

from opdock._ir.catalog import StandardSchema
from opdock._ir.traits import CONTROL_FLOW
from opdock._load.repairs import DEVICE_COPIES
from opdock._plugins import Plugins
from opdock._tools.cli.definitions import kernel_definitions, uncovered

PAGE = Path(__file__).with_name("operators.md")
_TABLES = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end of generated -->)", re.DOTALL)


def current_page() -> str:
    """The page as it should be. Only opdock's own plugins count, whatever else is installed."""
    plugins = Plugins(distribution("opdock").entry_points.select(group="opdock"))
    definitions = {provider: kernel_definitions(plugins, provider) for provider in sorted(plugins.providers)}
    if plugins.failures:
        raise RuntimeError(plugins.failures[0].reason)
    lines = []
    for domain, schemas in groupby(plugins.catalog, lambda schema: schema.domain):
        lines += ["", f"### {domain or 'ai.onnx'}", "", _row("operator", "versions", *definitions)]
        lines.append(_row(*["---"] * (2 + len(definitions))))
        for op_type, history in groupby(schemas, lambda schema: schema.op_type):
            versions = list(history)
            cells = (_cell(versions, offered) for offered in definitions.values())
            lines.append(_row(op_type, ", ".join(str(schema.since_version) for schema in versions), *cells))
    lines += _absent(plugins.catalog)
    return _TABLES.sub(lambda _: "\n".join([*lines, "", ""]), PAGE.read_text(encoding="utf-8"))


def _absent(catalog):
    from onnxruntime.capi._pybind_state import get_all_opkernel_def

    theirs = {(each.domain, each.op_name) for each in get_all_opkernel_def() if each.provider == "CPUExecutionProvider"}
    absent = sorted(key for key in theirs if not catalog.history(*key) and key[1] not in DEVICE_COPIES)
    release = ".".join(version("onnxruntime").split(".")[:2])
    lines = [
        "",
        "### Absent",
        "",
        f"onnxruntime {release} has CPU kernels for these operators, and opdock has none.",
        "",
    ]
    lines += [_row("domain", "operators"), _row("---", "---")]
    for domain, keys in groupby(absent, lambda key: key[0]):
        lines.append(_row(domain or "ai.onnx", ", ".join(op_type for _, op_type in keys)))
    return lines


def _row(*cells):
    return f"| {' | '.join(cells)} |"


def _cell(history, definitions):
    newest = history[-1]
    if not newest.domain and newest.op_type in {*CONTROL_FLOW, "Constant"}:
        return "core"
    own = [item for item in definitions if (item.domain, item.op_type) == (newest.domain, newest.op_type)]
    covered = {
        s: [item.types[str(s.since_version)] for item in own if str(s.since_version) in item.types] for s in history
    }
    covered = {schema: types for schema, types in covered.items() if types}
    if not covered:
        return "body" if has_body(newest) else "-"
    parts = []
    if len(covered) < len(history):
        parts.append(f"versions {', '.join(str(schema.since_version) for schema in covered)}")
    if any(list(uncovered(schema.types, types)) for schema, types in covered.items()):
        schema, types = list(covered.items())[-1]
        first = (schema.input_parameters or schema.output_parameters)[0].constraint
        parts.append(", ".join(sorted({name for each in types for name in each.get(first, [first])})))
    return ("; ".join(parts) or "all") + " †" * any(item.conditional for item in own)


def has_body(schema):
    if isinstance(schema, StandardSchema):
        return schema.source.has_function or schema.source.has_context_dependent_function
    return schema.body is not None


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
