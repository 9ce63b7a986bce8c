"""The session and the provider lists that a program gets under the name onnxruntime.

Such a program looks for "CPUExecutionProvider", often in the first place, and gives back the lists that it has read.
"""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

from opdock._plan.plan import Placement
from opdock._session import providers, session
from opdock._session.hardware import OrtEpDevice, OrtMemoryInfo
from opdock._session.pickling import reduced
from opdock._session.providers import CPU_ALIAS, DEFAULT_PROVIDERS
from opdock._session.sloppy_providers import are_none_of_opdocks, names_in

KIND = "onnxruntime session"


def get_available_providers() -> list[str]:
    """The providers that work here, after "CPUExecutionProvider"."""
    return sorted(providers.get_available_providers(), key=lambda name: name != CPU_ALIAS)


@dataclass(frozen=True)
class OrtEpAssignedNode:
    name: str
    domain: str
    op_type: str


@dataclass(frozen=True)
class OrtEpAssignedSubgraph:
    ep_name: str
    _nodes: list[OrtEpAssignedNode]

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        return self._nodes


class InferenceSession(session.InferenceSession):
    """opdock's session, whose default providers go by the one name "CPUExecutionProvider"."""

    _forgives_providers = staticmethod(are_none_of_opdocks)

    def get_providers(self) -> list[str]:
        return list(self._shown_options())

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return self._shown_options()

    def get_provider_graph_assignment_info(self) -> list[OrtEpAssignedSubgraph]:
        shown = self._shown_options()
        runs = groupby(self.placement(), lambda row: row.provider if row.provider in shown else CPU_ALIAS)
        return [OrtEpAssignedSubgraph(name, list(map(_assigned_node, rows))) for name, rows in runs]

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self.get_inputs()]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self.get_outputs()]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [OrtEpDevice() for _ in self.get_inputs()]

    def get_tuning_results(self) -> list[Any]:
        """There are none, as with onnxruntime's CPU provider."""
        return []

    def set_tuning_results(self, results: Any, *, error_on_invalid: bool = False) -> None:
        """No effect."""

    def set_ep_dynamic_options(self, options: Any) -> None:
        """No effect."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """No effect."""

    def __reduce__(self) -> tuple[Any, ...]:
        if type(self).__setstate__ is not InferenceSession.__setstate__:  # it makes itself again, as it must there
            return object.__new__, (type(self),), self.__getstate__()
        return reduced(self, InferenceSession, {**self._pickled_record(), "kind": KIND})

    def _shown_options(self) -> dict[str, dict[str, Any]]:
        """A provider that was asked for by name keeps it. The CPU's is always there, as it is in onnxruntime."""
        named = names_in(self._recipe.providers)
        shown: dict[str, dict[str, Any]] = {}
        for name, options in super().get_provider_options().items():
            if name in DEFAULT_PROVIDERS and (CPU_ALIAS in named or name not in named):
                shown.setdefault(CPU_ALIAS, {})
            if name in named or name not in DEFAULT_PROVIDERS:
                shown[name] = options
        return {**shown, CPU_ALIAS: {}}


def _assigned_node(row: Placement) -> OrtEpAssignedNode:
    domain, _, op_type = row.op_type.rpartition(".")
    return OrtEpAssignedNode(row.node, domain, op_type)
