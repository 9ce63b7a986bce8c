// An epilogue on its own, or with COPIES a copy of x.

KERNEL {
    SWEEP {
#ifdef COPIES
        FINISH_HERE(JOIN(load_, COPIES)(HERE(x), a.x_strides[4], count, false));
#else
        FINISH_HERE(0);
#endif
    }
}
