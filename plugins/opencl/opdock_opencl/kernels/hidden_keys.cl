// Attention's last step, over [batch, group, head, query, depth]. x is the product of the weights and the values, in
// which a hidden key's NaN or infinity has met a weight of 0. So what is not finite is summed again, without those keys.

#define QUERY(tensor) (tensor + DOT(a.tensor##_strides, i0, i1, i2, i3, 0))

KERNEL {
    SWEEP {
        floats total = load_float(HERE(x), a.x_strides[4], count, false), lost = 0.0f;
        if (!ALL(isfinite(total) || LANE_NUMBERS >= count)) {
            global const float *column = values + DOT(a.values_strides, i0, i1, 0, 0, i4);
            bool sees_a_key = false;
            total = 0.0f;
            for (int key = 0; key < min(a.visible + i3, a.keys); key++) {
                const bool is_masked = QUERY(bias)[key * a.bias_strides[4]] == -INFINITY;
                sees_a_key |= !is_masked;
                if (is_masked && a.hides) continue;
                const floats value = load_float(column + key * a.values_strides[3], a.values_strides[4], count, false);
                ACCUMULATE(floats, total, lost, QUERY(weights)[key * a.weights_strides[4]] * value);
            }
            if (!sees_a_key) total = 0.0f;  // where a softmax has given NaN
        }
        FINISH_HERE(total);
    }
}
