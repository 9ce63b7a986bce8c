// y = x w, for matrix products and for convolutions, in two batch axes. The schedules' kernels build on this.
//
// A row of x is one of [r0, r1, r2, r3]. Its values lie in runs of a.run, a.step apart. With GATHERS, each run starts
// where `offsets` says, which is how a convolution reads its patches in place. w is [batch, batch, panel, depth, 16].
// The depth may be split into a.splits parts of a.part, whose sums follow each other on the first batch axis.

// Gives batch0, batch1, the part's range of depths, and the tile's first row and column.
#define LOCATE_TILE(position, tile_rows, tile_columns) \
    int rest = position; \
    const int first_column = split(&rest, a.tiles[1]) * tile_columns, first_row = split(&rest, a.tiles[0]) * tile_rows; \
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
