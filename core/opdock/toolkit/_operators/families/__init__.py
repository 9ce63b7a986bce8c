"""Operators that are said once here, over routines that only their own family needs.

Each `add_` function declares a family on an `OperatorSet`, given a provider's routines.
"""

from opdock.toolkit._operators.families.caches import add_rotary_embedding, add_tensor_scatter
from opdock.toolkit._operators.families.few_bits import FewBits, add_few_bits
from opdock.toolkit._operators.families.group_query import CacheUpdate, add_group_query_attention
from opdock.toolkit._operators.families.integer_products import IntegerProducts, add_integer_products
from opdock.toolkit._operators.families.quantization import add_quantization, divide_into_steps, round_to_steps
from opdock.toolkit._operators.families.recurrent import Cell, Recurrence, add_recurrent_layers
from opdock.toolkit._operators.families.top_k import add_top_k

__all__ = [
    "CacheUpdate",
    "Cell",
    "FewBits",
    "IntegerProducts",
    "Recurrence",
    "add_few_bits",
    "add_group_query_attention",
    "add_integer_products",
    "add_quantization",
    "add_recurrent_layers",
    "add_rotary_embedding",
    "add_tensor_scatter",
    "add_top_k",
    "divide_into_steps",
    "round_to_steps",
]
