// One work-item takes a block of rows through some panels. ITEM_ROWS rows of VECTORS panels stay in registers.
// The depth is summed in blocks, so that the error does not grow with it. Integers are summed as floats within a block,
// which is too short for those to round.

#include "product.cl"

#define MOST_ROWS 144
#define EACH_ROW(r) UNROLL for (int r = 0; r < ITEM_ROWS; r++)
#define EACH_VECTOR(v) UNROLL for (int v = 0; v < VECTORS; v++)
// A panel beyond the last reads the last again, and is never stored.
#define COLUMN(v) (min(column + (v) * LANES, a.columns - 1) & -LANES)

KERNEL {
    LOCATE_TILE(get_global_id(0), a.tile[0], a.tile[1]);
    const int rows = min(a.tile[0], a.rows - first_row), end_column = min(first_column + a.tile[1], a.columns);
    int row_offsets[MOST_ROWS];
    for (int row = 0; row < a.tile[0]; row++) ROW_OFFSET(row_offsets[row], first_row + row)
    const long step = a.step, w_step = a.w_strides[3];

    for (int column = first_column; column < end_column; column += VECTORS * LANES) {
        numbers results[MOST_ROWS][VECTORS];
#ifdef BITS
        // So few rows do not repay decoding the weights into memory.
        if (rows <= FEW_ROWS) {
            for (int row = 0; row < rows; row++) {
                floats sums[VECTORS];
                EACH_VECTOR(v) sums[v] = 0.0f;
                for (uint depth = 0; depth < a.depth; depth += STEP) {
                    EACH_VECTOR(v) {
                        PREFETCH(WORDS_AT(COLUMN(v), depth) + VECTORS * a.w_strides[2]);
                        PREFETCH(WORDS_AT(COLUMN(v), depth) + VECTORS * a.w_strides[2] + 16);
                        PREFETCH(OF_BLOCK(scales, COLUMN(v), depth) + VECTORS * a.scales_strides[0]);
                        sums[v] += STEP_PRODUCT(x + row_offsets[row], COLUMN(v), depth);
                    }
                }
                EACH_VECTOR(v) results[row][v] = sums[v];
            }
        } else
#endif
        for (int start = 0; start == 0 || start < a.depth; start += a.block) {
            const int end = start + min(a.block, a.depth - start);
            const int end_of_first_run = start < a.run ? a.run : (start / max(a.run, 1) + 1) * a.run;
#ifdef DECODES
            floats decoded[DECODES][VECTORS];
            EACH_VECTOR(v)
                for (uint at = 0; at < end - start; at += STEP)
                    UNROLL for (uint next = 0; next < STEP; next++)
                        decoded[at + next][v] = CONVERT(float)(WEIGHTS_AT(COLUMN(v), (start + at & -STEP) + next));
#define WEIGHTS(v) decoded[depth - start][v]
#else
            global const float *panels[VECTORS];
            EACH_VECTOR(v) panels[v] = w + COLUMN(v) / LANES * a.w_strides[2];
            const long next_block = end < a.depth ? a.block * w_step : VECTORS * a.w_strides[2] - start * w_step;
#define WEIGHTS(v) WHOLE_float(panels[v] + depth * w_step)
#endif
            for (int row = 0; row < rows; row += ITEM_ROWS) {
                floats sums[ITEM_ROWS][VECTORS];
                global const float *lines[ITEM_ROWS];
                EACH_ROW(r) {
                    lines[r] = x + row_offsets[row + r];
                    EACH_VECTOR(v) sums[r][v] = 0.0f;
                }
#ifndef DECODES
                // The rows take turns to fetch a panel of the next block.
                global const float *ahead = panels[0] + row / ITEM_ROWS % VECTORS * a.w_strides[2] + next_block;
#endif
                for (long depth = start, end_of_run = end_of_first_run; depth < end; end_of_run += a.run) {
                    const long stop = min(end_of_run, (long)end);
                    KEEP_ROLLED for (long at = DEPTH_OFFSET(depth); depth < stop; depth++, at += step) {
#ifndef DECODES
                        PREFETCH(ahead + depth * w_step);
#endif
                        floats weights[VECTORS];
                        EACH_VECTOR(v) weights[v] = WEIGHTS(v);
                        EACH_ROW(r) EACH_VECTOR(v) sums[r][v] += lines[r][at] * weights[v];
                    }
                }
                if (start) EACH_ROW(r) EACH_VECTOR(v) results[row + r][v] += CONVERT(NUMBER)(sums[r][v]);
                else EACH_ROW(r) EACH_VECTOR(v) results[row + r][v] = CONVERT(NUMBER)(sums[r][v]);
            }
        }
        const int vectors = min(VECTORS, (a.columns - column + LANES - 1) / LANES);
        KEEP_ROLLED for (int row = 0; row < rows; row++) {
            int outer = first_row + row;
            const int inner = split(&outer, a.inner_rows);
            KEEP_ROLLED for (int v = 0, at = column; v < vectors; v++, at += LANES)
                FINISH(results[row][v], a.columns - at, batch0, batch1, outer, inner, at);
        }
    }
}
