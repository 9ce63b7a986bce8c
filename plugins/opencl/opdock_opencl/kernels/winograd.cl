// The transforms of Winograd's F(4x4, 3x3), which samples polynomials at 0, P, -P, Q, -Q and infinity.
// The sweep is over tiles and channels. With FORWARD, 6x6 pixels of the image x become 36 positions of y. Otherwise
// 36 positions of x become 4x4 pixels of y. An image is [1, image, row, column, channel].
// A tile that winograd_survey.cl found uneven gets its pixels by a direct convolution instead.

#if CHANNELS_LAST
#define TILE i3
#define CHANNEL i4
#else
#define TILE i4
#define CHANNEL i3
#endif

// Both transform six values that lie `step` apart, in place.
INLINE void forward(floats *v, int step) {
    const floats v0 = v[0], v1 = v[step], v2 = v[2 * step], v3 = v[3 * step], v4 = v[4 * step], v5 = v[5 * step];
    const floats even_p = v4 - Q * Q * v2, odd_p = P * (v3 - Q * Q * v1);
    const floats even_q = v4 - P * P * v2, odd_q = Q * (v3 - P * P * v1);
    v[0] = P * P * Q * Q * v0 - (P * P + Q * Q) * v2 + v4;
    v[step] = even_p + odd_p;
    v[2 * step] = even_p - odd_p;
    v[3 * step] = even_q + odd_q;
    v[4 * step] = even_q - odd_q;
    v[5 * step] = P * P * Q * Q * v1 - (P * P + Q * Q) * v3 + v5;
}

INLINE void backward(floats *v, int step) {
    const floats even_p = v[step] + v[2 * step], odd_p = v[step] - v[2 * step];
    const floats even_q = v[3 * step] + v[4 * step], odd_q = v[3 * step] - v[4 * step];
    v[0] += even_p + even_q;
    v[step] = P * odd_p + Q * odd_q;
    v[2 * step] = P * P * even_p + Q * Q * even_q;
    v[3 * step] = P * P * P * odd_p + Q * Q * Q * odd_q + v[5 * step];
}

#ifndef FORWARD
// The 16 results of a tile that is not even, each from its own window alone.
INLINE void convolve(
    floats *sums, const Arguments *a, global const float *image, global const float *weights, int top, int left
) {
    UNROLL for (int at = 0; at < 16; at++) sums[at] = 0.0f;
    KEEP_ROLLED for (int tap = 0; tap < 9; tap++) {
        UNROLL for (int row = 0; row < 4; row++) {
            const int h = top + row + tap / 3 - a->pads[0], w = left + tap % 3 - a->pads[1];
            if ((uint)h >= a->input_size[0] || !a->input_size[1]) continue;
            int offsets[4];  // a column in the padding reads the nearest, and is dropped
            floats parts[4];
            UNROLL for (int column = 0; column < 4; column++) {
                offsets[column] = DOT(a->pixels_strides, 0, 0, h, clamp(w + column, 0, a->input_size[1] - 1), 0);
                parts[column] = 0.0f;
            }
            KEEP_ROLLED for (int channel = 0; channel < a->input_size[2]; channel++) {
                global const float *values = image + channel * a->pixels_strides[4];
                const floats weight =
                    load_float(weights + tap * a->weights_strides[0] + channel * a->weights_strides[1], 1, LANES, true);
                UNROLL for (int column = 0; column < 4; column++) parts[column] += values[offsets[column]] * weight;
            }
            UNROLL for (int column = 0; column < 4; column++)
                if ((uint)(w + column) < a->input_size[1]) sums[4 * row + column] += parts[column];
        }
    }
}
#endif

KERNEL {
    SWEEP {
        // All rounds are equally long, so the last may overlap the one before.
        const int tile = min(a.round * a.round_tiles, a.last_round_start) + TILE;
        int image = tile;
        const int left = 4 * split(&image, a.tiles[1]), top = 4 * split(&image, a.tiles[0]);
        floats values[36];
#ifdef FORWARD
        UNROLL_ON_GPU for (int row = 0; row < 6; row++) {
            UNROLL for (int column = 0; column < 6; column++) {
                const int h = top + row - a.pads[0], w = left + column - a.pads[1];
                values[6 * row + column] = 0.0f;
                if ((uint)h < a.size[0] && (uint)w < a.size[1]) {
                    global const float *pixel = x + DOT(a.x_strides, 0, image, h, w, CHANNEL);
                    values[6 * row + column] = load_float(pixel, a.x_strides[4], count, false);
                }
            }
            forward(values + 6 * row, 1);
        }
        UNROLL_ON_GPU for (int column = 0; column < 6; column++) {
            forward(values + column, 6);
            UNROLL for (int row = 0; row < 6; row++)
                FINISH_AT(values[6 * row + column], LANES, true, 0, 0, 6 * row + column, TILE, CHANNEL);
        }
#else
        if (is_even[tile]) {
            UNROLL_ON_GPU for (int column = 0; column < 6; column++) {
                UNROLL for (int row = 0; row < 6; row++) {
                    global const float *position = x + DOT(a.x_strides, 0, 0, 6 * row + column, TILE, CHANNEL);
                    values[6 * row + column] = load_float(position, 1, count, false);
                }
                backward(values + column, 6);
            }
            UNROLL_ON_GPU for (int row = 0; row < 4; row++) backward(values + 6 * row, 1);
        } else {
            floats sums[16];
            convolve(sums, &a, pixels + image * a.pixels_strides[1], weights + CHANNEL, top, left);
            UNROLL_ON_GPU for (int at = 0; at < 16; at++) values[at / 4 * 6 + at % 4] = sums[at];
        }
        UNROLL_ON_GPU for (int row = 0; row < 4; row++) {
            UNROLL_ON_GPU for (int column = 0; column < 4; column++)
                if (top + row < a.size[0] && left + column < a.size[1])
                    FINISH(values[6 * row + column], count, 0, image, top + row, left + column, CHANNEL);
        }
#endif
    }
}
