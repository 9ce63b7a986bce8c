"""What `importlib.metadata` says of onnxruntime while opdock stands in for it."""

from collections.abc import Iterator
from importlib.metadata import Distribution, DistributionFinder, MetadataPathFinder
from typing import Any

from opdock._session.environment import API_VERSION
from opdock._tools.dropin.modules import ROOT

_FILES = {
    "METADATA": f"Metadata-Version: 2.1\nName: {ROOT}\nVersion: {API_VERSION}\nSummary: opdock, standing in\n",
    "top_level.txt": f"{ROOT}\n",
}


class _StandIn(Distribution):
    def read_text(self, filename: str) -> str | None:
        return _FILES.get(filename)

    def locate_file(self, path: Any) -> Any:
        return path


def missing_distributions(is_listing: bool) -> Iterator[Distribution]:
    """Nothing if an installed one has the right version, or if a listing would show the name twice."""
    installed = MetadataPathFinder.find_distributions(DistributionFinder.Context(name=ROOT))
    if not any(is_listing or each.version.partition("+")[0] == API_VERSION for each in installed):
        yield _StandIn()
