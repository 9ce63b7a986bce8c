// One work-item takes a block of rows through some panels. ITEM_ROWS rows of a panel stay in registers at a time.

#include "product.cl"

#define MOST_ROWS 144

KERNEL {
    LOCATE_TILE(get_global_id(0), a.tile[0], a.tile[1]);
    const int rows = min(a.tile[0], a.rows - first_row), end_column = min(first_column + a.tile[1], a.columns);
    int row_offsets[MOST_ROWS];
    for (int row = 0; row < a.tile[0]; row++) ROW_OFFSET(row_offsets[row], first_row + row)
    const long step = a.step, w_step = a.w_strides[3];

    for (int column = first_column; column < end_column; column += LANES) {
        for (int row = 0; row < rows; row += ITEM_ROWS) {
            floats results[ITEM_ROWS];
            UNROLL for (int r = 0; r < ITEM_ROWS; r++) results[r] = 0.0f;
            global const float *panel = w + column / LANES * a.w_strides[2];
            // The depth is summed in blocks, so that the error does not grow with it.
            for (int depth = 0, end_of_run = 0; depth < a.depth;) {
                floats sums[ITEM_ROWS];
                UNROLL for (int r = 0; r < ITEM_ROWS; r++) sums[r] = 0.0f;
                for (const int end_of_block = depth + min(a.block, a.depth - depth); depth < end_of_block;) {
                    if (depth == end_of_run) end_of_run += a.run;
                    long at = DEPTH_OFFSET(depth);
                    int left = min(end_of_run, end_of_block) - depth;
                    depth += left;
                    global const float *lines[ITEM_ROWS];
                    UNROLL for (int r = 0; r < ITEM_ROWS; r++) lines[r] = x + row_offsets[row + r];
                    _Pragma("unroll 2") for (; left > 0; left--, at += step, panel += w_step) {
                        const floats weights = WHOLE_float(panel);
                        UNROLL for (int r = 0; r < ITEM_ROWS; r++) sums[r] += lines[r][at] * weights;
                    }
                }
                UNROLL for (int r = 0; r < ITEM_ROWS; r++) results[r] += sums[r];
            }
            KEEP_ROLLED for (int r = 0; r < min(ITEM_ROWS, rows - row); r++)
                FINISH_TILE(results[r], false, first_row + row + r, column)
        }
    }
}
