// Combines a.length values that lie a.step apart, with the lanes on separate results. With SCANS it keeps each total.

#define LOAD JOIN(load_, ELEMENT)
#define LOAD_HERE(tensor) LOAD(HERE(tensor), a.tensor##_strides[4], count, false)

KERNEL {
    SWEEP {
        VECTOR(ELEMENT) total = (ELEMENT)NEUTRAL, lost = (ELEMENT)0;
        global const ELEMENT *line = HERE(x);
        for (int position = 0; position < a.length; position++) {
            const VECTOR(ELEMENT) value = LOAD(line + position * a.step, a.x_strides[4], count, false), before = total;
            ACCUMULATE(VECTOR(ELEMENT), total, lost, TERM(value, LOAD_HERE));
#ifdef SCANS
            global ELEMENT *target = HERE(y) + position * a.result_step;
            JOIN(store_, ELEMENT)(a.exclusive ? before : total, target, a.y_strides[4], count, false);
#endif
        }
#ifndef SCANS
        FINISH_HERE(total / (ELEMENT)a.divisor);
#endif
    }
}
