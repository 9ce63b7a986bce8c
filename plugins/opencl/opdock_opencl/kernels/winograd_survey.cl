// Finds the tiles that Winograd's method suits, in two launches. With WIDTH, it gives each pixel's peak: the largest
// weighed magnitude among its channels. Magnitudes are compared as integers, among which NaN is the greatest.

#ifdef WIDTH
#define MAGNITUDE(type, value) (JOIN(as_, type)(value) & 0x7FFFFFFFu)
#define WIDE(name) JOIN(name, WIDTH)

KERNEL {
    SWEEP {
        global const float *pixel = x + DOT(a.x_strides, 0, i2, i3, i4, 0);
        WIDE(uint) wide = 0u;
        int channel = 0;
        for (; a.x_strides[4] == 1 && channel + WIDTH <= a.channels; channel += WIDTH)
            wide = max(wide, MAGNITUDE(WIDE(uint), WIDE(vload)(0, pixel + channel) * WIDE(vload)(0, scales + channel)));
        uint peak = 0u, lanes[WIDTH];
        WIDE(vstore)(wide, 0, lanes);
        UNROLL for (int lane = 0; lane < WIDTH; lane++) peak = max(peak, lanes[lane]);
        for (; channel < a.channels; channel++)
            peak = max(peak, MAGNITUDE(uint, pixel[channel * a.x_strides[4]] * scales[channel]));
        FINISH_HERE(peak);
    }
}

#else
// A tile is even if each of its windows holds a peak that is not far below the largest.
KERNEL {
    SWEEP {
        uint threes[6][4], largest = 0u, least = UINT_MAX;  // the peaks of three pixels in a row
        UNROLL for (int row = 0; row < 6; row++) {
            uint line[6];
            UNROLL for (int column = 0; column < 6; column++) {
                const int h = 4 * i3 + row - a.pads[0], w = 4 * i4 + column - a.pads[1];
                const bool is_inside = (uint)h < a.size[0] && (uint)w < a.size[1];
                line[column] = is_inside ? peaks[DOT(a.peaks_strides, 0, 0, i2, h, w)] : 0u;
                largest = max(largest, line[column]);
            }
            UNROLL for (int column = 0; column < 4; column++)
                threes[row][column] = max(max(line[column], line[column + 1]), line[column + 2]);
        }
        UNROLL for (int row = 0; row < 4; row++)
            UNROLL for (int column = 0; column < 4; column++)
                if (4 * i3 + row < a.results[0] && 4 * i4 + column < a.results[1])
                    least = min(least, max(max(threes[row][column], threes[row + 1][column]), threes[row + 2][column]));
        FINISH_HERE(as_float(largest) <= fmin(a.widest * as_float(least), a.largest));
    }
}
#endif
