"""Tokens a second of a 4-bit model of the Llama family, on opdock, onnxruntime and llama.cpp.

It needs the packages gguf, huggingface_hub, onnxruntime, safetensors and tokenizers, llama.cpp's programs on the PATH,
and an idle machine.
"""

import argparse
import json
import os
import runpy
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 - it teaches NumPy the weights' bfloat16
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import opdock

CHAT = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "chat.py"))["main"].__globals__
TOKENS, PROMPT, CONTEXTS = 64, 256, (16, 1024)
HEADINGS = [*(f"After {context:,} tokens" for context in CONTEXTS), f"A prompt of {PROMPT}"]


def onnx_rates(runtime: Any, path: Path, threads: int) -> Callable[[], list[float]]:
    """The loop of examples/chat.py, with the cache in place."""
    CHAT["ort"], options = runtime, runtime.SessionOptions()
    options.intra_op_num_threads = threads
    decoder, ids = CHAT["Decoder"](str(path), options), np.random.default_rng(0).integers(100, 20000, 2048).tolist()

    def rate(context: int, reads: list[list[int]]) -> float:
        decoder.length = 0
        if context:
            decoder.read(ids[:context])
        start = time.perf_counter()
        for each in reads:
            decoder.read(each)
        return sum(map(len, reads)) / (time.perf_counter() - start)

    return lambda: [*(rate(each, [[one] for one in ids[-TOKENS:]]) for each in CONTEXTS), rate(0, [ids[:PROMPT]])]


def llama_rates(path: Path, threads: int) -> list[float]:
    def rates(*options: str) -> list[float]:
        command = "llama-bench", "-m", str(path), "-t", str(threads), "-r", "1", "-o", "json", *options
        return [test["avg_ts"] for test in json.loads(subprocess.run(command, capture_output=True, check=True).stdout)]

    return [
        *rates("-p", "0", "-n", str(TOKENS), "-d", ",".join(map(str, CONTEXTS))),
        *rates("-p", str(PROMPT), "-n", "0"),
    ]


def as_gguf(repository: str, folder: Path) -> Path:
    """The same weights as Q4_0, which also has a scale for each 32. It has no vocabulary, as only its speed counts."""
    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_bytes())
    writer, layers = gguf.GGUFWriter(folder / "wide.gguf", "llama"), config["num_hidden_layers"]
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, weights in load_file(hf_hub_download(repository, "model.safetensors")).items():
        writer.add_tensor(names.get_name(name, [".weight"]), weights.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    command = "llama-quantize", "--pure", folder / "wide.gguf", folder / "narrow.gguf", "Q4_0"
    subprocess.run(command, capture_output=True, check=True)
    return folder / "narrow.gguf"


def reading_rates(size: int, threads: int) -> Callable[[], list[float]]:
    """How often a second the cores can read so many bytes, and do nothing else."""
    parts, pool = np.ones((threads, size // 8 // threads), np.uint64), ThreadPoolExecutor(threads)

    def rates() -> list[float]:
        start = time.perf_counter()
        list(pool.map(lambda part: [part.max() for _ in range(TOKENS)], parts))
        return [TOKENS / (time.perf_counter() - start)]

    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="what onnxruntime-genai's builder has made of the repository")
    parser.add_argument("--repository", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    threads, model = arguments.threads, arguments.folder / "model.onnx"
    with tempfile.TemporaryDirectory() as scratch:
        narrow = as_gguf(arguments.repository, Path(scratch))
        size = narrow.stat().st_size
        sides = {
            "opdock": onnx_rates(opdock, model, threads),
            "onnxruntime": onnx_rates(onnxruntime, model, threads),
            "llama.cpp": partial(llama_rates, narrow, threads),
            f"Reading {size / 1e6:.0f} MB": reading_rates(size, threads),
        }
        rounds: dict[str, list[list[float]]] = {name: [] for name in sides}
        for _ in range(arguments.rounds + 1):
            for name, measure in sides.items():
                time.sleep(0.2)  # for the last one's threads to stop spinning
                rounds[name].append(measure())
    print(f"| Tokens a second | {' | '.join(HEADINGS)} |\n|---" + "|--:" * len(HEADINGS) + "|")
    for name, (_, *warm) in rounds.items():
        cells = [f"{median(column):,.0f}" for column in zip(*warm)]
        print(f"| {name} | {' | '.join(cells + [''] * (len(HEADINGS) - len(cells)))} |")


if __name__ == "__main__":
    main()
