// Every device can load and store float16, though few can compute in it.
#if ON_GPU && LANES > 1
#define WHOLE_half(p) VECTOR(vloada_half)(0, p)
#else
#define WHOLE_half(p) VECTOR(vload_half)(0, p)
#endif

#if LANES == 1
INLINE float load_half(global const half *p, int stride, int count, bool plain) { return vload_half(0, p); }
INLINE void store_half(float value, global half *p, int stride, int count, bool plain) { vstore_half(value, 0, p); }
#endif
