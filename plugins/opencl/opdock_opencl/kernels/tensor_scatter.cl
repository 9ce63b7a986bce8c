// Writes x, which is [1, batch, outer, position, inner], into the cache y at each sequence's start.

KERNEL {
    SWEEP {
        const long start = starts[i1 * a.starts_strides[0]];
        if (!a.wraps && (start < 0 || start > a.capacity - a.shape[3])) {
            COMPLAIN(0);
        } else {
            const int position = ((a.wraps ? start % a.capacity : start) + a.capacity + i3) % a.capacity;
            y[DOT(a.y_strides, i0, i1, i2, position, i4)] = *HERE(x);
        }
    }
}
