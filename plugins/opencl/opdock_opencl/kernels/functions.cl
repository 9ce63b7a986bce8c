// Functions that several kernels and formulas share.

#define SUM(x, y) ((x) + (y))
#define PRODUCT(x, y) ((x) * (y))
// The greater or the lesser of any type, or NaN if either is.
#define GREATER(x, y) ((y) > (x) || (y) != (y) ? (y) : (x))
#define LESSER(x, y) ((y) < (x) || (y) != (y) ? (y) : (x))

// Combines a term into a total. With COMPENSATES that is Kahan's summation: `lost` is what rounding has dropped so far.
#ifdef COMPENSATES
#define ACCUMULATE(type, total, lost, term) do { \
    const type addend = (term) + lost, sum = total + addend; \
    lost = isfinite(sum) ? addend - (sum - total) : (type)0; \
    total = sum; \
} while (0)
#else
#define ACCUMULATE(type, total, lost, term) total = COMBINE(total, term)
#endif

// What a reduction combines. READ gets a tensor's element for this result.
#if MOMENT == 1
#define TERM(value, READ) (value - READ(origin))
#elif MOMENT == 2
#define TERM(value, READ) ((value - READ(origin) - READ(mean)) * (value - READ(origin) - READ(mean)))
#else
#define TERM(value, READ) value
#endif

#if LANES == 4
INLINE float sum_of_lanes(float4 x) { return (x.s0 + x.s2) + (x.s1 + x.s3); }
#elif LANES == 16
INLINE float sum_of_lanes(float16 x) {
    const float4 four = (x.lo + x.hi).lo + (x.lo + x.hi).hi;
    return (four.s0 + four.s2) + (four.s1 + four.s3);
}
#endif

// exp of what is at most 0. A CPU driver's is a call, and several times slower. A subnormal result becomes 0.
INLINE floats decay(floats x) {
#if ON_GPU
    return exp(x);
#else
    // x = n log(2) + r. Adding the large number rounds n, which is then in the low bits with an exponent's bias.
    const floats held = -88.0f > x ? -88.0f : x, rounded = held * M_LOG2E_F + 12583039.0f, n = rounded - 12583039.0f;
    const floats r = held - n * 0.693115234375f - n * 3.19461849e-5f;
    floats sum = (floats)0.00139262f;
    sum = sum * r + 0.00836317f;
    sum = sum * r + 0.04166656f;
    sum = sum * r + 0.16666578f;
    sum = sum * r + 0.5f;
    sum = (sum * r + 1.0f) * r + 1.0f;
    return sum * JOIN(as_, VECTOR(float))(JOIN(as_, VECTOR(uint))(rounded) << 23);
#endif
}

INLINE floats sigmoid(floats x) {
    const floats small = decay(-fabs(x));
    return (x < 0.0f ? small : 1.0f) / (small + 1.0f);
}

// The normal distribution's, with a relative error under 1e-5 in its tails. A CPU driver's erf is 20 times slower.
// The polynomial is a Chebyshev interpolant of log(erfc(z) / 2t) + z z, where t = 2 / (2 + z).
INLINE floats normal_cdf(floats x) {
    const floats z = fabs(x) * M_SQRT1_2_F, t = 2.0f / (2.0f + z);
    floats sum = (floats)0.081043787f;
    sum = sum * t - 0.565315509f;
    sum = sum * t + 1.49243288f;
    sum = sum * t - 1.79724708f;
    sum = sum * t + 0.859714991f;
    sum = sum * t - 0.237742503f;
    sum = sum * t + 0.439284966f;
    sum = sum * t + 0.993026217f;
    sum = sum * t - 1.95834507f;
    const floats tail = t * decay(sum - z * z);
    return x < 0.0f ? tail : 1.0f - tail;
}
