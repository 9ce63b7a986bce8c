"""A model as the calls of one builder, or the reasons why it cannot be."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from opdock import InferenceSession, SessionOptions
from opdock.errors import NotImplemented
from opdock.plugin import Array
from opdock_webnn import MLOperand, create_context
from opdock_webnn.export.script import ScriptBuilder
from opdock_webnn.provider.translation import Translation


class ExportedGraph:
    """Raises `NotImplemented` for a model that is not one WebNN graph at these sizes of its free dimensions."""

    def __init__(self, model: Path, sizes: Mapping[str, int], limits: str | None) -> None:
        self._model, self._limits, self._options = model, limits, SessionOptions()
        for name, size in sizes.items():
            self._options.add_free_dimension_override_by_name(name, size)
        self._translations, refusals = self._place(limits)
        if refusals:
            raise NotImplemented("WebNN cannot express these nodes:", *refusals)
        context = self._translations[0].context if self._translations else create_context(limits=limits)
        self.builder = ScriptBuilder(context)

    def translate(self, feeds: Mapping[str, Array]) -> dict[str, MLOperand]:
        """The outputs that nodes compute from data. Only the shapes of the feeds count."""
        computed: dict[str, MLOperand] = {}
        for translation in self._translations:
            partition = translation.partition
            for value in partition.inputs:
                if value.name not in feeds:
                    raise NotImplemented(f"The value {value.name!r} is computed outside WebNN, so it is not one graph.")
            results = translation.translate(self.builder, [feeds[value.name] for value in partition.inputs]).results
            computed |= {value.name: y for value, y in zip(partition.outputs, results) if isinstance(y, MLOperand)}
        return computed

    def warnings(self) -> list[str]:
        lacking = [] if self._limits else self._place("chromium")[1]
        return ["Warning: Chromium on a CPU cannot run these nodes:", *lacking] if lacking else []

    def _place(self, limits: str | None) -> tuple[Sequence[Translation], list[str]]:
        """The provider's partitions, and a line for each node that keeps the model from being one graph."""
        translations: list[Translation] = []
        providers = [("webnn", {"limits": limits, "_on_compile": translations.append})]
        try:
            rows = InferenceSession(self._model, self._options, providers, fallback=False).placement()
        except NotImplemented as error:
            return [], [f"  {line.removeprefix('No provider can run ')}" for line in error.args]
        refusals = [
            f"  {row.node!r} ({row.op_type}): WebNN has no control flow" for row in rows if row.provider == "core"
        ]
        for partition in (translation.partition for translation in translations):
            read = partition.host_values.intersection(partition.inputs)
            refusals += (
                f"  {node.name!r} ({node.op_type}): WebNN needs {value.name!r} to be constant"
                for node in partition.nodes
                for value in read.intersection(node.operands)
            )
        return translations, refusals
