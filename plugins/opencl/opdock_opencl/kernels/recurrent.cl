// The time steps of LSTM and GRU. A work-group takes one direction of one sequence from start to end, and its items
// share the units. `projected` and y are [time, direction, sequence, column], and w is [direction, unit, gate, unit].
// `spare` has three rows for each group: two that the hidden state takes turns with, and one for GRU's reset state.

#include "row_end.cl"

#define OWN(tensor) (tensor + (direction * a.sequences + sequence) * a.tensor##_strides[1])
#define NOW(tensor) \
    (tensor + time * a.tensor##_strides[0] + direction * a.tensor##_strides[1] + sequence * a.tensor##_strides[2])
#define EACH_UNIT for (int unit = get_local_id(0) * LANES; unit < a.units; unit += GROUP * LANES)
#define LOAD(row) start_of_floats((row) + unit, a.units - unit)
#define STORE(value, row) store_float(value, (row) + unit, 1, a.units - unit, false)
#define WEIGHTS(at, gate) load_float(weights + at * a.w_strides[1] + (gate) * a.w_strides[2] + unit, 1, LANES, true)
#define PROJECTED(gate) LOAD(NOW(projected) + (gate) * a.units)

// The products of a state with `count` gates from `first`.
#define RECALL(sums, state, first, count) \
    floats sums[count]; \
    UNROLL for (int gate = 0; gate < count; gate++) sums[gate] = 0.0f; \
    _Pragma("unroll 4") for (int at = 0; at < a.units; at++) \
        UNROLL for (int gate = 0; gate < count; gate++) \
            sums[gate] += (state)[at] * WEIGHTS(at, first + gate);

KERNEL {
    int direction = get_group_id(0);
    const int sequence = split(&direction, a.sequences), given = lengths[sequence];
    const int length = given < 0 || given > a.steps ? 0 : given;
    if (length != given) COMPLAIN(0);
    global const float *weights = w + direction * a.w_strides[0];
    global float *rows = OWN(spare), *reset = rows + 2 * a.spare_strides[2];

    // As in onnxruntime, an empty sequence ends in zeros.
    EACH_UNIT {
        STORE(length ? LOAD(OWN(hidden)) : (floats)0.0f, rows);
#ifdef LSTM
        if (!length) STORE(0.0f, OWN(cell));
#endif
        for (int time = length; time < a.steps; time++) STORE(0.0f, NOW(y));
    }
    barrier(CLK_GLOBAL_MEM_FENCE);

    for (int step = 0; step < length; step++) {
        const int time = direction >= a.first_backward ? length - 1 - step : step;
        global const float *before = rows + step % 2 * a.spare_strides[2];
#ifdef RESETS_FIRST
        EACH_UNIT {
            RECALL(sums, before, 1, 1)
            STORE(sigmoid(PROJECTED(1) + sums[0]) * LOAD(before), reset);
        }
        barrier(CLK_GLOBAL_MEM_FENCE);
#endif
        EACH_UNIT {
#ifdef LSTM
            RECALL(sums, before, 0, 4)
            const floats admitted = sigmoid(PROJECTED(0) + sums[0]) * tanh(PROJECTED(3) + sums[3]);
            const floats kept = sigmoid(PROJECTED(2) + sums[2]) * LOAD(OWN(cell)) + admitted;
            STORE(kept, OWN(cell));
            const floats after = sigmoid(PROJECTED(1) + sums[1]) * tanh(kept);
#else
            const floats addend = LOAD(bias + direction * a.units);
#ifdef RESETS_FIRST
            RECALL(sums, before, 0, 1)
            RECALL(candidate, reset, 2, 1)
            const floats recalled = candidate[0] + addend;
#else
            RECALL(sums, before, 0, 3)
            const floats recalled = sigmoid(PROJECTED(1) + sums[1]) * (sums[2] + addend);
#endif
            const floats update = sigmoid(PROJECTED(0) + sums[0]);
            const floats after = (1.0f - update) * tanh(PROJECTED(2) + recalled) + update * LOAD(before);
#endif
            STORE(after, rows + (1 - step % 2) * a.spare_strides[2]);
            STORE(after, NOW(y));
        }
        barrier(CLK_GLOBAL_MEM_FENCE);
    }
    EACH_UNIT STORE(LOAD(rows + length % 2 * a.spare_strides[2]), OWN(hidden));
}
