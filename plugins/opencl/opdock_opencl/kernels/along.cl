// Works along rows of a.length values. A team of a.team work-items shares each row: one on a CPU, and many on a GPU.
// The row's result is a total, or with SOFTMAX or NORMALIZES a new row.

#define LOGARITHMIC 1
#define CENTRED 1

#define LOAD JOIN(load_, ELEMENT)
#define VALUE LOAD(row + at * a.step, a.step, length - at, false)

// Combines `term`, an expression in `value`, over the row. Every member of the team gets the total.
// It goes in blocks of a.block values, so that the error of a sum does not grow with the row's length.
#define TOTAL(total, combine, neutral, term) \
    ELEMENT total = neutral; \
    { \
        VECTOR(ELEMENT) whole = total; \
        ELEMENT lanes[LANES]; \
        for (int at = member * LANES; at < length;) { \
            VECTOR(ELEMENT) block = (ELEMENT)(neutral); \
            for (const int end = at + min(a.block, length - at); at < end; at += a.team * LANES) { \
                const VECTOR(ELEMENT) value = VALUE, result = term; \
                if (length - at >= LANES) { \
                    block = combine(block, result); \
                } else { \
                    TO_ARRAY(result, lanes); \
                    UNROLL for (int lane = 0; lane < LANES; lane++) \
                        if (lane < length - at) total = combine(total, lanes[lane]); \
                } \
            } \
            whole = combine(whole, block); \
        } \
        TO_ARRAY(whole, lanes); \
        UNROLL for (int lane = 0; lane < LANES; lane++) total = combine(total, lanes[lane]); \
    } \
    SHARE(total, combine)

// Up to GATHERERS members each combine some of the team's parts, and then every member combines theirs.
// No place in local memory is written twice. That would be valid OpenCL, but PoCL 7.1 repeats a load after later
// barriers instead of keeping its value, and so would find a later total there.
#if GROUP > 1
#define GATHERERS 16
#define SHARE(total, combine) \
    local ELEMENT total##_parts[GROUP], total##_gathered[GROUP]; \
    total##_parts[self] = total; \
    barrier(CLK_LOCAL_MEM_FENCE); \
    if (member < GATHERERS) { \
        for (int other = GATHERERS; other < a.team; other += GATHERERS) \
            total = combine(total, total##_parts[self + other]); \
        total##_gathered[self] = total; \
    } \
    barrier(CLK_LOCAL_MEM_FENCE); \
    total = total##_gathered[self - member]; \
    for (int other = 1; other < min(a.team, GATHERERS); other++) \
        total = combine(total, total##_gathered[self - member + other]);
#else
#define SHARE(total, combine)
#endif

#define FINISH_ROW(result) \
    for (int at = member * LANES; at < (is_real ? a.length : 0); at += a.team * LANES) { \
        const floats value = LOAD(row + at * a.step, a.step, a.length - at, false); \
        FINISH(result, a.length - at, i0, i1, i2, i3, at); \
    }

KERNEL {
    const int self = get_local_id(0), member = self & (a.team - 1);
    // A team beyond the last row has nothing to do, but must reach every barrier.
    const bool is_real = get_global_id(0) < a.items;
    int item = is_real ? (uint)get_global_id(0) / a.team : 0;
    const int i3 = split(&item, a.shape[3]), i2 = split(&item, a.shape[2]), i1 = split(&item, a.shape[1]), i0 = item;
    global const ELEMENT *row = x + DOT(a.x_strides, i0, i1, i2, i3, 0);
    const int length = is_real ? a.length : 0;

#if defined(SOFTMAX)
    TOTAL(peak, GREATER, -INFINITY, value)
#if SOFTMAX == LOGARITHMIC
    // One peak's term of 1 is left out of the sum, where it would swallow the small ones.
    TOTAL(peaks, SUM, 0.0f, value - peak == 0.0f ? (floats)1.0f : 0.0f)
    TOTAL(others, SUM, 0.0f, value - peak == 0.0f ? 0.0f : exp(value - peak))
    const float logarithm = log1p(others + (peaks - 1.0f));
    FINISH_ROW(value - peak - logarithm)
#else
    TOTAL(sum, SUM, 0.0f, decay(value - peak))
    const float factor = 1.0f / sum;
    FINISH_ROW(decay(value - peak) * factor)
#endif

#elif defined(NORMALIZES)
#if NORMALIZES == CENTRED
    // Measured from its first value, a row far from zero keeps its digits, and a constant one is exactly zero.
    const float origin = *row;
    TOTAL(sum, SUM, 0.0f, value - origin)
    const float mean = sum / a.length;
#define DEVIATION (value - origin - mean)
#else
#define DEVIATION value
#endif
    TOTAL(squares, SUM, 0.0f, DEVIATION * DEVIATION)
    const float factor = 1.0f / sqrt(squares / a.length + a.epsilon);
    FINISH_ROW(DEVIATION * factor)

#else
#define AT_ROW(tensor) tensor[DOT(a.tensor##_strides, i0, i1, i2, i3, 0)]
    TOTAL(total, COMBINE, (ELEMENT)NEUTRAL, TERM(value, AT_ROW))
    if (is_real && member == 0) FINISH((VECTOR(ELEMENT))(total / (ELEMENT)a.divisor), 1, i0, i1, i2, i3, 0);
#endif
}
