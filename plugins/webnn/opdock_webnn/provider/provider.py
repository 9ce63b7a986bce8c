"""The provider: its options, and what it accepts."""

from collections.abc import Callable
from functools import partial

from opdock.errors import InvalidArgument
from opdock.plugin import Executable, Node, Partition, Provider, ProviderContext
from opdock_webnn import NotSupportedError, create_context
from opdock_webnn.options import Options
from opdock_webnn.provider.chromium import ChromiumTranslator
from opdock_webnn.provider.executable import WebNNExecutable
from opdock_webnn.provider.kernels.registry import TYPES
from opdock_webnn.provider.translation import Translation
from opdock_webnn.provider.translator import FEW_BITS, Translator
from opdock_webnn.provider.trial import refusal

_ON_FEW_BITS = ("MatMulNBits", "GatherBlockQuantized")


class WebNNProvider(Provider):
    inlines_shape_arithmetic = True
    checks_results = False  # a WebNN graph has fixed the type and shape of each

    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        options = Options(**context.options)
        self._on_compile: Callable[[Translation], object] | None = options._on_compile
        self._most_graphs, back_end = options.max_graphs, options.providers
        if self._most_graphs < 1:
            raise InvalidArgument(f"webnn's option max_graphs is {self._most_graphs}, and must be a positive integer.")
        providers = back_end.split(",") if isinstance(back_end, str) else back_end
        try:
            self._context = create_context(providers, limits=options.limits, threads=context.threads)
        except (TypeError, NotSupportedError) as error:
            raise InvalidArgument(f"webnn cannot use its options: {error}") from error
        is_for_chromium = self._on_compile is not None or self._context._limits.are_litert
        self._new_builder = partial(ChromiumTranslator if is_for_chromium else Translator, self._context)
        # An export should be small. A session is better off with floats, of which all its graphs share one copy.
        self.quantization = "as_written" if is_for_chromium else "floats"

    def check(self, node: Node) -> str | None:
        kernel = self.kernels.resolve(node)
        on_host = self.host_inputs(node)
        data = [value for index, value in enumerate(node.inputs) if value is not None and index not in on_host]
        foreign = [value.type.name for value in (*data, *node.results) if value.type and value.type.name not in TYPES]
        if _has_quantized_weights(node):
            foreign = [name for name in foreign if name not in FEW_BITS]
        if node.op_type in _ON_FEW_BITS and self.quantization == "floats" and not isinstance(kernel, str):
            return "its weights are dequantised when the model loads"
        if foreign:
            return f"WebNN has no {foreign[0]}"
        if isinstance(kernel, str):
            return kernel
        if any(value.dtype is None for value in (*node.operands, *node.results)):
            return "the type of an input or an output is unknown"
        return refusal(self._new_builder, node, kernel.bind(node), on_host)

    def compile(self, graph: Partition) -> Executable:
        translation = Translation(self, self._context, graph)
        if self._on_compile is not None:
            self._on_compile(translation)
        return WebNNExecutable(translation, self._new_builder, self._most_graphs)


def _has_quantized_weights(node: Node) -> bool:
    is_constant = all(value.const is not None for value in node.operands)
    return node.op_type in _ON_FEW_BITS or (node.op_type == "DequantizeLinear" and is_constant)
