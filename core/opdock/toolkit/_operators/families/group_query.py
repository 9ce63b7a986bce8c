"""com.microsoft's GroupQueryAttention. Other forms than this one run through the operator's body."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opdock._ir.graph import Node, Value
from opdock.toolkit._operators.attention import by_head, joined_heads
from opdock.toolkit._operators.families.binding import using
from opdock.toolkit._recording.epilogues import Epilogue
from opdock.toolkit._recording.operator_set import OperatorSet
from opdock.toolkit._recording.primitives import AttentionInputs
from opdock.toolkit._recording.size_arrays import SizeArray
from opdock.toolkit._recording.sizes import maximum, minimum
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.type_groups import AS_FLOAT32

_PASTS, _TOTAL_LENGTH = (3, 4), 6
_LONGEST_WINDOW = 1 << 40


class CacheUpdate(NamedTuple):
    """One step of a decoder. The tensors of heads are [batch, head, position, depth]."""

    q: Tensor
    k: Tensor
    v: Tensor
    keys: Tensor
    values: Tensor
    """The caches, which take `k` and `v` at each sequence's start. They may be float16, and the caller's memory."""
    lasts: Tensor
    """The int32 position of each sequence's last token, which must be below `total`."""
    added: Tensor | None
    """How many of its tokens are new, as int32. Without it, all the queries that it has room for are."""
    total: int
    latest_start: int
    angles: tuple[Tensor, Tensor] | None
    """The cosines and sines to turn `q` and `k` by, as [position, angle]."""
    ids: Tensor | None
    """The int64 position of each [batch, query] in those tables. Without it, they count on from the start."""
    interleaved: bool


_Append = Callable[[Any, CacheUpdate], tuple[Tensor, Tensor, Tensor]]


def add_group_query_attention(operators: OperatorSet, append: _Append) -> None:
    """`append(trace, update)` gives the turned queries, and each sequence's start and length as int64.

    A sequence that breaks a limit must fail the run, and write nothing. The set needs the primitive "decoding".
    """
    operators.operator(
        "GroupQueryAttention",
        {"T": AS_FLOAT32, "T_CACHE": AS_FLOAT32},
        domain="com.microsoft",
        until=1,
        where=_has_plain_cache,
        host_inputs=[_TOTAL_LENGTH],
        takes_sizes=True,
        as_stored=_PASTS,
    )(using(append, group_query_attention))


def _has_plain_cache(node: Node) -> str | None:
    get = node.attributes.get
    if get("sliding_window_cache") or {get("k_quant_type"), get("v_quant_type")} != {"NONE"} or any(node.outputs[3:]):
        return "its kernel has no sliding_window_cache, quantised cache or output_qk"
    return "its local_window_size is 0" if get("local_window_size") == 0 else None


def group_query_attention(
    append: _Append, trace: Trace, *inputs: Any, node: Node, **options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    query, key, value, past_key, past_value, lasts, total_length, *optional = inputs
    cos, sin, ids, bias, sinks, _, _, q_norm, k_norm, added = optional + [None] * (10 - len(optional))
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise ValueError("key and value must be given together, and so must past_key and past_value")
    q, k, v = _heads(trace, query, key, value, options["num_heads"], options["kv_num_heads"])
    q = _normalized(trace, q, q_norm, options.get("q_norm_epsilon") or options["qk_norm_epsilon"])
    k = _normalized(trace, k, k_norm, options.get("k_norm_epsilon") or options["qk_norm_epsilon"])
    (batch, heads, queries, depth), total = q.shape, _only_size(total_length)
    rotates, capacity = bool(options["do_rotary"]), _capacity(past_key, past_value, k, v)
    rows = maximum(total, capacity)
    if lasts.size != batch or (added is not None and added.size != batch):
        raise ValueError(f"seqlens_k and query_seqlens need a number for each of the {batch} sequences")
    if rotates:
        _check_angles(cos, sin, q, k)

    ids = _positions(trace, ids, queries, total).broadcast_to((batch, queries)) if rotates and ids is not None else None
    outputs = [*node.outputs, None, None]
    dtype = past_key.dtype if past_key and past_key.dtype == past_value.dtype else "float32"
    update = CacheUpdate(
        q=q,
        k=k,
        v=v,
        keys=(keys := _present(trace, past_key, k, rows, dtype, outputs[1])),
        values=(values := _present(trace, past_value, v, rows, dtype, outputs[2])),
        lasts=trace.contiguous(lasts),
        added=added and trace.contiguous(added),
        total=total,
        latest_start=minimum(capacity, rows - k.shape[2]),
        angles=(trace.contiguous(cos), trace.contiguous(sin)) if rotates else None,
        ids=ids,
        interleaved=rotates and bool(options["rotary_interleaved"]),
    )
    turned, starts, lengths = append(trace, update)

    if bias is not None and bias.rank:
        bias = bias.sliced(-1, 0, minimum(bias.shape[-1], total))
    window = min(options["local_window_size"], _LONGEST_WINDOW)
    attention = AttentionInputs(
        q=turned,
        k=keys.sliced(2, 0, total),
        v=values.sliced(2, 0, total),
        bias=(bias or Tensor.scalar(0)).broadcast_to((batch, heads, queries, total)),
        scale=options["scale"] or 1 / math.sqrt(depth or 1),
        visible=1 if options["causal"] else total,
        mask="none" if bias is None else "float",
        hidden=1 - window if window > 0 else None,
        lengths=lengths,
        shifts=starts,
        softcap=options["softcap"],
        sinks=sinks or (Tensor.scalar(0) if options["smooth_softmax"] == 1 else None),
    )
    return joined_heads(trace, trace.attend(attention)), keys, values


def _heads(trace: Trace, query: Tensor, key: Any, value: Any, heads: int, groups: int) -> list[Tensor]:
    if min(heads, groups) < 1 or heads % groups:
        raise ValueError("num_heads must be a multiple of kv_num_heads, and both at least 1")
    if any(x is not None and x.rank != 3 for x in (query, key, value)):
        raise ValueError("the query, the key and the value must have rank 3")
    if key is None:
        packed = by_head(trace, query, heads + 2 * groups)
        return [packed.sliced(1, *part) for part in ((0, heads), (heads, groups), (heads + groups, groups))]
    parts = (query, heads), (key, groups), (value, groups)
    q, k, v = (by_head(trace, x, count) for x, count in parts)
    if k.shape[:3] != v.shape[:3] or (q.shape[0], q.shape[3]) != (k.shape[0], k.shape[3]):
        raise ValueError("the heads, lengths or sizes of the queries, keys and values do not suit each other")
    return [q, k, v]


def _normalized(trace: Trace, x: Tensor, weights: Tensor | None, epsilon: float) -> Tensor:
    if weights is None or not x.size:
        return x
    y = trace.empty(x.shape)
    trace.normalize("rms_norm", x, Epilogue().after(np.multiply, weights.broadcast_to(x.shape)).into(y), epsilon)
    return y


def _only_size(total_length: Any) -> int:
    if total_length.size != 1:
        raise ValueError("total_sequence_length must be one number")
    total = total_length.elements[0] if isinstance(total_length, SizeArray) else total_length.item()
    if total < 0:
        raise ValueError("total_sequence_length cannot be negative")
    return total


def _capacity(past_key: Tensor | None, past_value: Tensor | None, k: Tensor, v: Tensor) -> int:
    if past_key is None or past_value is None:
        return 0
    capacity = past_key.shape[2] if past_key.rank == 4 else 0
    if any(past.shape != (*new.shape[:2], capacity, new.shape[3]) for past, new in ((past_key, k), (past_value, v))):
        raise ValueError("the past's batch, heads or head size differ from those of the new keys and values")
    return capacity


def _check_angles(cos: Tensor | None, sin: Tensor | None, q: Tensor, k: Tensor) -> None:
    if cos is None or sin is None or cos.rank != 2 or sin.shape != cos.shape or not 0 < 2 * cos.shape[1] <= q.shape[3]:
        raise ValueError("do_rotary needs a cos_cache and a sin_cache of one shape, and at most half a head wide")
    if k.shape[2] > q.shape[2]:
        raise ValueError("do_rotary needs a query for each new key")


def _positions(trace: Trace, ids: Tensor, queries: int, total: int) -> Tensor:
    """A first prompt counts on from the first id, whatever the others are."""
    if ids.rank != 2 or (queries and not ids.size and ids.shape[0]):
        raise ValueError("position_ids must have an axis for the batch, and one for the tokens")
    if total == queries and ids.size:
        return trace.mapped(np.add, ids.at(0, 0).at(0, 0), trace.ramp(queries), dtype="int64")
    return ids.sliced(1, 0, minimum(ids.shape[1], queries))


def _present(trace: Trace, past: Tensor | None, new: Tensor, rows: int, dtype: str, output: Value | None) -> Tensor:
    """The past with room for the new rows. That is the past itself, if the caller has bound the two to one buffer."""
    if past is not None and trace.may_overwrite(past, output) and past.dtype == dtype and rows <= past.shape[2]:
        return past
    present, kept = trace.empty((*new.shape[:2], rows, new.shape[3]), dtype), 0 if past is None else past.shape[2]
    if past is not None:
        trace.copy(past, present.sliced(2, 0, kept))
    trace.copy(Tensor.scalar(0, dtype), present.sliced(2, kept, rows - kept))
    return present
