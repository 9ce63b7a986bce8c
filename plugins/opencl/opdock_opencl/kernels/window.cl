// Slides a window over three spatial axes, each channel on its own: pools, and with WEIGHTED depthwise convolution.
// x is [image, channel, depth, height, width], and the sweep is in the order of the result's memory.

#if CHANNELS_LAST
#define CHANNEL i4
#define PLACE {i1, i2, i3}
#else
#define CHANNEL i1
#define PLACE {i2, i3, i4}
#endif

// The commonest windows have their size built in.
#ifdef SQUARE
#define EACH_TAP(tap, axis) UNROLL for (int tap = 0; tap < (axis ? SQUARE : 1); tap++)
#else
#define EACH_TAP(tap, axis) \
    const int tap##_first = first[axis] >= 0 ? 0 : (a.dilations[axis] - 1 - first[axis]) / a.dilations[axis]; \
    for (int tap = tap##_first; tap < a.taps[axis] && first[axis] + tap * a.dilations[axis] < a.size[axis]; tap++)
#endif

KERNEL {
    SWEEP {
        const int place[3] = PLACE;
        int first[3];
        UNROLL for (int axis = 0; axis < 3; axis++) first[axis] = place[axis] * a.steps[axis] - a.pads[axis];
        global const float *plane = x + i0 * a.x_strides[0] + CHANNEL * a.x_strides[1];
        floats total = NEUTRAL, lost = 0.0f;
        EACH_TAP(deep, 0) {
            EACH_TAP(row, 1) {
                EACH_TAP(column, 2) {
                    const int d = first[0] + deep * a.dilations[0];
                    const int h = first[1] + row * a.dilations[1], w = first[2] + column * a.dilations[2];
                    if ((uint)d >= a.size[0] || (uint)h >= a.size[1] || (uint)w >= a.size[2]) continue;
                    global const float *at = plane + d * a.x_strides[2] + h * a.x_strides[3] + w * a.x_strides[4];
                    const floats value = load_float(at, a.x_strides[1], count, false);
#ifdef WEIGHTED
                    const int tap = (deep * a.taps[1] + row) * a.taps[2] + column;
                    global const float *weight = weights + tap * a.weights_strides[0] + CHANNEL;
                    ACCUMULATE(floats, total, lost, value * load_float(weight, 1, LANES, true));
#else
                    ACCUMULATE(floats, total, lost, value);
#endif
                }
            }
        }
        FINISH_HERE(total);
    }
}
