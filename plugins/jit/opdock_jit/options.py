"""What a user may set."""

from dataclasses import dataclass
from typing import Annotated, Literal


@dataclass(frozen=True)
class Options:
    winograd: Annotated[bool, "Whether convolutions may use Winograd's method"] = True
    vector_width: Annotated[Literal[4, 8, 16] | None, "Floats in a vector, if not the processor's own number"] = None
