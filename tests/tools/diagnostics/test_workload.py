import numpy as np
import pytest

from opdock._tools.diagnostics.inputs import ModelInputs
from opdock._tools.diagnostics.runner import cycled
from opdock._tools.diagnostics.workload import Workload
from support import model

MERGED_DECODER = model(
    """g (float[b, e, 4] encoder_hidden_states, int64[b, e] encoder_attention_mask, int64[b, s] input_ids,
          int64[b, t] attention_mask, int64[b, s] position_ids, bool[1] use_cache_branch,
          float[b, 1, p, 2] "past_key_values.0.decoder.key", float[b, 1, e, 2] "past_key_values.0.encoder.key")
       => (logits, "present.0.encoder.key", "present.0.decoder.key") { logits = Neg(input_ids) }"""
)


def workload(sizes, tokens=2):
    return Workload(ModelInputs.of(MERGED_DECODER), None, sizes, 0, tokens)


def test_a_prompt_is_followed_by_single_tokens_with_the_caches_of_the_run_before():
    stream = cycled(workload({"s": 3, "e": 7}).turns)
    runs = [next(stream), *(stream.send([None, f"encoder {at}", f"decoder {at}"]) for at in range(3))]
    seen = {name: [feeds[name] for feeds in runs] for name in runs[0]}
    assert [ids.shape for ids in seen["input_ids"]] == [(1, 3), (1, 1), (1, 1), (1, 3)]
    assert [each.tolist() for each in seen["position_ids"]] == [[[0, 1, 2]], [[3]], [[4]], [[0, 1, 2]]]
    assert [mask.sum() for mask in seen["attention_mask"]] == [3, 4, 5, 3]
    assert [mask.sum() for mask in seen["encoder_attention_mask"]] == [7] * 4
    assert [flag.item() for flag in seen["use_cache_branch"]] == [False, True, True, False]
    assert seen["past_key_values.0.decoder.key"][1:3] == ["decoder 0", "decoder 1"]
    assert seen["past_key_values.0.encoder.key"][1:3] == ["encoder 0", "encoder 0"]
    assert [seen["past_key_values.0.decoder.key"][at].shape for at in (0, 3)] == [(1, 1, 0, 2)] * 2


def test_a_loop_can_start_from_a_long_cache():
    feeds = workload({"s": 1, "p": 100}).last_feeds
    assert (feeds["past_key_values.0.decoder.key"].shape[2], feeds["position_ids"].item()) == (102, 102)


def test_rates_count_every_row_of_the_batch():
    short, long = workload([{"s": 3, "b": 2}, {"s": 8}]).timings(np.tile([2, 0.25, 0.75, 4, 0.1, 0.1], 3))
    assert (short.seconds, short.prompt_tokens_per_second, short.tokens_per_second) == (2, 3, 4)
    assert (long.prompt_tokens_per_second, long.tokens_per_second) == pytest.approx((2, 10))
