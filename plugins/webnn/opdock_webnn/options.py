"""What a user of the provider may set."""

from dataclasses import dataclass
from typing import Annotated, Any


@dataclass(frozen=True)
class Options:
    limits: Annotated[Any, "The operator limits to keep to, such as chromium"] = None
    providers: Annotated[Any, "The providers that run the WebNN graphs"] = None
    max_graphs: Annotated[int, "How many shapes of a partition keep their graph"] = 8
    _on_compile: Any = None
    """How the export gets hold of a model's partition."""
