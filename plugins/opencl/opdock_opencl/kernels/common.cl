// What every kernel starts with. It computes on vectors of LANES values, which run along the last of five axes.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define VECTOR(type) JOIN(type, SUFFIX)
#define CONVERT(type) JOIN(convert_, VECTOR(type))
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define KEEP_ROLLED _Pragma("unroll 1")
// A GPU needs an array in registers. A CPU has too few for that, and gains from short code.
#if ON_GPU
#define UNROLL_ON_GPU UNROLL
#else
#define UNROLL_ON_GPU KEEP_ROLLED
#endif

// OpenCL's own prefetch does nothing on CPUs. The address need not be valid.
#if !ON_GPU && defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define PREFETCH(p) __builtin_prefetch((const void *)(size_t)(p), 0, 2)
#else
#define PREFETCH(p)
#endif

#if LANES == 1
#define FROM_ARRAY(array) ((array)[0])
#define TO_ARRAY(value, array) ((array)[0] = (value))
#define ALL(test) (test)
#else
#define FROM_ARRAY(array) VECTOR(vload)(0, array)
#define TO_ARRAY(value, array) VECTOR(vstore)(value, 0, array)
#define ALL(test) all(test)
#endif

typedef VECTOR(float) floats;

constant int lane_numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#define LANE_NUMBERS FROM_ARRAY(lane_numbers)

// Takes one coordinate off a position. Most axes have size 1 or are the outermost, and need no division.
INLINE int split(int *position, int size) {
    const int whole = *position;
    *position = whole < size ? 0 : size == 1 ? whole : (int)((uint)whole / (uint)size);
    return whole - *position * size;
}

#define DOT(s, c0, c1, c2, c3, c4) ((c0) * s[0] + (c1) * s[1] + (c2) * s[2] + (c3) * s[3] + (c4) * s[4])
#define FINISH(value, count, c0, c1, c2, c3, c4) FINISH_AT(value, count, false, c0, c1, c2, c3, c4)

// A kernel cannot raise. It leaves a code that names it in the run's flag, unless an earlier one has.
#define COMPLAIN(code) atomic_cmpxchg(flag, 0, first_code + (code))
#define REFUSE(test, code) \
    int refused[LANES]; \
    TO_ARRAY(CONVERT(int)(test), refused); \
    for (int lane = 0; lane < min(valid, LANES); lane++) \
        if (refused[lane]) COMPLAIN(FIRST_EPILOGUE_CODE + code)

// SWEEP runs the statement after it for this item's part of a.shape: one vector on a GPU, and a block on a CPU.
// It gives the coordinates i0 to i4, and the `count` of values that are left on the last axis.
#if ON_GPU
#define SWEEP_BLOCK(down, across) \
    const int i3 = down, i4 = across * LANES, count = a.shape[4] - i4;
#else
#define SWEEP_BLOCK(down, across) \
    for (int i3 = down * a.block[0]; i3 < min((down + 1) * a.block[0], a.shape[3]); i3++) \
        for (int i4 = across * a.block[1], count = a.shape[4] - i4; count > 0 && i4 < (across + 1) * a.block[1]; \
             i4 += LANES, count -= LANES)
#endif
#define SWEEP \
    int item = get_global_id(0); \
    if (item >= a.items) return; \
    const int across = split(&item, a.blocks[1]), down = split(&item, a.blocks[0]); \
    const int i2 = split(&item, a.shape[2]), i1 = split(&item, a.shape[1]), i0 = item; \
    SWEEP_BLOCK(down, across)
#define HERE(tensor) (tensor + DOT(a.tensor##_strides, i0, i1, i2, i3, i4))
#define FINISH_HERE(value) FINISH(value, count, i0, i1, i2, i3, i4)
