"""From a model to the files of an export."""

import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from opdock import InferenceSession, SessionOptions
from opdock.errors import InvalidArgument, NotImplemented
from opdock.plugin import Array, dtype_name
from opdock_webnn import MLOperand, create_context
from opdock_webnn.export.ownership import Pieces, write_export
from opdock_webnn.export.samples import given_inputs, seeded_inputs
from opdock_webnn.export.script import Blob, ScriptBuilder
from opdock_webnn.provider.kernels.registry import TYPES
from opdock_webnn.provider.translation import Translation
from opdock_webnn.provider.translator import as_data


def export(
    model: Path,
    folder: Path,
    sizes: Mapping[str, int],
    samples: Mapping[str, Path],
    limits: str | None,
    generate_missing: bool,
) -> list[str]:
    """Writes nothing if the model is refused. Returns the lines of any warnings."""
    reference = InferenceSession(model)
    feeds, sizes = given_inputs(reference.get_inputs(), sizes, samples, generate_missing)
    options = SessionOptions()
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    translations, refusals = _place(model, options, limits)
    if refusals:
        raise NotImplemented("WebNN cannot express these nodes:", *refusals)
    seeded = seeded_inputs((each for each in reference.get_inputs() if each.name not in feeds), sizes)
    feeds |= seeded
    try:
        expected = dict(zip((output.name for output in reference.get_outputs()), reference.run(None, feeds)))
    except InvalidArgument as error:
        if not seeded:
            raise
        hint = f"The values of {', '.join(map(repr, seeded))} were generated. Give real ones with --input."
        raise InvalidArgument(*error.args, hint) from error
    for name, value in expected.items():
        if not isinstance(value, np.ndarray) or not value.size or dtype_name(value.dtype) not in TYPES:
            raise NotImplemented(f"The output {name!r} is not a tensor of WebNN's types with at least one element.")
    builder, outputs = _build(translations, feeds, expected, limits)
    script, weights, used = builder.write(outputs)
    data = Blob()
    sample = {"inputs": _stored({name: feeds[name] for name in used}, data), "outputs": _stored(expected, data)}
    lacking = [] if limits else _place(model, options, "chromium")[1]
    warnings = ["Warning: Chromium on a CPU cannot run these nodes:", *lacking] if lacking else []

    page = files("opdock_webnn.export") / "page"
    contents: dict[str, Pieces] = {
        "model.js": lambda: [script.encode("ascii")],
        "weights.bin": weights.pieces,
        "sample.json": lambda: [json.dumps(sample, indent=2).encode("ascii")],
        "sample.bin": data.pieces,
        "index.html": lambda: [(page / "index.html").read_bytes()],
        "check.js": lambda: [(page / "check.js").read_bytes()],
    }
    write_export(folder, contents)
    return warnings


def _place(model: Path, options: SessionOptions, limits: str | None) -> tuple[list[Translation], list[str]]:
    """The provider's partitions, and a line for each node that keeps the model from being one graph."""
    translations: list[Translation] = []
    session = InferenceSession(model, options, [("webnn", {"limits": limits, "_on_compile": translations.append})])
    refusals = [
        f"  {row.node!r} ({row.op_type}): {row.reason.removeprefix('webnn: ') or 'WebNN has no control flow'}"
        for row in session.placement()
        if row.provider == "core" or row.reason.startswith("webnn: ")
    ]
    for partition in (translation.partition for translation in translations):
        read = partition.host_values.intersection(partition.inputs)
        refusals += (
            f"  {node.name!r} ({node.op_type}): WebNN needs {value.name!r} to be constant"
            for node in partition.nodes
            for value in read.intersection(node.operands)
        )
    return translations, refusals


def _build(
    translations: Sequence[Translation], feeds: Mapping[str, Array], expected: Mapping[str, Array], limits: str | None
) -> tuple[ScriptBuilder, dict[str, MLOperand]]:
    builder = ScriptBuilder(translations[0].context if translations else create_context(limits=limits))
    computed: dict[str, MLOperand | Array] = {}
    for translation in translations:
        partition = translation.partition
        for value in partition.inputs:
            if value.name not in feeds:
                raise NotImplemented(f"The value {value.name!r} is computed outside WebNN, so it is not one graph.")
        translated = translation.translate(builder, [feeds[value.name] for value in partition.inputs])
        computed.update(zip((value.name for value in partition.outputs), translated.results))
    outputs = {}
    for name, array in expected.items():
        result = computed.get(name)
        if not isinstance(result, MLOperand):  # no node computes it from data
            result = builder.fed(name, array) if name in feeds else builder.constant(as_data(array))
        outputs[name] = builder.as_output(result)
    return builder, outputs


def _stored(arrays: Mapping[str, Array], blob: Blob) -> list[dict[str, Any]]:
    return [{"name": name, "offset": blob.add(as_data(array))} for name, array in arrays.items()]
