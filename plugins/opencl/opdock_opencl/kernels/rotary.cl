// Rotary position embedding, over [1, batch, token, head, depth]. With APPENDS it is a step of a decoder, whose heads
// are those of the queries, the keys and the values in turn. Their caches are y and `values`.

#define ROW(tensor, head, token) \
    (tensor + i1 * a.tensor##_strides[0] + (head) * a.tensor##_strides[1] + (token) * a.tensor##_strides[2])
#define OF_TOKEN(tensor) (tensor + i1 * a.tensor##_strides[0] + i2 * a.tensor##_strides[1])

#ifdef INTERLEAVED
// Element `at` of a row. Those beyond the pairs stay as they are.
INLINE float turn(global const float *row, int at, global const float *cosines, global const float *sines, int pairs) {
    if (at >= 2 * pairs) return row[at];
    const bool is_second = INTERLEAVED ? at & 1 : at >= pairs;
    const int angle = INTERLEAVED ? at >> 1 : at - is_second * pairs, apart = INTERLEAVED ? 1 : pairs;
    return row[at] * cosines[angle] + (is_second ? row[at - apart] : -row[at + apart]) * sines[angle];
}
#define ANGLES(table) (OF_TOKEN(table) + position * a.table##_strides[2])
#define TURNED(row) turn(row, i4, ANGLES(cosines), ANGLES(sines), a.pairs)
#else
#define TURNED(row) (row)[i4]
#endif

KERNEL {
    SWEEP {
#ifdef APPENDS
        const long length = (long)lasts[i1] + 1;
        const long start = length - (a.has_added ? added[i1] : min(length, (long)a.queries));
        const bool fits = start >= 0 && start <= length && length <= a.total && start <= a.latest_start;
        if (i2 == 0 && i3 == 0 && i4 == 0) starts[i1] = fits ? start : 0, lengths[i1] = fits ? length : 0;
        bool is_valid = fits;
#ifdef INTERLEAVED
        const long position = i2 >= a.queries ? 0 : a.has_ids ? *OF_TOKEN(ids) : start + i2;
        is_valid &= position >= 0 && position < a.positions;
#endif
        const int key = i3 - a.heads, value = key - a.groups;
        if (!is_valid) {
            COMPLAIN(0);
        } else if (key < 0) {
            if (i2 < a.queries && i4 < a.depth) ROW(turned, i3, i2)[i4] = TURNED(ROW(q, i3, i2));
        } else if (i2 < a.added_keys && i4 < (value < 0 ? a.depth : a.value_depth)) {
            if (value < 0) JOIN(store_, APPENDS)(TURNED(ROW(k, key, i2)), ROW(y, key, start + i2) + i4, 1, 1, true);
            else JOIN(store_, APPENDS)(ROW(v, value, i2)[i4], ROW(values, value, start + i2) + i4, 1, 1, true);
        }
#else
        const long position = *OF_TOKEN(ids);
        if (position < 0 || position >= a.positions) COMPLAIN(0);
        else ROW(y, i3, i2)[i4] = TURNED(ROW(x, i3, i2));
#endif
    }
}
