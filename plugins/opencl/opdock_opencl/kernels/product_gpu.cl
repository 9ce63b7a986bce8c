// A work-group computes TILE_ROWS x TILE_COLUMNS results. It brings TILE_DEPTH of both operands into local memory at
// a time, and fetches the next slab while it multiplies this one. Each item's results are squares of 4 x 4, spread
// over the tile so that neighbours read neighbouring local memory.

#include "product.cl"

#define ITEMS_DOWN (TILE_ROWS / ITEM_ROWS)
#define ITEMS_ACROSS (TILE_COLUMNS / ITEM_COLUMNS)
#define X_VECTORS (TILE_ROWS * TILE_DEPTH / 4)
#define W_VECTORS (TILE_COLUMNS * TILE_DEPTH / 4)
#define X_LOADS ((X_VECTORS + GROUP - 1) / GROUP)
#define W_LOADS ((W_VECTORS + GROUP - 1) / GROUP)
#define EACH_LOAD(n, loads, vectors) \
    UNROLL for (int n = 0; n < loads; n++) if (vectors % GROUP == 0 || self + n * GROUP < vectors)

#define X_AT(n, depth) ((depth) < end_depth ? x[x_offsets[n] + DEPTH_OFFSET(depth)] : 0.0f)

#define FETCH(slab) \
    EACH_LOAD(n, X_LOADS, X_VECTORS) { \
        const int depth = slab + x_depths[n]; \
        float4 four; \
        if (a.x_is_dense) four = depth < end_depth ? WHOLE_float(x + x_offsets[n] + DEPTH_OFFSET(depth)) : 0.0f; \
        else four = (float4)(X_AT(n, depth), X_AT(n, depth + 1), X_AT(n, depth + 2), X_AT(n, depth + 3)); \
        x_next[n] = CONVERT(NUMBER)(four); \
    } \
    EACH_LOAD(n, W_LOADS, W_VECTORS) { \
        const uint depth = slab + (self + n * GROUP) / (TILE_COLUMNS / 4); \
        w_next[n] = depth < end_depth ? CONVERT(NUMBER)(WEIGHTS_AT(w_columns[n], depth)) : 0; \
    }

#define PUBLISH(side) \
    EACH_LOAD(n, X_LOADS, X_VECTORS) { \
        local NUMBER *target = (local NUMBER *)x_slabs[side][x_depths[n]] + x_rows[n]; \
        target[0] = x_next[n].s0; \
        target[TILE_ROWS + 4] = x_next[n].s1; \
        target[2 * (TILE_ROWS + 4)] = x_next[n].s2; \
        target[3 * (TILE_ROWS + 4)] = x_next[n].s3; \
    } \
    EACH_LOAD(n, W_LOADS, W_VECTORS) w_slabs[side][self + n * GROUP] = w_next[n]; \
    barrier(CLK_LOCAL_MEM_FENCE);

#define ROW(r) (first_row + (r) / 4 * (4 * ITEMS_DOWN) + 4 * down + (r) % 4)
#define COLUMN(c) (first_column + 4 * ((c) * ITEMS_ACROSS + across))

KERNEL {
    local numbers x_slabs[2][TILE_DEPTH][TILE_ROWS / 4 + 1];  // the spare vector staggers the banks
    local numbers w_slabs[2][W_VECTORS];
    LOCATE_TILE(get_group_id(0), TILE_ROWS, TILE_COLUMNS);
    const uint self = get_local_id(0);

    // Neighbouring items go along whichever axis is dense in memory, both when they load and when they store.
    int x_offsets[X_LOADS], x_rows[X_LOADS], x_depths[X_LOADS];
    uint w_columns[W_LOADS];
    EACH_LOAD(n, X_LOADS, X_VECTORS) {
        const uint vector = self + n * GROUP;
        x_rows[n] = a.step == 1 ? vector / (TILE_DEPTH / 4) : vector % TILE_ROWS;
        x_depths[n] = 4 * (a.step == 1 ? vector % (TILE_DEPTH / 4) : vector / TILE_ROWS);
        ROW_OFFSET(x_offsets[n], first_row + x_rows[n])
    }
    EACH_LOAD(n, W_LOADS, W_VECTORS)
        w_columns[n] = min(first_column + 4 * (int)((self + n * GROUP) % (TILE_COLUMNS / 4)), (a.columns - 1) & ~3);
#if ITEMS_ACROSS > 8 && ITEMS_DOWN % 4 == 0
    // Each 32 items cover 4 x 8, which asks local memory for the least.
    int across = self % 8 + self / 32 % (ITEMS_ACROSS / 8) * 8, down = self / 8 % 4 + self / (4 * ITEMS_ACROSS) * 4;
#else
    int across = self % ITEMS_ACROSS, down = self / ITEMS_ACROSS;
#endif
    if (a.y_strides[4] > 1) down = self % ITEMS_DOWN, across = self / ITEMS_DOWN;

    numbers sums[ITEM_ROWS][ITEM_COLUMNS / 4], x_next[X_LOADS], w_next[W_LOADS];
    UNROLL for (int r = 0; r < ITEM_ROWS; r++)
        UNROLL for (int c = 0; c < ITEM_COLUMNS / 4; c++) sums[r][c] = 0;
    FETCH(first_depth)
    for (int slab = first_depth, side = 0; slab < end_depth; slab += TILE_DEPTH, side ^= 1) {
        PUBLISH(side)
        FETCH(slab + TILE_DEPTH)
        UNROLL for (int depth = 0; depth < TILE_DEPTH; depth++) {
            UNROLL for (int r = 0; r < ITEM_ROWS; r += 4) {
                const numbers left = x_slabs[side][depth][r / 4 * ITEMS_DOWN + down];
                UNROLL for (int c = 0; c < ITEM_COLUMNS / 4; c++) {
                    const numbers right = w_slabs[side][depth * (TILE_COLUMNS / 4) + c * ITEMS_ACROSS + across];
                    sums[r][c] += left.s0 * right;
                    sums[r + 1][c] += left.s1 * right;
                    sums[r + 2][c] += left.s2 * right;
                    sums[r + 3][c] += left.s3 * right;
                }
            }
        }
    }

    if (a.is_plain && first_row + TILE_ROWS <= a.rows && first_column + TILE_COLUMNS <= a.columns) {
        UNROLL for (int r = 0; r < ITEM_ROWS; r++)
            UNROLL for (int c = 0; c < ITEM_COLUMNS / 4; c++)
                FINISH_AT(sums[r][c], 4, true, batch0, batch1, 0, ROW(r), COLUMN(c));
    } else {
        // One copy of the general epilogue keeps the program small. Registers cannot be indexed, so the rows move up.
        KEEP_ROLLED for (int r = 0; r < ITEM_ROWS; r++) {
            UNROLL for (int c = 0; c < ITEM_COLUMNS / 4; c++) {
                if (ROW(r) < a.rows && COLUMN(c) < a.columns) FINISH_TILE(sums[0][c], false, ROW(r), COLUMN(c))
                UNROLL for (int later = 1; later < ITEM_ROWS; later++) sums[later - 1][c] = sums[later][c];
            }
        }
    }
}
