"""The methods of the builder that are one ONNX operator. Both the lowering and the provider read them."""


def _alike(names: str) -> dict[str, str]:
    return {name: name.title().replace("_", "") for name in names.split()}


UNARY = {
    **_alike("abs ceil cos erf exp floor hard_swish log neg reciprocal relu sigmoid sign sin softplus softsign sqrt"),
    **_alike("tan tanh"),
    "round_even": "Round",
}
ARITHMETIC = _alike("add sub mul div")
COMPARISONS = {**_alike("equal greater greater_or_equal"), "lesser": "Less", "lesser_or_equal": "LessOrEqual"}
LOGIC = {"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor"}
REDUCTIONS = {
    **_alike("reduce_l1 reduce_l2 reduce_log_sum reduce_log_sum_exp reduce_max reduce_mean reduce_min reduce_sum"),
    "reduce_product": "ReduceProd",
    "reduce_sum_square": "ReduceSumSquare",
}
