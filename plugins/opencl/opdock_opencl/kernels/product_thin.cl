// For a GPU, where there are too few rows to fill a tile. Each vector of results has a team of a.team work-items, which
// share its depth. Up to four teams, a.across of them, take turns among the items, and so read a panel in order.

#include "product.cl"

#ifdef BITS
#define TERM_AT(depth) STEP_PRODUCT(x + offset, column, depth)
#define OVERLAP_LOADS _Pragma("unroll 2")
#else
#define OVERLAP_LOADS _Pragma("unroll 8")
#define TERM_AT(depth) ((NUMBER)x[offset + DEPTH_OFFSET(depth)] * CONVERT(NUMBER)(WEIGHTS_AT(column, depth)))
#endif

KERNEL {
    const int self = get_local_id(0);
    // A team beyond the last result has nothing to do, but must reach the barrier.
    int item = get_global_id(0) < a.items ? get_global_id(0) : 0;
    const int vector = split(&item, a.across), member = split(&item, a.team);
    LOCATE_TILE(item, 1, a.across * LANES);
    const int column = first_column + vector * LANES;
    const bool is_real = get_global_id(0) < a.items && column < a.columns;
    int offset;
    ROW_OFFSET(offset, first_row)

    numbers total = 0;
    const uint end = is_real ? a.depth : 0, stride = a.team * STEP;
    for (uint depth = member * STEP; depth < end;) {  // in blocks, so that the error does not grow with the depth
        numbers sum = 0;
        const uint end_of_block = depth + min(a.block * stride, end - depth);
        OVERLAP_LOADS for (; depth < end_of_block; depth += stride) sum += TERM_AT(depth);
        total += sum;
    }

    local numbers parts[GROUP];
    parts[self] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (is_real && member == 0) {
        for (int other = 1; other < a.team; other++) total += parts[self + other * a.across];
        FINISH_TILE(total, false, first_row, column)
    }
}
