// For a GPU, where queries are few. A work-group shares the keys of one query, for ROW_VECTORS of its result.

#include "attention.cl"

KERNEL {
    local floats mixed[ROW_VECTORS][GROUP + 1];  // the spare vector staggers the banks
    local float peaks[GROUP], totals[GROUP];
    local int sees[GROUP];
    const int self = get_local_id(0);
    int position = get_group_id(0);
    const int column = split(&position, a.parts) * ROW_VECTORS * LANES, query = split(&position, a.queries);
    LOCATE_HEAD(position)

    Share share;
    share_of_row(&share, a, h, query, column, self, GROUP);
    peaks[self] = share.peak;
    barrier(CLK_LOCAL_MEM_FENCE);
    float peak = LOWEST;
    for (int other = 0; other < GROUP; other++) peak = fmax(peak, peaks[other]);
    const float factor = exp(share.peak - peak);
    totals[self] = share.total * factor, sees[self] = share.sees_a_key;
    UNROLL for (int at = 0; at < ROW_VECTORS; at++) mixed[at][self] = share.mixed[at] * factor;
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int at = self; at < ROW_VECTORS && column + at * LANES < a.value_depth; at += GROUP) {
        floats sum = 0.0f;
        float total = 0.0f;
        int sees_a_key = false;
        for (int other = 0; other < GROUP; other++)
            sum += mixed[at][other], total += totals[other], sees_a_key |= sees[other];
        FINISH_SHARE(sum, total, sees_a_key, query, column + at * LANES);
    }
}
