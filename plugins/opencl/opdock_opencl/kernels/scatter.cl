// Writes `updates` into y at places that DEPTH indices give. Updates of one element take effect in their order.
//
// With COMBINE, the updates that may meet are a.count apart from the sweep's axes. Each of a.owners work-items, on the
// first axis, goes through all of those in order, and makes the ones whose place it owns.
// Otherwise the sweep is over all updates, twice. In the first (CLAIMS), each element of y gets the greatest `order`
// that points at it. In the second, only the update with that order is made.

#define LOCATE(offset, found) \
    int offset = 0; \
    bool fits = true; \
    UNROLL for (int axis = 0; axis < DEPTH; axis++) { \
        const long index = (found)[axis * a.index_step], length = a.lengths[axis]; \
        if (index >= -length && index < length) offset += (int)(index < 0 ? index + length : index) * a.steps[axis]; \
        else fits = false; \
    }
#define REPLACE(old, new) (new)

KERNEL {
    SWEEP {
#ifdef COMBINE
        for (int at = 0; at < a.count; at++) {
            LOCATE(offset, HERE(indices) + at * a.indices_step)
            if (!fits) {
                COMPLAIN(0);
            } else if (((uint)offset * 2654435761u >> 16 & (a.shape[0] - 1)) == i0) {  // places are often strided
                global ELEMENT *place = HERE(y) + offset;
                const ELEMENT update = HERE(updates)[at * a.updates_step];
                *place = COMBINE(*place, update);
            }
        }
#else
        LOCATE(offset, HERE(indices))
#ifdef CLAIMS
        if (fits) atomic_max(HERE(y) + offset, (int)*HERE(order));
        else COMPLAIN(0);
#else
        if (fits && HERE(claims)[offset] == *HERE(order)) HERE(y)[offset] = *HERE(updates);
#endif
#endif
    }
}
