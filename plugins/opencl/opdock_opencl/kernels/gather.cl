// Reads x, of type ELEMENT, at places that DEPTH indices give. With INTERPOLATES, it sums several such reads, weighted.

#define LOAD JOIN(load_, ELEMENT)

// An index out of range is reported, and the first element is read instead.
#define LOCATE(offset, found) \
    int offset = 0; \
    UNROLL for (int axis = 0; axis < DEPTH; axis++) { \
        const long index = (found)[axis * a.index_step], length = a.lengths[axis]; \
        if (index >= -length && index < length) offset += (int)(index < 0 ? index + length : index) * a.steps[axis]; \
        else ON_BAD_INDEX; \
    }

#define FETCH(value, found) \
    VECTOR(ELEMENT) value; \
    if (LANES == 1 || a.indices_strides[4] == 0) { \
        LOCATE(offset, found) \
        value = LOAD(HERE(x) + offset, a.x_strides[4], count, false); \
    } else { \
        ELEMENT lanes[LANES]; \
        for (int lane = 0; lane < LANES; lane++) { \
            const int valid = min(lane, count - 1); \
            LOCATE(offset, found + valid * a.indices_strides[4]) \
            lanes[lane] = HERE(x)[offset + valid * a.x_strides[4]]; \
        } \
        value = FROM_ARRAY(lanes); \
    }

KERNEL {
    SWEEP {
#ifdef INTERPOLATES
        floats total = 0.0f, lost = 0.0f;
        for (int tap = 0; tap < a.taps; tap++) {
            FETCH(value, HERE(indices) + tap * a.tap_step)
            const floats weight = load_float(HERE(weights) + tap * a.tap_step, a.weights_strides[4], count, false);
            ACCUMULATE(floats, total, lost, (weight == 0.0f ? 0.0f : value) * weight);  // or a NaN there would spread
        }
        FINISH_HERE(total);
#else
        FETCH(value, HERE(indices))
        FINISH_HERE(value);
#endif
    }
}
