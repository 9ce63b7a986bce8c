"""What a session's options change in the model."""

from dataclasses import dataclass, field

from opdock._ir.types import Array


@dataclass
class Overrides:
    initializers: dict[str, Array] = field(default_factory=dict)
    sizes_by_name: dict[str, int] = field(default_factory=dict)
    sizes_by_denotation: dict[str, int] = field(default_factory=dict)
    shapes_by_input: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Only the commands set these, since a dimension may have neither a name nor a denotation."""
