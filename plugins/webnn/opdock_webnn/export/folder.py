"""From a model to the files of an export."""

import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from opdock import InferenceSession, SessionOptions
from opdock.errors import NotImplemented
from opdock.plugin import Array, dtype_name
from opdock_webnn import MLOperand, create_context
from opdock_webnn.export.samples import given_inputs, seeded_inputs
from opdock_webnn.export.script import Blob, ScriptBuilder
from opdock_webnn.provider.kernels.registry import TYPES
from opdock_webnn.provider.translation import Translation
from opdock_webnn.provider.translator import as_data


def export(
    model: Path, folder: Path, sizes: Mapping[str, int], samples: Mapping[str, Path], limits: str | None
) -> list[str]:
    """Writes nothing if the model is refused. With no `limits`, returns the nodes that Chromium would refuse."""
    reference = InferenceSession(model)
    feeds, sizes = given_inputs(reference.get_inputs(), sizes, samples)
    options = SessionOptions()
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    translations, refusals = _place(model, options, limits)
    if refusals:
        raise NotImplemented("\n  ".join(["WebNN cannot express these nodes:", *refusals]))
    feeds |= seeded_inputs((each for each in reference.get_inputs() if each.name not in feeds), sizes)
    expected = dict(zip((output.name for output in reference.get_outputs()), reference.run(None, feeds)))
    for name, value in expected.items():
        if not isinstance(value, np.ndarray) or not value.size or dtype_name(value.dtype) not in TYPES:
            raise NotImplemented(f"The output {name!r} is not a tensor of WebNN's types with at least one element.")
    builder, outputs = _build(translations, feeds, expected, limits)
    script, weights, used = builder.write(outputs)
    data = Blob()
    sample = {"inputs": _stored({name: feeds[name] for name in used}, data), "outputs": _stored(expected, data)}

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.js").write_text(script, "ascii")
    (folder / "sample.json").write_text(json.dumps(sample, indent=2), "ascii")
    weights.save(folder / "weights.bin")
    data.save(folder / "sample.bin")
    for name in ("index.html", "check.js"):
        (folder / name).write_bytes((files("opdock_webnn.export") / "page" / name).read_bytes())
    return [] if limits else _place(model, options, "chromium")[1]


def _place(model: Path, options: SessionOptions, limits: str | None) -> tuple[list[Translation], list[str]]:
    """The provider's partitions, and a line for each node that keeps the model from being one graph."""
    translations: list[Translation] = []

    def collect(translation: Translation) -> None:
        translations.append(translation)

    session = InferenceSession(model, options, [("webnn", {"limits": limits, "_on_compile": collect})])
    refusals = [
        f"{row.node!r} ({row.op_type}): {row.reason.removeprefix('webnn: ') or 'WebNN has no control flow'}"
        for row in session.placement()
        if row.provider == "core" or row.reason.startswith("webnn: ")
    ]
    for partition in (translation.partition for translation in translations):
        read = partition.host_values.intersection(partition.inputs)
        refusals += (
            f"{node.name!r} ({node.op_type}): WebNN needs {value.name!r} to be constant"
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
            result = builder.fed(name, as_data(array)) if name in feeds else builder.constant(as_data(array))
        outputs[name] = builder.as_output(result)
    return builder, outputs


def _stored(arrays: Mapping[str, Array], blob: Blob) -> list[dict[str, Any]]:
    return [{"name": name, "offset": blob.add(as_data(array))} for name, array in arrays.items()]
