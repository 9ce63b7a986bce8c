// Works along rows of a.length values. A team of a.team work-items shares each row: one on a CPU, and many on a GPU.
// The row's result is a total, or with SOFTMAX or NORMALIZES a new row.

#define LOGARITHMIC 1
#define FOR_ATTENTION 2
#define CENTRED 1

#define LOAD JOIN(load_, ELEMENT)
#define EACH_VECTOR for (int at = member * LANES; at < length; at += a.team * LANES)
#define VALUE LOAD(row + at * a.step, a.step, length - at, false)

// Combines `term`, an expression in `value`, over the row. Every member of the team gets the total.
#define TOTAL(total, combine, neutral, term) \
    ELEMENT total = neutral; \
    { \
        VECTOR(ELEMENT) whole = total; \
        ELEMENT lanes[LANES]; \
        EACH_VECTOR { \
            const VECTOR(ELEMENT) value = VALUE, result = term; \
            if (length - at >= LANES) { \
                whole = combine(whole, result); \
            } else { \
                TO_ARRAY(result, lanes); \
                UNROLL for (int lane = 0; lane < LANES; lane++) \
                    if (lane < length - at) total = combine(total, lanes[lane]); \
            } \
        } \
        TO_ARRAY(whole, lanes); \
        UNROLL for (int lane = 0; lane < LANES; lane++) total = combine(total, lanes[lane]); \
        SHARE(total, combine) \
    }

#if GROUP > 1
#define SHARE(total, combine) \
    barrier(CLK_LOCAL_MEM_FENCE); \
    totals[self] = total; \
    for (int distance = a.team / 2; distance > 0; distance /= 2) { \
        barrier(CLK_LOCAL_MEM_FENCE); \
        if (member < distance) totals[self] = combine(totals[self], totals[self + distance]); \
    } \
    barrier(CLK_LOCAL_MEM_FENCE); \
    total = totals[self - member];
#else
#define SHARE(total, combine)
#endif

#define FINISH_ROW(result) \
    for (int at = member * LANES; at < (is_real ? a.length : 0); at += a.team * LANES) { \
        const floats value = LOAD(row + at * a.step, a.step, a.length - at, false); \
        FINISH(result, a.length - at, i0, i1, i2, i3, at); \
    }

KERNEL {
    local ELEMENT totals[GROUP];
    const int self = get_local_id(0), member = self & (a.team - 1);
    // A team beyond the last row has nothing to do, but must reach every barrier.
    const bool is_real = get_global_id(0) < a.items;
    int item = is_real ? (uint)get_global_id(0) / a.team : 0;
    const int i3 = split(&item, a.shape[3]), i2 = split(&item, a.shape[2]), i1 = split(&item, a.shape[1]), i0 = item;
    global const ELEMENT *row = x + DOT(a.x_strides, i0, i1, i2, i3, 0);
    const int length = is_real ? a.length : 0;

#if defined(SOFTMAX)
    // In causal attention each row sees one position more than the one before.
    const int seen = a.visible + min(i3, a.length);
#define SEEN (at + FROM_ARRAY(lane_numbers) < seen ? value : (floats)(-INFINITY))
    const int lane_numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    TOTAL(peak, GREATER, -INFINITY, SEEN)
    const bool is_blind = SOFTMAX == FOR_ATTENTION && peak == -INFINITY;  // attention to nothing gives zeros
    if (is_blind) peak = 0.0f;
#if SOFTMAX == LOGARITHMIC
    // One peak's term of 1 is left out of the sum, where it would swallow the small ones.
    TOTAL(peaks, SUM, 0.0f, value - peak == 0.0f ? (floats)1.0f : 0.0f)
    TOTAL(others, SUM, 0.0f, value - peak == 0.0f ? 0.0f : exp(value - peak))
    const float logarithm = log1p(others + (peaks - 1.0f));
    FINISH_ROW(value - peak - logarithm)
#else
    TOTAL(sum, SUM, 0.0f, exp(SEEN - peak))
    const float factor = is_blind ? 0.0f : 1.0f / sum;
    FINISH_ROW(exp(SEEN - peak) * factor)
#endif

#elif defined(NORMALIZES)
    float mean = 0.0f;
#if NORMALIZES == CENTRED
    TOTAL(sum, SUM, 0.0f, value)
    mean = sum / a.length;
#endif
    TOTAL(squares, SUM, 0.0f, (value - mean) * (value - mean))
    const float factor = 1.0f / sqrt(squares / a.length + a.epsilon);
    FINISH_ROW((value - mean) * factor)

#else
    TOTAL(total, COMBINE, (ELEMENT)NEUTRAL, value)
    if (is_real && member == 0) FINISH((VECTOR(ELEMENT))(total / (ELEMENT)a.divisor), 1, i0, i1, i2, i3, 0);
#endif
}
