"""What the passes work with."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from opdock._contract.provider import Provider
from opdock._infer.inference import Inference
from opdock._ir.catalog import Catalog
from opdock._ir.graph import Node

Evaluate = Callable[[Node, Sequence[Any]], Sequence[Any] | None]
"""Runs a node on the host. It gives None if that cannot be done, for any reason."""


class Level(IntEnum):
    NONE = 0
    """Only drop what the outputs do not need."""
    BASIC = 1
    """Fold constants, and remove or merge redundant nodes."""
    ALL = 2
    """Also raise spelled-out operators."""


@dataclass
class Context:
    catalog: Catalog
    opsets: Mapping[str, int]
    """The model's. A new node that has no expansion must be valid at these."""
    inference: Inference
    evaluate: Evaluate
    level: Level = Level.ALL
    providers: Sequence[Provider] = ()
    """Those that will run the graph, in order of priority. With none, quantised weights stay as they are written."""
    removed: Counter[str] = field(default_factory=Counter)
    """The number of nodes that each pass removed."""
    nodes_loaded: int = 0
