// A work-group takes 32 queries through 64 keys at a time, for CHUNKS x 64 columns of their results. An item has one
// vector of queries, and four keys or four columns of each chunk. The operands pass through local memory in slabs.

#include "attention.cl"

#define DOWN 8
#define ACROSS 16
#define KEYS (4 * ACROSS)
#define SLAB 32
#define EACH(n, count) UNROLL for (int n = 0; n < count; n++)
// Neighbouring items read along a row of memory.
#define EACH_CELL(row, rows, at, length) \
    for (int cell = self, row, at; row = cell / (length), at = cell % (length), cell < (rows) * (length); cell += GROUP)
#define MULTIPLY(sums, left) \
    _Pragma("unroll 8") for (int at = 0; at < SLAB; at++) { \
        const float4 vector = left, four = slab[at][across]; \
        sums[0] += four.s0 * vector, sums[1] += four.s1 * vector; \
        sums[2] += four.s2 * vector, sums[3] += four.s3 * vector; \
    }

KERNEL {
    // The spare vectors stagger the banks.
    local float4 queries[SLAB][DOWN + 1], slab[SLAB][ACROSS + 1], weights[KEYS][DOWN + 1];
    local float4 peaks[ACROSS][DOWN], totals[ACROSS][DOWN];
    const int self = get_local_id(0), down = self % DOWN, across = self / DOWN;
    int position = get_group_id(0);
    const int first_column = split(&position, a.parts) * CHUNKS * KEYS, first = split(&position, a.tiles) * 4 * DOWN;
    LOCATE_HEAD(position)
    const int query = first + 4 * down, last = min(first + 4 * DOWN, a.queries) - 1, end = END_KEY(last);
    Spans spans;
    find_spans(&spans, a, h, query);

    float4 mixed[CHUNKS][4], peak = fmax(h.sink, LOWEST), total = across ? (float4)0.0f : exp(h.sink - peak);
    EACH(chunk, CHUNKS) EACH(n, 4) mixed[chunk][n] = 0.0f;
    for (int start = FIRST_KEY(first); start < end; start += KEYS) {
        float4 scores[4] = {(float4)0.0f, (float4)0.0f, (float4)0.0f, (float4)0.0f};
        for (int depth = 0; depth < a.depth; depth += SLAB) {
            EACH_CELL(row, 4 * DOWN, at, SLAB)
                ((local float *)queries[at])[row] =
                    depth + at < a.depth ? h.q[min(first + row, last) * a.q_strides[2] + depth + at] * a.scale : 0.0f;
            EACH_CELL(row, KEYS, at, SLAB)
                ((local float *)slab[at])[row] = depth + at < a.depth && start + row < end
                    ? CACHED(h.k + (start + row) * a.k_strides[2] + depth + at) : 0.0f;
            barrier(CLK_LOCAL_MEM_FENCE);
            MULTIPLY(scores, queries[at][down])
            barrier(CLK_LOCAL_MEM_FENCE);
        }

        float4 higher = peak;
        EACH(n, 4) {
            scores[n] = masked(a, h, scores[n], spans, query, start + 4 * across + n);
            higher = fmax(higher, scores[n]);
        }
        peaks[across][down] = higher;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int other = 0; other < ACROSS; other++) higher = fmax(higher, peaks[other][down]);
        const float4 factor = exp(peak - higher);
        peak = higher, total *= factor;
        EACH(n, 4) {
            total += weights[4 * across + n][down] = exp(scores[n] - higher);
            EACH(chunk, CHUNKS) mixed[chunk][n] *= factor;
        }

        EACH(chunk, CHUNKS) {
            for (int key = 0; key < KEYS; key += SLAB) {
                const int column = first_column + chunk * KEYS;
                EACH_CELL(row, SLAB, at, KEYS)
                    ((local float *)slab[row])[at] = column + at < a.value_depth && start + key + row < end
                        ? CACHED(h.v + (start + key + row) * a.v_strides[2] + column + at) : 0.0f;
                barrier(CLK_LOCAL_MEM_FENCE);
                MULTIPLY(mixed[chunk], weights[key + at][down])
                barrier(CLK_LOCAL_MEM_FENCE);
            }
        }
    }

    totals[across][down] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    float4 sum = 0.0f;
    for (int other = 0; other < ACROSS; other++) sum += totals[other][down];
    float results[CHUNKS * 4][4];
    EACH(chunk, CHUNKS) EACH(n, 4) vstore4(mixed[chunk][n] / sum, 0, results[4 * chunk + n]);
    KEEP_ROLLED for (int part = 0; part < 4 * CHUNKS; part++) {
        const int lane = part % 4, at = part - lane, column = first_column + part / 4 * KEYS + 4 * across;
        if (query + lane > last || column >= a.value_depth) continue;
        const float4 four =
            (float4)(results[at][lane], results[at + 1][lane], results[at + 2][lane], results[at + 3][lane]);
        if (all(isfinite(four))) FINISH(four, a.value_depth - column, 0, batch, head, query + lane, column);
        else FINISH_ROW(query + lane, column)
    }
}
