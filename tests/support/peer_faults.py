"""What onnxruntime 1.32 lacks, and where it departs from the standard's text."""

import onnx

UNKNOWN_TO_PEER = {
    "AveragePool": [1],
    "BatchNormalization": [1, 6],
    "CausalConvWithState": [29],
    "DequantizeLinear": [28],
    "Einsum": [28],
    "Gemm": [1, 6, 29],
    "GlobalLpPool": [1, 22],
    "GroupedMatMul": [29],
    "GRU": [1, 3],
    "InstanceNormalization": [1],
    "LinearAttention": [29],
    "LpPool": [1],
    "LSTM": [1],
    "MaxRoiPool": [22],
    "MeanVarianceNormalization": [29],
    "QuantizeLinear": [28],
    "RNN": [1],
    "RoiAlign": [22],
    "Upsample": [1, 10],
}


def peer_knows(schema):
    """Whether it has a kernel for this version of the operator."""
    if schema.op_type in UNKNOWN_TO_PEER:
        return schema.since_version not in UNKNOWN_TO_PEER[schema.op_type]
    return 7 <= schema.since_version < 25 and not schema.source.deprecated


def peer_is_wrong(draw, proto, got):
    node = proto.graph.node[0]
    given = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    codes = {value.type.tensor_type.elem_type for value in proto.graph.input}
    codes |= {value.data_type for value in proto.graph.initializer}
    mixes_signs = {onnx.TensorProto.INT8, onnx.TensorProto.UINT8} <= codes
    gaps = any(stride > taps for stride, taps in zip(given.get("strides", ()), given.get("kernel_shape", ())))
    if gaps and given.get("auto_pad", b"").startswith(b"SAME"):  # it crops a pool's input, and a transposed result
        return True
    skips_transform = got[0].shape[1:] == (1,) and given.get("post_transform") == b"LOGISTIC"  # of a lone score
    # A target that a row's leaves give no vote gets no base value from it, and is never its top class.
    voted = given.get("class_ids", given.get("target_ids", ()))
    lacks_votes = bool(voted) and voted != [at % got[-1].shape[1] for at in range(len(voted))]
    return {
        "AffineGrid": given.get("align_corners") and 1 in got[0].shape[1:-1],  # it puts a lone pixel at 1, not -1
        "Attention": given.get("is_causal") and got[0].shape[-2] == 1,  # it lets a lone query see every key
        "AveragePool": all(map(given.get, ("ceil_mode", "count_include_pad", "dilations"))),  # it skips the overhang
        "Cast": "float8" in got[0].dtype.name,  # it returns the bytes
        "Col2Im": got[0].ndim > 4,  # it misplaces blocks in three dimensions
        "LSTM": "clip" in given,  # it does not clip the input of the last activation
        "MatMulInteger": mixes_signs,  # on AVX2, it saturates pairs of products at 16 bits
        "ConvInteger": mixes_signs,
        "QLinearConv": mixes_signs,
        "QLinearMatMul": mixes_signs,
        "QuantizeLinear": "float" in got[0].dtype.name,  # it returns the bytes
        "Resize": min(given.get("axes", [0])) < 0 and "keep_aspect_ratio_policy" in given,  # it resizes nothing
        "Gather": draw.type_name == "string",  # it copies only the first string of each slice
        "NonZero": draw.form == "scalar",  # it gives a rank-0 tensor one coordinate
        "ReduceLogSumExp": "int" in draw.type_name,  # it truncates each term
        "LinearRegressor": skips_transform,
        "TreeEnsemble": given.get("post_transform") in (1, 2),  # it swaps SOFTMAX and LOGISTIC
        "TreeEnsembleClassifier": lacks_votes,
        "TreeEnsembleRegressor": skips_transform or (lacks_votes and "base_values" in given),
        "Unique": draw.form == "empty",  # it aborts
    }.get(node.op_type)
