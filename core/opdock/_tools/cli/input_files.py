"""Reading inputs from .npy, .npz, .pb and .json files."""

import io
import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

from numpy.lib import format as npy

from opdock._ir.types import Array
from opdock._tools.cli.json_inputs import from_json, parse_json
from opdock._tools.diagnostics.inputs import ModelInputs
from opdock.errors import Fail, InvalidArgument, NoSuchFile


def read_inputs(path: Path, name: str | None, inputs: ModelInputs) -> dict[str, Any]:
    """The input `name`, or with None, those that the file itself names."""
    subject = f"Cannot read {str(path)!r}"
    try:
        entries = _assigned(_read(path), path, name, inputs)
        if path.suffix.lower() == ".json":
            return {key: _typed(key, value, inputs) for key, value in entries.items()}
        return entries
    except FileNotFoundError as error:
        raise NoSuchFile(f"There is no file {str(path)!r}." if error.errno else f"{subject}: {error}") from None
    except MemoryError:
        raise Fail(f"{subject}: there is not enough memory for it.") from None
    except Exception as error:  # a damaged file raises errors of many kinds
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InvalidArgument(f"{subject}: {reason}.") from None


def _typed(name: str, value: Any, inputs: ModelInputs) -> Any:
    try:
        return from_json(value, inputs.declared[name])
    except ValueError as error:
        raise ValueError(f"for the input {name!r}, {error}") from None


def _assigned(contents: Any, path: Path, name: str | None, inputs: ModelInputs) -> dict[str, Any]:
    known = list(inputs.declared)
    if name is None and isinstance(contents, dict) and not contents.keys().isdisjoint(known):
        if unknown := [key for key in contents if key not in inputs.declared]:
            raise ValueError(f"it holds {unknown}, but the model's inputs are {known}")
        return contents
    if name is None and len(inputs.required) != 1:
        hint = f"Write NAME={path}, with one of {known}" if known else "The model has none"
        raise ValueError(f"it names none of the model's inputs. {hint}")
    name = next(iter(inputs.required)) if name is None else name
    is_tensor = {**inputs.required, **inputs.overridable}[name] is not None
    if not isinstance(contents, dict) or (not is_tensor and name not in contents):
        return {name: contents}
    if name not in contents and len(contents) != 1:
        raise ValueError(f"it holds {list(contents)}, and none of them is {name!r}")
    return {name: contents[name] if name in contents else next(iter(contents.values()))}


def _read(path: Path) -> Any:
    """One value, or a dict of them by name."""
    match path.suffix.lower():
        case ".npy":
            data = path.read_bytes()
            return _array(io.BytesIO(data), len(data))
        case ".npz":
            return _arrays(io.BytesIO(path.read_bytes()))
        case ".pb":
            return _tensor_proto(path)
        case ".json":
            return parse_json(path.read_bytes())
    raise ValueError("its name must end in .npy, .npz, .pb or .json")


def _tensor_proto(path: Path) -> dict[str, Array]:
    import onnx  # only here, since it takes longer than a warm start

    from opdock._load.external import ExternalData
    from opdock._load.tensors import read_tensor

    tensor = onnx.TensorProto.FromString(path.read_bytes())
    if not tensor.data_type:
        raise ValueError("it is not a TensorProto")
    return {tensor.name: read_tensor(tensor, ExternalData([path.parent]))}


def _arrays(file: IO[bytes]) -> dict[str, Array]:
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if (key := member.filename.removesuffix(".npy")) in arrays:
                raise ValueError(f"it holds {key!r} twice")
            try:
                with archive.open(member) as contents:
                    arrays[key] = _array(contents, member.file_size)
            except (zlib.error, zipfile.BadZipFile, EOFError) as error:
                raise ValueError(f"its entry {key!r} is damaged: {str(error) or 'it is cut short'}") from None
            except ValueError as error:
                raise ValueError(f"in its entry {key!r}, {error}") from None
    return arrays


def _array(file: IO[bytes], size: int) -> Array:
    """The header is checked first, since NumPy would allocate whatever it claims, and ignore a second array."""
    try:
        is_short = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(file)
    except (ValueError, SyntaxError, TypeError, TokenError):
        raise ValueError("the header is not that of an .npy file") from None
    if dtype.hasobject:
        raise ValueError("the array holds pickled objects, which are unsafe to read. Save strings with .astype(str)")
    claimed, found = math.prod(shape) * max(dtype.itemsize, 1), size - file.tell()
    if claimed != found:
        raise ValueError(f"the header says {dtype}{list(shape)}, which is {claimed:,} bytes, but {found:,} follow it")
    file.seek(0)
    return npy.read_array(file)
