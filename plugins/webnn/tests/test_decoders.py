"""The export of a decoder, and with OPDOCK_BROWSER the text that it generates in a browser."""

import json
import re

import numpy as np
import pytest

import browser
from decoders import appending, greedy_text, grouped
from graphs import dispatched
from opdock_webnn.export.script import ScriptBuilder
from support import model

CAPACITY, PROMPT = 16, [7, 30, 2]
DECODERS = {
    "appending": (appending(), []),
    "grouped": (grouped(), ["--dim", "head_size=8"]),
    "grouped float16": (grouped(np.float16), ["--dim", "head_size=8"]),
}
each_decoder = pytest.mark.parametrize(("proto", "sizes"), DECODERS.values(), ids=DECODERS)


@each_decoder
def test_the_exported_step_generates_opdocks_text(export, monkeypatch, proto, sizes):
    written, write = [], ScriptBuilder.write
    monkeypatch.setattr(ScriptBuilder, "write", lambda *given, **named: written.append(given) or write(*given, **named))
    assert export(proto, "--cache", str(CAPACITY), "--limits", "chromium", *sizes) == 0
    ((builder, outputs, _),) = written
    graph, tokens = builder.build(outputs), list(PROMPT)
    monkeypatch.setattr(builder, "build", lambda _: graph)
    cache = {name: np.zeros(each.shape, each.data_type) for name, each in graph.inputs.items() if "past" in name}
    for at in range(CAPACITY):
        feeds = {"token_and_position": np.int32([[tokens[at], at]]), **cache}
        logits, *presents = dispatched(builder, builder._context, outputs, feeds).values()
        cache = dict(zip(cache, presents, strict=True))
        tokens += [int(logits.argmax())] * (at + 1 == len(tokens))
    assert tokens == greedy_text(proto, PROMPT, CAPACITY + 1)
    assert len(set(tokens[len(PROMPT) :])) > 2


def test_the_page_continues_the_prompt_that_is_given(export, tmp_path):
    np.save(tmp_path / "prompt.npy", [PROMPT])
    assert export(appending(), "--cache", "6", "--input", f"input_ids={tmp_path / 'prompt.npy'}") == 0
    sample = json.loads((tmp_path / "out/sample.json").read_text())
    assert sample["prompt"] + [step["token"] for step in sample["steps"]] == greedy_text(appending(), PROMPT, 7)
    assert export(appending(), "--cache", "2", "--input", f"input_ids={tmp_path / 'prompt.npy'}") == 1


def test_a_table_that_is_tied_to_the_head_is_stored_once(export, tmp_path):
    assert export(grouped(), "--cache", "4", "--dim", "head_size=8") == 0
    script = (tmp_path / "out/model.js").read_text()
    (table,) = re.findall(r'weight\("uint8", \[50, 16\], (\d+)\)', script)
    assert f'values: ["int4", [100, 16, 1], {table}]' in script


@pytest.mark.parametrize(
    ("proto", "arguments", "complaint"),
    [
        (appending("length"), [], "counts positions by the cache's length"),
        (grouped(), [], "Give --dim head_size=N"),
        (appending(), ["--dim", "head=8"], "no free dimension 'head'"),
        (appending(), ["--dim", "batch=2"], "sets 'batch' itself"),
        (appending(), ["--dim", "past=2"], "sets 'past' itself"),
        (appending(), ["--cache", str(2**40)], "larger than WebNN allows"),
        (appending(), ["--input", "attention_mask=mask.npy"], "gives only input_ids"),
        (model("g (float[2] x) => (float[2] y) { y = Relu(x) }"), [], "no input 'input_ids'"),
    ],
)
def test_a_refusal_says_why_and_writes_nothing(export, tmp_path, capsys, proto, arguments, complaint):
    assert export(proto, "--cache", "8", *arguments) == 1
    assert complaint in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


GENERATE = """async ({prompt, expandWeights}) => {
    const {readTensor, writeTensor} = MLContext.prototype, moved = new Set();
    const watched = (method) => function (tensor, ...rest) {
        moved.add(tensor.shape.length);
        return method.call(this, tensor, ...rest);
    };
    Object.assign(MLContext.prototype, {readTensor: watched(readTensor), writeTensor: watched(writeTensor)});
    const {generate} = await (await import("./model.js")).load({expandWeights});
    return [await Array.fromAsync(generate(prompt)), Math.max(...moved)]; }"""


@each_decoder
def test_it_generates_opdocks_text_in_the_browser(chromium, export, tmp_path, proto, sizes):
    assert export(proto, "--cache", str(CAPACITY), *sizes) == 0
    with browser.opened(chromium, tmp_path / "out") as page:
        assert page.inner_text("#verdict").startswith("Passed"), page.inner_text("body")
        for expands in True, False:
            tokens, most_axes_moved = page.evaluate(GENERATE, {"prompt": PROMPT, "expandWeights": expands})
            assert PROMPT + tokens == greedy_text(proto, PROMPT, CAPACITY + 1)
            assert most_axes_moved < 4, "the cache left its tensors"


def test_texts_that_share_the_cache_and_bad_ones_do_each_other_no_harm_in_the_browser(chromium, export, tmp_path):
    assert export(appending(), "--cache", "30") == 0
    script = """async (prompts) => {
        const {generate, predict} = await (await import("./model.js")).load();
        const text = (prompt, options) => Array.fromAsync(generate(prompt, options)).catch(String);
        const bad = [[], [50], [1.5], Array(31).fill(1), Array(25).fill(1)];
        const errors = await Promise.all(bad.map((each) => text(each)));
        const texts = await Promise.all(prompts.map((each) => text(each, {maxTokens: 6})));
        return [errors, texts, await text(BigInt64Array.from(prompts[0], BigInt), {stop: [texts[0][3]]})]; }"""
    prompts = [PROMPT, [1] * 4]
    with browser.opened(chromium, tmp_path / "out") as page:
        errors, texts, stopped = page.evaluate(script, prompts)
    complaints = "0 tokens", "token 50 ", "token 1.5 ", "31 tokens", "out of bounds for an axis of size 24"
    assert all(error.startswith("RangeError") and part in error for error, part in zip(errors, complaints)), errors
    assert texts == [greedy_text(appending(), each, len(each) + 6)[len(each) :] for each in prompts]
    assert stopped == texts[0][: texts[0].index(texts[0][3])]
