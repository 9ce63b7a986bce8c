// Columns of weights that have few bits, as the rows of y. An index out of range gives zeros.

#define WHOLE_float(p) (*(p))
#define WHOLE_uint(p) (*(p))
#define WHOLE_uchar(p) (*(p))
#include "few_bits.cl"

KERNEL {
    SWEEP {
        const long index = indices[i3 * a.indices_strides[0]];
        const bool is_inside = index >= -a.columns && index < a.columns;
        const int column = !is_inside ? 0 : index < 0 ? index + a.columns : index;
        FINISH_HERE(is_inside ? WEIGHTS_AT(column, i4) : 0.0f);
    }
}
