"""Chat with a language model, and see its tokens as they come.

    pip install huggingface_hub "tokenizers>=1"
    python examples/chat.py [MODEL.onnx TOKENIZER.json]

With no arguments it downloads SmolLM2-135M-Instruct at 4 bits, by Hugging Face, under Apache 2.0. Other
exports of optimum or onnxruntime-genai work too, if their chats are marked with <|im_start|> and <|im_end|>.
"""

import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import opdock as ort

REPOSITORY, CONTEXT, LONGEST_ANSWER = "HuggingFaceTB/SmolLM2-135M-Instruct", 2048, 256


class Decoder:
    def __init__(self, path, options=None):
        self.session, self.length = ort.InferenceSession(path, options), 0
        self.inputs = {each.name: each.shape for each in self.session.get_inputs()}
        self.binding, self.buffers, self.growing = self.session.io_binding(), [], {}
        self.binding.bind_output("logits")
        config = Path(path).with_name("genai_config.json")
        for past in (name for name in self.inputs if name.startswith("past_key_values")):
            (_, heads, _, size), rows, present = self.inputs[past], 0, past.replace("past_key_values", "present")
            if config.exists():  # onnxruntime-genai's models append to a cache in place. Others return a longer copy.
                size, rows = json.loads(config.read_bytes())["model"]["decoder"]["head_size"], CONTEXT
            self.buffers.append(cache := ort.OrtValue.ortvalue_from_numpy(np.zeros((1, heads, rows, size), np.float32)))
            self.binding.bind_ortvalue_input(past, cache)
            if rows:
                self.binding.bind_ortvalue_output(present, cache)
            else:
                self.growing[past] = present

    def read(self, ids):
        """The logits of the token that follows these, and all that it has read before."""
        positions = np.arange(self.length + len(ids), dtype=np.int64)[None]
        feeds = {"input_ids": np.array([ids], np.int64), "attention_mask": np.ones_like(positions)}
        feeds["position_ids"], self.length = positions[:, self.length :], positions.size
        for name in self.inputs.keys() & feeds:
            self.binding.bind_cpu_input(name, feeds[name])
        for name in "logits", *self.growing.values():
            self.binding.bind_output(name)
        self.session.run_with_iobinding(self.binding)
        logits, *presents = self.binding.get_outputs()
        for past, present in zip(self.growing, presents):
            self.binding.bind_ortvalue_input(past, present)
        return logits.numpy()[0, -1].copy()


def main():
    files = sys.argv[1:] or [hf_hub_download(REPOSITORY, name) for name in ("onnx/model_q4.onnx", "tokenizer.json")]
    decoder, tokenizer = Decoder(files[0]), Tokenizer.from_file(files[1]).compile()
    print("Ask something. Ctrl-D ends the chat.", file=sys.stderr)
    for line in sys.stdin:
        turn = f"<|im_start|>user\n{line.strip()}<|im_end|>\n<|im_start|>assistant\n"
        ids = tokenizer.encode("<|im_end|>\n" + turn if decoder.length else turn).ids
        if decoder.length + len(ids) + LONGEST_ANSWER > CONTEXT:
            sys.exit(f"The chat is too long for a context of {CONTEXT} tokens.")
        stream = tokenizer.decode_stream()
        for _ in range(LONGEST_ANSWER):
            ids = [int(decoder.read(ids).argmax())]
            if ids == [tokenizer.token_to_id("<|im_end|>")]:
                break
            print(stream.step(ids[0]) or "", end="", flush=True)
        print("\n")


if __name__ == "__main__":
    main()
