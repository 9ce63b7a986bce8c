// y = x w, for matrix products and for convolutions, in two batch axes. The schedules' kernels build on this.
//
// A row of x is one of [r0, r1, r2, r3]. Its values lie in runs of a.run, a.step apart. With GATHERS, a row is a patch
// of an image, and `places` has each value's four coordinates in it. w is [batch, batch, panel, depth, 16].
// The depth may be split into a.splits parts of a.part, whose sums follow each other on the first batch axis.
// The sums are of the type NUMBER. If that is int, x and w hold whole numbers of at most 255.

typedef VECTOR(NUMBER) numbers;

#ifdef BITS
#include "few_bits.cl"
#else
#define STEP 1
#define WEIGHTS_AT(column, depth) \
    JOIN(WHOLE_, WEIGHT)(w + (int)((column) / 16 * a.w_strides[2] + (column) % 16) + (int)(depth) * a.w_strides[3])
#endif

#ifdef GATHERS
INLINE int patch_offset(int4 place, int4 strides) {
    const int4 terms = place * strides;
    return terms.s0 + terms.s1 + terms.s2 + terms.s3;
}
#define PATCH_STRIDES (int4)(a.patch_strides[0], a.patch_strides[1], a.patch_strides[2], a.patch_strides[3])
#define DEPTH_OFFSET(depth) patch_offset(((global const int4 *)places)[depth], PATCH_STRIDES)
#else
#define DEPTH_OFFSET(depth) ((depth) * a.step)
#endif

// Gives batch0, batch1, the part's range of depths, and the tile's first row and column.
#define LOCATE_TILE(position, tile_rows, tile_columns) \
    int rest = position; \
    const int first_column = split(&rest, a.tiles[1]) * tile_columns; \
    const int first_row = split(&rest, a.tiles[0]) * tile_rows; \
    const int batch1 = split(&rest, a.batches), batch0 = rest; \
    const int first_depth = split(&rest, a.splits) * a.part, end_depth = min(first_depth + a.part, a.depth); \
    x += rest * a.x_strides[0] + batch1 * a.x_strides[1]; \
    w += rest * a.w_strides[0] + batch1 * a.w_strides[1]

// A row beyond the last reads the last again, and is never stored.
#define ROW_OFFSET(offset, row) { \
    int position = min(row, a.rows - 1); \
    offset = split(&position, a.row_shape[3]) * a.x_strides[5]; \
    offset += split(&position, a.row_shape[2]) * a.x_strides[4]; \
    offset += split(&position, a.row_shape[1]) * a.x_strides[3]; \
    offset += position * a.x_strides[2]; \
}

// The result's rows lie on two axes.
#define FINISH_TILE(value, plain, row, column) { \
    int outer = row; \
    const int inner = split(&outer, a.inner_rows); \
    FINISH_AT(value, a.columns - (column), plain, batch0, batch1, outer, inner, column); \
}
