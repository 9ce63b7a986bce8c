// softmax(q kT scale + bias) v. The scores exist for a few keys at a time, and the softmax is kept up as they come.
// This file has what the schedules share. All tensors are [batch, head, position, depth] with dense rows, but the bias.
// k and v are of the type CACHE. They may be the caller's memory, so nothing is read beyond a row's end.

#include "row_end.cl"

#define LOWEST (-FLT_MAX)  // the peak of no scores. It is finite, so that a score of -inf less the peak is not NaN
#define HEAD(tensor, head) (tensor + batch * a.tensor##_strides[0] + (head) * a.tensor##_strides[1])

#ifdef CAPS
#define CAPPED(score) (tanh((score) / a.softcap) * a.softcap)
#else
#define CAPPED(score) (score)
#endif

#if HALVED
#define CACHE half
#define CACHED(p) vload_half(0, p)
#else
#define CACHE float
#define CACHED(p) (*(p))
#endif

#if HALVED
INLINE floats start_of_cached(global const half *p, int count) {
    if (count >= LANES) return VECTOR(vload_half)(0, p);
    float lanes[LANES];
    UNROLL_ON_GPU for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane < count ? vload_half(lane, p) : 0.0f;
    return FROM_ARRAY(lanes);
}
#else
#define start_of_cached start_of_floats
#endif

// One head of one sequence.
typedef struct {
    global const float *q, *bias;
    global const CACHE *k, *v;
    int length, shift;
    float sink;
} Head;

#ifdef RAGGED
#define MEASURE(h) { \
    const long length = lengths[batch * a.lengths_strides[0]]; \
    const bool fits = length >= 0 && length <= a.keys; \
    if (!fits) COMPLAIN(0); \
    h.length = fits ? min((int)length, a.biased_keys) : 0; \
    h.shift = fits ? shifts[batch * a.shifts_strides[0]] : 0; \
}
#else
#define MEASURE(h) h.length = a.biased_keys, h.shift = 0;
#endif

#ifdef SINKS
#define SINK sinks[head * a.sinks_strides[0]]
#else
#define SINK (-INFINITY)
#endif

// Gives `batch`, `head`, and `h` for them.
#define LOCATE_HEAD(position) \
    const int head = split(&position, a.heads), batch = position; \
    Head h = {HEAD(q, head), HEAD(bias, head), HEAD(k, head / a.group), HEAD(v, head / a.group), 0, 0, SINK}; \
    MEASURE(h)

// A query sees the keys from the first of these up to the second.
#define FIRST_KEY(query) (int)clamp((long)a.hidden + h.shift + (query), 0L, (long)h.length)
#define END_KEY(query) (int)clamp((long)a.visible + h.shift + (query), 0L, (long)h.length)

// What some of a query's keys add to ROW_VECTORS of its result. The weights are relative to the peak.
typedef struct {
    floats mixed[ROW_VECTORS];
    float peak, total;
    int sees_a_key;
} Share;

// One member of a team takes LANES keys at a time. It never reads a hidden key, which may hold NaN.
INLINE void share_of_row(Share *result, const Arguments a, const Head h, int query, int column, int member, int team) {
    global const float *line = h.q + query * a.q_strides[2], *terms = h.bias + query * a.bias_strides[2];
    const float sink = member ? -INFINITY : h.sink;
    Share share;
    UNROLL for (int at = 0; at < ROW_VECTORS; at++) share.mixed[at] = 0.0f;
    share.peak = fmax(sink, LOWEST), share.total = exp(sink - share.peak), share.sees_a_key = false;

    for (int start = FIRST_KEY(query) + member * LANES, end = END_KEY(query); start < end; start += team * LANES) {
        float scores[LANES], weights[LANES], peak = share.peak;
        bool is_read[LANES];
        UNROLL_ON_GPU for (int lane = 0; lane < LANES; lane++) {
            const float term = start + lane < end ? terms[(start + lane) * a.bias_strides[3]] : -INFINITY;
            is_read[lane] = start + lane < end && !(a.hides && term == -INFINITY);
            share.sees_a_key |= term != -INFINITY;
            scores[lane] = -INFINITY;
            if (!is_read[lane]) continue;
            global const CACHE *key = h.k + (start + lane) * a.k_strides[2];
            floats products = 0.0f;
            for (int at = 0; at < a.depth; at += LANES)
                products +=
                    start_of_floats(line + at, a.depth - at) * a.scale * start_of_cached(key + at, a.depth - at);
            scores[lane] = CAPPED(sum_of_lanes(products)) + term;
            peak = scores[lane] > peak ? scores[lane] : peak;
        }
        const floats relative = decay(FROM_ARRAY(scores) - peak);
        const float factor = decay((floats)(share.peak - peak)).s0;
        TO_ARRAY(relative, weights);
        share.peak = peak, share.total = share.total * factor + sum_of_lanes(relative);
        UNROLL for (int at = 0; at < ROW_VECTORS; at++) {
            const int left = a.value_depth - column - at * LANES;
            if (left <= 0) continue;
            global const CACHE *values = h.v + start * a.v_strides[2] + column + at * LANES;
            floats sum = 0.0f;
            UNROLL_ON_GPU for (int lane = 0; lane < LANES; lane++)
                if (is_read[lane]) sum += weights[lane] * start_of_cached(values + lane * a.v_strides[2], left);
            share.mixed[at] = share.mixed[at] * factor + sum;
        }
    }
    *result = share;
}

// A query whose keys are all masked gives zeros.
#define FINISH_SHARE(mixed, total, sees_a_key, query, column) \
    FINISH(sees_a_key ? mixed / total : (floats)0.0f, a.value_depth - (column), 0, batch, head, query, column)

// One work-item alone computes ROW_VECTORS of a query's result.
#define FINISH_ROW(query, column) { \
    Share share; \
    share_of_row(&share, a, h, query, column, 0, 1); \
    for (int at = 0; at < ROW_VECTORS && column + at * LANES < a.value_depth; at++) \
        FINISH_SHARE(share.mixed[at], share.total, share.sees_a_key, query, column + at * LANES); \
}

// In a tile, the lanes are LANES queries from `query` on, and a hidden key is given a weight of 0. That does not stop a
// NaN among its values, so a row that is not finite is computed again by FINISH_ROW.
typedef struct { VECTOR(int) first, end; } Spans;

INLINE void find_spans(Spans *spans, const Arguments a, const Head h, int query) {
    int first[LANES], end[LANES];
    UNROLL_ON_GPU for (int lane = 0; lane < LANES; lane++)
        first[lane] = FIRST_KEY(query + lane), end[lane] = END_KEY(query + lane);
    spans->first = FROM_ARRAY(first), spans->end = FROM_ARRAY(end);
}

INLINE floats masked(const Arguments a, const Head h, floats scores, Spans spans, int query, int key) {
    scores = CAPPED(scores);
    if (a.has_bias && key < h.length && query < a.queries) {
        global const float *start = h.bias + query * a.bias_strides[2] + key * a.bias_strides[3];
        const floats terms = load_float(start, a.bias_strides[2], a.queries - query, false);
        scores = a.hides ? (terms == -INFINITY ? terms : scores + terms) : scores + terms;
    }
    return key >= spans.first && key < spans.end ? scores : -INFINITY;
}
