// y[i] = a.start + i * a.step. Each of the two is its high word, and its low word less 2^31. The arithmetic wraps.

#define WHOLE_NUMBER(words) (((ulong)words[0] << 32) + (ulong)(words[1] + 0x80000000L))

KERNEL {
    SWEEP {
        FINISH_HERE(as_long(WHOLE_NUMBER(a.start) + i4 * WHOLE_NUMBER(a.step)));
    }
}
