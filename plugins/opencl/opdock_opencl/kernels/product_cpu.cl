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
            floats sums[ITEM_ROWS];
            UNROLL for (int r = 0; r < ITEM_ROWS; r++) sums[r] = 0.0f;
            global const float *panel = w + column / LANES * a.w_strides[2];
            for (int depth = 0; depth < a.depth; depth += a.run) {
#ifdef GATHERS
                long at = offsets[depth];
#else
                long at = 0;
#endif
                global const float *lines[ITEM_ROWS];
                UNROLL for (int r = 0; r < ITEM_ROWS; r++) lines[r] = x + row_offsets[row + r];
                _Pragma("unroll 2") for (int left = a.run; left > 0; left--, at += step, panel += w_step) {
                    const floats weights = WHOLE_float(panel);
                    UNROLL for (int r = 0; r < ITEM_ROWS; r++) sums[r] += lines[r][at] * weights;
                }
            }
            floats results[ITEM_ROWS];  // indexing `sums` in a loop would keep them out of registers
            UNROLL for (int r = 0; r < ITEM_ROWS; r++) results[r] = sums[r];
            KEEP_ROLLED for (int r = 0; r < min(ITEM_ROWS, rows - row); r++)
                FINISH_TILE(results[r], false, first_row + row + r, column)
        }
    }
}
