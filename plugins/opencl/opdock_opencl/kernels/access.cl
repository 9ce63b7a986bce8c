// Loading and storing vectors of one type. Only the first `count` lanes matter, and only they are stored.
// `plain` promises a whole, dense and aligned vector.

#if LANES == 1
INLINE $T load_$T(global const $T *p, int stride, int count, bool plain) { return *p; }
INLINE void store_$T($T value, global $T *p, int stride, int count, bool plain) { *p = value; }
#else

#if ON_GPU
// vload would be split into scalar loads, since it assumes no alignment.
#define WHOLE_$T(p) (*(global VECTOR($T) *)(p))
#define CAN_STORE_$T(p) (stride == 1 && count >= LANES && (size_t)(p) % sizeof(VECTOR($T)) == 0)
#define CAN_LOAD_$T(p) CAN_STORE_$T(p)
#define SELDOM_$T INLINE
#else
typedef struct __attribute__((packed)) { VECTOR($T) vector; } unaligned_$T;
#define WHOLE_$T(p) (((global unaligned_$T *)(p))->vector)
#define CAN_STORE_$T(p) (stride == 1 && count >= LANES)
#define CAN_LOAD_$T(p) (stride == 1)  // every buffer ends in a vector's worth of slack
#define SELDOM_$T static __attribute__((noinline))
#endif

SELDOM_$T void collect_$T($T *lanes, global const $T *p, int stride, int count) {
    UNROLL for (int lane = 0; lane < LANES; lane++) lanes[lane] = p[min(lane, count - 1) * stride];
}

SELDOM_$T void scatter_$T(const $T *lanes, global $T *p, int stride, int count) {
#if ON_GPU
    UNROLL for (int lane = 0; lane < LANES; lane++)
        if (lane < count) p[lane * stride] = lanes[lane];
#else
    int lane = 0;
    for (; stride == 1 && lane + 4 <= count; lane += 4) vstore4(vload4(0, lanes + lane), 0, p + lane);
    KEEP_ROLLED for (; lane < min(count, LANES); lane++) p[lane * stride] = lanes[lane];
#endif
}

INLINE VECTOR($T) load_$T(global const $T *p, int stride, int count, bool plain) {
    if (plain || CAN_LOAD_$T(p)) return WHOLE_$T(p);
    if (stride == 0) return (VECTOR($T))(*p);
    $T lanes[LANES];
    collect_$T(lanes, p, stride, count);
    return FROM_ARRAY(lanes);
}

INLINE void store_$T(VECTOR($T) value, global $T *p, int stride, int count, bool plain) {
    if (plain || CAN_STORE_$T(p)) {
        WHOLE_$T(p) = value;
    } else {
        $T lanes[LANES];
        TO_ARRAY(value, lanes);
        scatter_$T(lanes, p, stride, count);
    }
}
#endif
