import numpy as np

from opdock._tools.diagnostics.inputs import ModelInputs
from support import model


def generated(inputs, body="y = Constant<value_float = 0.0>()", feeds=None, sizes=None, **constants):
    proto = model(f"g ({inputs}) => (y) {{ {body} }}", constants=constants)
    return ModelInputs(proto).complete(feeds, sizes, seed=0)


def test_token_ids_range_over_their_table():
    body = "flat = Flatten(ids)  y = Gather(table, flat)"
    ids = generated("int64[b, s] ids", body, sizes={"s": 500}, table=np.zeros((30, 2), np.float32))["ids"]
    assert set(ids.flat) == set(range(30))


def test_a_decoders_mask_and_positions_allow_for_its_cache():
    inputs = "int64[b, t] attention_mask, int64[b, s] ids, int64[b, s] position_ids, float[b, 2, p, 4] past_key"
    feeds = generated(inputs, sizes={"s": 3, "p": 5})
    assert feeds["attention_mask"].tolist() == [[1] * 8]
    assert feeds["position_ids"].tolist() == [[5, 6, 7]]


def test_a_length_is_that_of_the_given_tokens():
    feeds = generated("int64[b, s] tokens, int64[b] input_lengths", feeds={"tokens": [[1, 2, 3]] * 2})
    assert feeds["input_lengths"].tolist() == [3, 3]


def test_free_dimensions_come_from_names_shapes_or_custom():
    inputs = "float[b, c, h, w] image, float[?, ?] unnamed, float[b, 2] pair, float[?] row"
    feeds = generated(inputs, sizes={"h": 5, "unnamed": (2, 3), "pair": (4, 2), "row": 7})
    assert [each.shape for each in feeds.values()] == [(4, 3, 5, 224), (2, 3), (4, 2), (7,)]
