// The positions of the a.count best elements in each row of x, in order. The sweep is over [1, 1, 1, row, item].
// A row is cut into runs, and each item sorts the best of one run into the start of its place in y, through a heap.
// With MERGES, a round joins each two runs. An item is then one position, which finds its rank by a search in the other
// run. The rounds take turns between two sides of y.

// Of equal elements the earlier comes first. NaN is the largest.
INLINE bool precedes(ELEMENT one, int one_at, ELEMENT other, int other_at, bool largest) {
    const bool is_above = one > other || (one != one && other == other);
    const bool is_below = one < other || (other != other && one == one);
    return is_above || is_below ? is_above == largest : one_at < other_at;
}
#define PRECEDES(one, other) precedes(row[(one) * a.x_strides[1]], one, row[(other) * a.x_strides[1]], other, a.largest)

// Puts a position into the heap, from `top` down. The worst is at its root.
#define SINK(position, top, size) { \
    const int sinking = position; \
    int hole = top; \
    for (int child; hole < (size) / 2; hole = child) { \
        child = 2 * hole + 1; \
        child += child + 1 < (size) && PRECEDES(heap[child], heap[child + 1]); \
        if (!PRECEDES(sinking, heap[child])) break; \
        heap[hole] = heap[child]; \
    } \
    heap[hole] = sinking; \
}

KERNEL {
    SWEEP {
        global const ELEMENT *row = x + i3 * a.x_strides[0];
        global int *sides = y + i3 * a.y_strides[0];
#ifdef MERGES
        global const int *source = sides + a.round % 2 * a.y_strides[1];
        const uint run = (uint)a.run << a.round, rank = i4 & (run - 1), start = i4 - rank, other = start ^ run;
        if (rank < a.count) {
            const int position = source[i4];
            uint low = 0, high = other < a.length ? min(min(run, (uint)a.count), a.length - other) : 0;
            while (low < high) {
                const uint middle = (low + high) / 2;
                if (PRECEDES(source[other + middle], position)) low = middle + 1;
                else high = middle;
            }
            if (rank + low < a.count)
                sides[(1 - a.round % 2) * a.y_strides[1] + min(start, other) + rank + low] = position;
        }
#else
        const int start = i4 * a.run, length = min(a.run, a.length - start), size = min(length, a.count);
        global int *heap = sides + start;
        for (int at = size - 1; at >= 0; at--) SINK(start + at, at, size)
        for (int at = start + size; at < start + length; at++)
            if (PRECEDES(at, heap[0])) SINK(at, 0, size)
        for (int left = size - 1; left > 0; left--) {
            const int worst = heap[0];
            SINK(heap[left], 0, left)
            heap[left] = worst;
        }
#endif
    }
}
