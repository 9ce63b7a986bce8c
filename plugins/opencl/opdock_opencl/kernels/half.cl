// Every device can load and store float16, though few can compute in it.
#if LANES == 1
INLINE float load_half(global const half *p, int stride, int count, bool plain) { return vload_half(0, p); }
INLINE void store_half(float value, global half *p, int stride, int count, bool plain) { vstore_half(value, 0, p); }
#endif
