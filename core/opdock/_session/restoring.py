"""The one function that a pickle names."""

from collections.abc import Mapping
from typing import Any

from opdock._session import as_onnxruntime
from opdock._session.options import SessionOptions
from opdock._session.records import check_version, read_options, read_recipe
from opdock._session.session import InferenceSession
from opdock.errors import InvalidArgument

_CLASSES = {
    "session": InferenceSession,
    "options": SessionOptions,
    as_onnxruntime.KIND: as_onnxruntime.InferenceSession,
}


def restore(record: Mapping[str, Any], subclass: type[Any] | None = None) -> Any:
    """The `InferenceSession` or `SessionOptions` that a pickle's record describes, as a `subclass` if one is given.

    `pickle.load` calls this. It reads the records of this release and of all earlier ones.
    """
    try:
        check_version(record)
        cls: Any = _CLASSES[record["kind"]] if subclass is None else subclass
        restored = cls.__new__(cls)
        if isinstance(restored, SessionOptions):
            return read_options(record, restored)
        recipe, path, from_bytes = read_recipe(record), record["path"], record["from_bytes"]
    except (LookupError, TypeError, AttributeError) as error:
        raise InvalidArgument(f"This is not a whole record of a session or of its options: {error!r}.") from None
    restored._start(recipe, path, from_bytes)
    return restored


restore.__module__ = "opdock"  # so that no pickle depends on where it is defined
