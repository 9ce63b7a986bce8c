"""The toolkit's operators of decoders, over cpu-jit's routines."""

from opdock.toolkit.recording import Tensor, families
from opdock_jit.operators.registry import OPERATORS
from opdock_jit.routines import caches, rotary
from opdock_jit.routines.few_bits.layout import pack
from opdock_jit.routines.few_bits.lookup import look_up
from opdock_jit.routines.few_bits.product import multiply
from opdock_jit.routines.top_k import top_k_of_rows
from opdock_jit.runtime.trace import Trace


def _append(trace: Trace, update: families.CacheUpdate) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v = map(trace.with_dense_rows, update[:3])
    (batch, _, queries, _), rotates, nothing = q.shape, update.angles is not None, Tensor.scalar(0, "int64")
    cos, sin = update.angles or (nothing, nothing)
    step = caches.Step(
        lasts=update.lasts,
        added=update.added or update.lasts,
        has_added=update.added is not None,
        ids=update.ids or nothing.broadcast_to((batch, queries)),
        has_ids=update.ids is not None,
        total=update.total,
        latest_start=update.latest_start,
        angle_rows=cos.shape[0] if rotates else -1,
        starts=trace.empty((batch,), "int64"),
        lengths=trace.empty((batch,), "int64"),
        positions=trace.empty((batch, queries), "int64"),
    )
    caches.locate(trace, step)
    appending = caches.Appending(
        q=q if rotates else q.sliced(1, 0, 0),
        k=k,
        v=v,
        turned_q=trace.empty(q.shape, order=(0, 2, 1, 3)) if rotates else q,
        keys=update.keys,
        values=update.values,
        cos=cos,
        sin=sin,
        angles=cos.shape[1] if rotates else 0,
        starts=step.starts,
        positions=step.positions,
    )
    caches.append(trace, appending, update.interleaved)
    return appending.turned_q, step.starts, step.lengths


families.add_group_query_attention(OPERATORS, _append)
families.add_tensor_scatter(OPERATORS, caches.scatter)
families.add_rotary_embedding(OPERATORS, rotary.rotate)
families.add_few_bits(OPERATORS, families.FewBits(pack, multiply, look_up))
families.add_top_k(OPERATORS, top_k_of_rows)
