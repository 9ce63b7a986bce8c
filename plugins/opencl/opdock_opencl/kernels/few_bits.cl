// Weights of BITS each. w is [batch, batch, panel, word, 16]: a word holds depths of one column, from its low bits.
// Each BLOCK of the depth has a scale and, with ZERO_POINTS, a zero point. Those are [panel, block, 16].

#define FIELDS (32 / BITS)
#define FIELD_MASK ((1u << BITS) - 1)
#define STEP 16  // the depth, and a block, are whole steps
#define OF_BLOCK(tensor, column, depth) \
    (tensor + (column) / 16 * a.tensor##_strides[0] + (depth) / BLOCK * 16 + (column) % 16)
#define WORDS_AT(column, depth) (w + (column) / 16 * a.w_strides[2] + (depth) / FIELDS * 16 + (column) % 16)
#define SCALES_AT(column, depth) WHOLE_float(OF_BLOCK(scales, column, depth))

#ifdef ZERO_POINTS
#define CENTRE 0
#define ZERO_POINTS_AT(column, depth) CONVERT(float)(JOIN(WHOLE_, ZERO_POINTS)(OF_BLOCK(zero_points, column, depth)))
#else
#define CENTRE (1 << (BITS - 1))
#define ZERO_POINTS_AT(column, depth) (floats)0.0f
#endif

// A field less CENTRE. It becomes a float where it lies, under the exponent that makes its lowest bit worth 1.
INLINE floats field_of(VECTOR(uint) words, uint index) {
    const uint place = index * BITS % 16, exponent = (127 + 23 - place) << 23;
    const VECTOR(uint) bits = (words >> (index * BITS - place) & FIELD_MASK << place) | exponent;
    return JOIN(as_, VECTOR(float))(bits) - (as_float(exponent) + CENTRE);
}

// The product of STEP values of a row with their weights, before the scale.
INLINE floats step_product(global const float *values, global const uint *words, floats zero_points) {
    floats sum = 0.0f;
    UNROLL for (int at = 0; at < STEP; at++)
        sum += values[at] * (field_of(WHOLE_uint(words + at / FIELDS * 16), at % FIELDS) - zero_points);
    return sum;
}

#define STEP_PRODUCT(row, column, depth) \
    (step_product(row + (depth), WORDS_AT(column, depth), ZERO_POINTS_AT(column, depth)) * SCALES_AT(column, depth))
#define WEIGHTS_AT(column, depth) \
    ((field_of(WHOLE_uint(WORDS_AT(column, depth)), (depth) % FIELDS) - ZERO_POINTS_AT(column, depth)) * \
     SCALES_AT(column, depth))
