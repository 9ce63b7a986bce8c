"""Random valid nodes of the general ai.onnx operators, for any version, element type and kind of shape."""

from operator_cases import elementwise, indexing, reductions, shapes  # noqa: F401 (they register their builders)
from operator_cases.draw import Draw, case, schemas, type_names

__all__ = ["Draw", "case", "schemas", "type_names"]
