"""The export of a model as a function from its inputs to its outputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opdock.errors import InvalidArgument, NotImplemented
from opdock.plugin import Array, dtype_name
from opdock_webnn.export.folder import write_folder
from opdock_webnn.export.graph import ExportedGraph
from opdock_webnn.export.reference import reference_session, tolerances
from opdock_webnn.export.samples import given_inputs, seeded_inputs
from opdock_webnn.export.script import Blob
from opdock_webnn.provider.kernels.registry import TYPES
from opdock_webnn.provider.translator import as_data


def export_model(
    model: Path,
    folder: Path,
    sizes: Mapping[str, int],
    samples: Mapping[str, Path],
    limits: str | None,
    generate_missing: bool,
) -> list[str]:
    """Writes nothing if the model is refused. Returns the lines of any warnings."""
    reference = reference_session(model)
    feeds, sizes = given_inputs(reference.get_inputs(), sizes, samples, generate_missing)
    graph = ExportedGraph(model, sizes, limits)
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

    builder, computed, outputs = graph.builder, graph.translate(feeds), {}
    for name, array in expected.items():
        result = computed.get(name) or (builder.fed(name, array) if name in feeds else builder.constant(as_data(array)))
        outputs[name] = builder.as_output(result)
    script, weights, used = builder.write(outputs, "run")
    data, warnings = Blob(), graph.warnings()
    sample = {
        "tolerances": tolerances(reference),
        "inputs": _stored({name: feeds[name] for name in used}, data),
        "outputs": _stored(expected, data),
    }
    write_folder(folder, script, weights, sample, data)
    return warnings


def _stored(arrays: Mapping[str, Array], blob: Blob) -> list[dict[str, Any]]:
    return [{"name": name, "offset": blob.add(as_data(array))} for name, array in arrays.items()]
