"""Rank sentences by how close they are to the first, with MiniLM's published ONNX file.

    python examples/embed_sentences.py "A cat naps." "Stocks fell." "The kitten is asleep."

Needs huggingface-hub and tokenizers.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tenfuse

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def embed(sentences):
    """One vector of length 1 for each sentence."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(sentences)
    tokens = np.array([each.ids for each in encodings])
    mask = np.array([each.attention_mask for each in encodings])

    # One compile serves every batch size and sentence length.
    model = tenfuse.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    feeds = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
    vectors = (model.run(feeds)["last_hidden_state"] * mask[..., None]).sum(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main(*sentences):
    first, *others = embed(sentences)
    for closeness, sentence in sorted(zip(others @ first, sentences[1:], strict=True))[::-1]:
        print(f"{closeness:6.3f}  {sentence}")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
