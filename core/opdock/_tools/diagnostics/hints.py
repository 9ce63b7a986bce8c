"""What a model's nodes show of the inputs that they can take."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from opdock._ir.types import TensorType

_KEEPING_ELEMENTS = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
_KEEPING_WORDS = {"StringNormalizer", "Tokenizer"}
_CATEGORY_LISTS = {
    "CategoryMapper": ("cats_strings", "cats_int64s"),
    "LabelEncoder": ("keys_strings", "keys_int64s", "keys_floats", "classes_strings"),
    "OneHotEncoder": ("cats_strings", "cats_int64s"),
    "TfIdfVectorizer": ("pool_strings", "pool_int64s"),
}
_MOST_COLUMNS = 1 << 12

Column = tuple[str, int | None]
"""An input, and a position along its last axis, or None for the whole of it."""


class Hints:
    def __init__(self, graph: onnx.GraphProto, inputs: Mapping[str, TensorType]) -> None:
        self.table_rows = _table_rows(graph, list(inputs))
        """For each input that indexes stored tables, such as token ids, the rows of the shortest."""
        self.categories = _categories(graph, inputs)
        """The values that an encoder knows for a column."""
        self.cache_sizes = _cache_sizes(graph)
        """By a cache's name and an axis, the number and the size of its heads."""


def _table_rows(graph: onnx.GraphProto, names: Sequence[str]) -> dict[str, int]:
    rows = {item.name: item.dims[0] for item in graph.initializer if item.dims and item.dims[0] > 0}
    roots, found = {name: name for name in names}, defaultdict(list)
    for node in graph.node:
        first, second = [*node.input, "", ""][:2]
        if node.op_type in _KEEPING_ELEMENTS and first in roots:
            roots.update(dict.fromkeys(node.output, roots[first]))
        elif node.op_type == "Gather" and second in roots:
            # A table of unknown length allows only the rows that any has.
            by_row = first in rows and not any(item.i for item in node.attribute)
            found[roots[second]].append(rows[first] if by_row else 2)
    return {name: min(counts) for name, counts in found.items()}


def _categories(graph: onnx.GraphProto, inputs: Mapping[str, TensorType]) -> dict[Column, list[Any]]:
    """Pipelines join and pick columns before they encode them, so each value's columns are followed."""
    if not any(node.op_type in _CATEGORY_LISTS for node in graph.node):
        return {}
    columns, indices = {name: _columns(name, kind) for name, kind in inputs.items()}, _short_integer_lists(graph)
    found: dict[Column, list[Any]] = {}
    for node in graph.node:
        if node.op_type not in _CATEGORY_LISTS:
            columns.update(dict.fromkeys(node.output[:1], _passed_on(node, columns, indices)))
            continue
        for column in columns.get(next(iter(node.input), ""), []):
            known, earlier = _known_values(node, inputs[column[0]].dtype.hasobject), found.get(column, [])
            # An imputer's encoder knows only the mark of a missing value.
            found[column] = sorted(set(known) & set(earlier)) or max(known, earlier, key=len)
    return {column: known for column, known in found.items() if known}


def _columns(name: str, kind: TensorType) -> list[Column]:
    width = kind.shape[-1] if kind.shape and len(kind.shape) > 1 else None
    return [(name, at) for at in range(width)] if isinstance(width, int) and width <= _MOST_COLUMNS else [(name, None)]


def _passed_on(node: onnx.NodeProto, columns: Mapping[str, list[Column]], indices: Mapping[str, Any]) -> list[Column]:
    """The columns of a node's result. There are none if it computes new values."""
    first, second, third = [columns.get(name, []) for name in [*node.input, "", "", ""][:3]]
    arguments = [indices.get(name) for name in node.input[1:]]
    match node.op_type, arguments:
        case kind, _ if kind in _KEEPING_ELEMENTS | _KEEPING_WORDS:
            return first
        case "Where", _:
            return third or second
        case "Concat", _ if all(map(columns.get, node.input)):
            return [column for name in node.input for column in columns[name]][:_MOST_COLUMNS]
        case "ArrayFeatureExtractor" | "Gather", [[*picked]]:
            return [first[at] for at in picked if -len(first) <= at < len(first)]
        case "Slice", [[*_, start], [*_, stop], *_]:
            return first[start:stop]
    return []


def _known_values(node: onnx.NodeProto, as_text: bool) -> list[Any]:
    for item in node.attribute:
        if item.name in _CATEGORY_LISTS[node.op_type] and bool(item.strings) == as_text:
            return [text.decode(errors="replace") for text in item.strings] or [*item.ints, *item.floats]
    return []


def _short_integer_lists(graph: onnx.GraphProto) -> dict[str, list[int]]:
    tensors = {item.name: item for item in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            tensors.update(zip(node.output, (item.t for item in node.attribute)))
    lists = {}
    for name, tensor in tensors.items():
        if tensor.data_type in (tensor.INT32, tensor.INT64) and len(tensor.dims) <= 1 and not tensor.data_location:
            with contextlib.suppress(ValueError):  # loading says how a tensor is damaged
                lists[name] = onnx.numpy_helper.to_array(tensor).ravel().tolist()
    return lists


def _cache_sizes(graph: onnx.GraphProto) -> dict[tuple[str, int], int]:
    """A fused attention's attributes count the heads, and the width of its query is so many times their size."""
    widths = {
        info.name: dim.dim_value for info in [*graph.input, *graph.value_info] for dim in _dims(info) if dim.dim_value
    }
    stored, sizes = {item.name: item.dims[-1] for item in graph.initializer if item.dims}, {}
    for node in graph.node:
        counts = {item.name: item.i for item in node.attribute if item.i > 0}
        first, second = [*node.input, "", ""][:2]
        width = {"MatMul": stored.get(second), "MatMulNBits": counts.get("N"), "Add": widths.get(first)}
        if found := width.get(node.op_type):
            widths.update(dict.fromkeys(node.output, found))
        elif node.op_type.endswith("Attention") and (heads := counts.get("num_heads") or counts.get("q_num_heads")):
            key_heads = counts.get("kv_num_heads", heads)
            is_packed = node.op_type == "GroupQueryAttention" and not second
            size = widths.get(first, 0) // (heads + 2 * key_heads * is_packed)
            for name in node.input[3:]:
                sizes.update({(name, -3): key_heads, **({(name, -1): size} if size else {})})
    return sizes


def _dims(info: onnx.ValueInfoProto) -> Sequence[onnx.TensorShapeProto.Dimension]:
    """The last one, if there are any."""
    return info.type.tensor_type.shape.dim[-1:]
