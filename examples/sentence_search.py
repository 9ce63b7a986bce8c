"""Find the sentences nearest in meaning to a question, with MiniLM.

    pip install huggingface_hub "tokenizers>=1"
    python examples/sentence_search.py "How do I keep bread fresh?" [SENTENCES.txt]

The first run downloads all-MiniLM-L6-v2 (90 MB), by the Sentence Transformers project, under Apache 2.0.
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

import opdock

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH = 32
SENTENCES = [
    "Store a loaf in a paper bag at room temperature.",
    "The night train to Vienna leaves at half past eight.",
    "A flat tyre can be patched in ten minutes.",
    "Tomatoes need six hours of sun a day.",
    "Back up your files before you upgrade the system.",
    "Sourdough freezes well if you slice it first.",
]


class Encoder:
    def __init__(self):
        self.session = opdock.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
        tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = Padding(), Truncation(256)
        self.tokenizer = tokenizer.compile()

    def __call__(self, sentences):
        """A unit vector for each sentence: the direction of the mean of its tokens' vectors."""
        encodings = self.tokenizer.encode_batch(sentences)
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (tokens,) = self.session.run(None, feeds)
        sums = (tokens * mask[..., None]).sum(1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description="Find the sentences nearest in meaning to a question.")
    parser.add_argument("question")
    parser.add_argument("file", nargs="?", type=Path, help="one sentence a line")
    arguments = parser.parse_args()
    lines = arguments.file.read_text("utf-8-sig").splitlines() if arguments.file else SENTENCES
    texts = [arguments.question, *filter(str.strip, lines)]
    encode = Encoder()
    vectors = np.concatenate([encode(texts[start : start + BATCH]) for start in range(0, len(texts), BATCH)])
    for similarity, sentence in sorted(zip(vectors[1:] @ vectors[0], texts[1:]), reverse=True)[:3]:
        print(f"{similarity:.2f}  {sentence}")


if __name__ == "__main__":
    main()
