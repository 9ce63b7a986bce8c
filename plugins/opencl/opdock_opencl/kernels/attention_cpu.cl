// A work-item takes a.each queries of one head: a single row, or a tile of VECTORS vectors of them.

#include "attention.cl"

#define KEYS 32
#define TILE (VECTORS * LANES)
#define EACH_ROW(r) UNROLL for (int r = 0; r < ITEM_ROWS; r++)
#define EACH_VECTOR(n) UNROLL for (int n = 0; n < VECTORS; n++)

// Both products are ITEM_ROWS rows of `left` by all of `right`.
#define MULTIPLY(sums, left, right, at, count) \
    floats sums[ITEM_ROWS][VECTORS]; \
    EACH_ROW(r) EACH_VECTOR(n) sums[r][n] = 0.0f; \
    KEEP_ROLLED for (long at = 0; at < count; at++) EACH_ROW(r) EACH_VECTOR(n) sums[r][n] += left * right[at][n];

// Brings a block's keys or values together, as floats.
#define COLLECT(tensor, length) \
    for (int key = 0; key < KEYS; key++) \
        for (int at = 0; at < length; at += LANES) { \
            global const CACHE *p = h.tensor + min(start + key, end - 1) * a.tensor##_strides[2] + at; \
            PREFETCH(p + KEYS * a.tensor##_strides[2]); \
            TO_ARRAY(start_of_cached(p, length - at), rows[key] + at); \
        }

KERNEL {
    int position = get_global_id(0);
    const int first = split(&position, a.tiles) * a.each, count = min(a.each, a.queries - first);
    LOCATE_HEAD(position)
    float results[MOST_DEPTH][TILE] __attribute__((aligned(64)));

    if (a.each > 1) {
        float transposed[MOST_DEPTH][TILE] __attribute__((aligned(64)));
        float rows[KEYS][MOST_DEPTH + LANES] __attribute__((aligned(64)));
        floats (*queries)[VECTORS] = (floats (*)[VECTORS])transposed, (*mixed)[VECTORS] = (floats (*)[VECTORS])results;
        floats scores[KEYS][VECTORS], peaks[VECTORS], totals[VECTORS];
        Spans spans[VECTORS];
        for (int at = 0; at < a.depth; at++) EACH_VECTOR(n) queries[at][n] = 0.0f;
        for (int query = 0; query < count; query++)
            KEEP_ROLLED for (int at = 0; at < a.depth; at++)
                transposed[at][query] = h.q[(first + query) * a.q_strides[2] + at] * a.scale;
        for (int at = 0; at < (a.value_depth + LANES - 1 & -LANES); at++) EACH_VECTOR(n) mixed[at][n] = 0.0f;
        EACH_VECTOR(n) {
            peaks[n] = fmax(h.sink, LOWEST), totals[n] = decay(h.sink - peaks[n]);
            find_spans(spans + n, a, h, first + n * LANES);
        }

        const int last = first + count - 1;
        for (int start = FIRST_KEY(first), end = END_KEY(last); start < end; start += KEYS) {
            const int keys = min(KEYS, end - start);
            COLLECT(k, a.depth)
            for (int key = 0; key < keys; key += ITEM_ROWS) {
                MULTIPLY(sums, rows[key + r][at], queries, at, a.depth)
                EACH_ROW(r) EACH_VECTOR(n) scores[key + r][n] = sums[r][n];
            }
            if (a.has_bias || a.softcap != 0.0f || start < FIRST_KEY(last) || start + keys > END_KEY(first))
                for (int key = 0; key < keys; key++)
                    EACH_VECTOR(n)
                        scores[key][n] = masked(a, h, scores[key][n], spans[n], first + n * LANES, start + key);

            floats higher[VECTORS], factors[VECTORS], added[VECTORS];
            EACH_VECTOR(n) higher[n] = peaks[n], added[n] = 0.0f;
            for (int key = 0; key < keys; key++)
                EACH_VECTOR(n) higher[n] = scores[key][n] > higher[n] ? scores[key][n] : higher[n];
            for (int key = 0; key < keys; key++)
                EACH_VECTOR(n) added[n] += scores[key][n] = decay(scores[key][n] - higher[n]);
            EACH_VECTOR(n) {
                factors[n] = decay(peaks[n] - higher[n]);
                peaks[n] = higher[n], totals[n] = totals[n] * factors[n] + added[n];
            }

            COLLECT(v, a.value_depth)
            for (int column = 0; column < a.value_depth; column += ITEM_ROWS) {
                MULTIPLY(sums, rows[at][column + r], scores, at, keys)
                EACH_ROW(r) EACH_VECTOR(n) mixed[column + r][n] = mixed[column + r][n] * factors[n] + sums[r][n];
            }
        }
        EACH_VECTOR(n) totals[n] = 1.0f / totals[n];
        for (int at = 0; at < a.value_depth; at++) EACH_VECTOR(n) mixed[at][n] *= totals[n];
    }

    for (int query = first; query < first + count; query++) {
        bool is_done = a.each > 1;
        for (int column = 0; is_done && column < a.value_depth; column += LANES) {
            float lanes[LANES];
            UNROLL for (int lane = 0; lane < LANES; lane++) lanes[lane] = results[column + lane][query - first];
            FINISH(FROM_ARRAY(lanes), a.value_depth - column, 0, batch, head, query, column);
            is_done = sum_of_lanes(FROM_ARRAY(lanes) * 0.0f) == 0.0f;
        }
        for (int column = 0; !is_done && column < a.value_depth; column += ROW_VECTORS * LANES)
            FINISH_ROW(query, column)
    }
}
