"""The sweep's ragged cases, for tests that run them in a way of their own."""

from opdock._ir.catalog import Catalog
from opdock._tools.testing.cases import draw
from opdock._tools.testing.models import drawn_model


def ragged_draw(op_type, seed):
    schema = Catalog().find("", op_type, 24)
    return draw.Draw(schema, "float32" if "float32" in draw.data_types(schema) else "uint8", "ragged", seed)


def ragged_model(op_type, seed):
    return drawn_model(ragged_draw(op_type, seed), constant_share=1)
