// A vector of a dense row, which reads nothing beyond the `count` values that are left. Its other lanes are zeros.
INLINE floats start_of_floats(global const float *p, int count) {
    if (count >= LANES) return load_float(p, 1, LANES, false);
    float lanes[LANES];
    UNROLL_ON_GPU for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane < count ? p[lane] : 0.0f;
    return FROM_ARRAY(lanes);
}
