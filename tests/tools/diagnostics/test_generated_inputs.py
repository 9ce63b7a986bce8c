import numpy as np
import pytest

from opdock._tools.diagnostics.inputs import ModelInputs
from support import model


def generated(inputs, body="y = Constant<value_float = 0.0>()", feeds=None, sizes=None, **constants):
    proto = model(f"g ({inputs}) => (y) {{ {body} }}", constants=constants)
    return ModelInputs.of(proto).complete(feeds, sizes, seed=0)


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


@pytest.mark.parametrize(("operands", "width"), [("q, , ", 80), ("q, k, k", 48)])
def test_a_caches_heads_are_those_of_its_attention(operands, width):
    body = f"""q = MatMul(x, w)  k = Neg(x)
        y = com.microsoft.GroupQueryAttention<num_heads = 6, kv_num_heads = 2>({operands}, past_key, past_value)"""
    inputs = "float[b, s, 4] x, float[b, h, p, d] past_key, float[b, h, p, d] past_value"
    assert generated(inputs, body, w=np.zeros((4, width), np.float32))["past_value"].shape == (1, 2, 16, 8)


@pytest.mark.parametrize(
    "picking",
    ["Gather<axis = 1>(all, two)", "ai.onnx.ml.ArrayFeatureExtractor(all, two)", "Slice(all, two, three, one)"],
)
def test_each_column_is_drawn_from_its_own_categories(picking):
    body = f"""all = Concat<axis = 1>(city, pair)  first = Gather<axis = 1>(all, zero)  last = {picking}
        missing = ai.onnx.ml.LabelEncoder<keys_strings = ["?"], values_int64s = [1]>(first)
        a = ai.onnx.ml.OneHotEncoder<cats_strings = ["Paris", "Rome"]>(first)
        b = ai.onnx.ml.LabelEncoder<keys_strings = ["S", "M", "L"], values_int64s = [0, 1, 2]>(last)
        whole = Cast<to = 7>(year)  y = ai.onnx.ml.OneHotEncoder<cats_int64s = [1999, 2004]>(whole)"""
    numbers = {name: np.array([number]) for number, name in enumerate(["zero", "one", "two", "three"])}
    feeds = generated("string[n, 1] city, string[n, 2] pair, float[n] year", body, sizes={"n": 50}, **numbers)
    assert set(feeds["city"].flat) == {"Paris", "Rome"}
    assert set(feeds["pair"][:, 1]) == {"S", "M", "L"}
    assert set(feeds["year"]) == {1999, 2004}


def test_columns_whose_rows_have_no_name_get_the_same_number():
    assert generated("float[?, 1] age, string[?, 1] city", sizes={"age": (9, 1)})["city"].shape == (9, 1)
