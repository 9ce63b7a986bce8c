"""The toolkit's families of operators, over this provider's routines."""

from opdock.plugin import Node
from opdock.toolkit.recording import Epilogue, Tensor, broadcast_shapes, families
from opdock_opencl.operators.registry import OPERATORS
from opdock_opencl.routines import caches, few_bits, integers, product, recurrent
from opdock_opencl.routines.top_k import top_k_of_rows
from opdock_opencl.runtime.trace import Trace

families.add_top_k(OPERATORS, top_k_of_rows)
families.add_rotary_embedding(OPERATORS, caches.rotate)
families.add_tensor_scatter(OPERATORS, caches.scatter)
families.add_group_query_attention(OPERATORS, caches.append)
families.add_few_bits(OPERATORS, families.FewBits(few_bits.pack, few_bits.multiply_packed, few_bits.look_up))
families.add_recurrent_layers(OPERATORS, families.Recurrence(recurrent.pack, recurrent.run_steps))
families.add_quantization(OPERATORS)
families.add_integer_products(
    OPERATORS,
    families.IntegerProducts(integers.pack_matrix, integers.multiply, integers.pack_filters, integers.convolve),
)


def _has_two_activations(node: Node) -> str | None:
    a, b, *zero_points = node.operands
    fits = b.const is None and min(a.rank or 0, b.rank or 0) >= 2 and all(x.shape in ((), (1,)) for x in zero_points)
    return None if fits else "its kernel for a B that varies takes matrices, with one zero point each"


@OPERATORS.producer("MatMulInteger", {}, where=_has_two_activations, replace=True)
def integer_product_of_activations(trace: Trace, epilogue: Epilogue, *inputs: Tensor) -> Tensor:
    """A dynamically quantised model has these in its attention."""
    zero_points = (each or Tensor.scalar(0) for each in (*inputs[2:], None, None))
    a, b = (integers.centred(trace, x, zero_point) for x, zero_point in zip(inputs[:2], zero_points))
    if a.shape[-1] != b.shape[-2]:
        raise ValueError("the inner dimensions of the matrices differ")
    y = trace.empty((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), epilogue.dtype("int32"))
    product.multiply(trace, a, product.as_panels(trace, b), epilogue.into(y), "gemm.integers", integers.EXACT)
    return y
