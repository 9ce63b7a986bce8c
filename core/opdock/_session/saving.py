"""Writing the simplified model, for `optimized_model_filepath`."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx

from opdock._load.writer import Writer
from opdock._session.loader import Loader
from opdock._simplify.pipeline import lower
from opdock.errors import Fail

_DATA_FILE_ENTRY = "session.optimized_model_external_initializers_file_name"
_THRESHOLD_ENTRY = "session.optimized_model_external_initializers_min_size_in_bytes"
_LARGEST_INLINE = 2_000_000_000


def save_optimized(loader: Loader) -> None:
    """Save a model that any runtime can read: raised operators are spelled out again, and weights are constants."""
    path, config = Path(loader.options.optimized_model_filepath), loader.options._config
    model = loader.load()
    catalog = loader.simplify(model, is_portable=True).catalog
    with loader.guarded():
        lower(model.graph, catalog)
        weight_bytes = sum(value.const.nbytes for value in model.graph.constants() if value.const is not None)
        proto = model.header
        proto.graph.MergeFrom(Writer().graph(model.graph))
        proto.ir_version = max(proto.ir_version, 4)  # before that, every weight had to be an input too
        del proto.opset_import[:]
        proto.opset_import.extend(onnx.helper.make_opsetid(*pair) for pair in model.opsets.items())
    data_file = config.get(_DATA_FILE_ENTRY) or (f"{path.name}.data" if weight_bytes > _LARGEST_INLINE else None)
    try:
        with _staged(path.parent) as folder:
            onnx.save_model(
                proto,
                folder / path.name,
                "protobuf",
                save_as_external_data=data_file is not None,
                location=data_file,
                size_threshold=int(config.get(_THRESHOLD_ENTRY, 1024)),
            )
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise Fail(f"The optimised model cannot be saved as {path}: {error}") from error


@contextlib.contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A place to write files that then replace those in `folder` whole, so that a failure leaves the old ones."""
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        yield Path(staging)
        for file in list(Path(staging).iterdir()):
            file.replace(folder / file.name)
