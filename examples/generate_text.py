"""Continue a text with SmolLM2, one token at a time, with a key-value cache.

    python examples/export_language_model.py HuggingFaceTB/SmolLM2-135M-Instruct smollm2.onnx
    python examples/generate_text.py smollm2.onnx "The three primary colors are"

Needs huggingface-hub and tokenizers.
"""

import sys
from itertools import islice, takewhile

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tenfuse

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 32


def generate(model, prompt):
    """Yield the likeliest next token, without end. The first step has an empty cache."""
    cache = {
        port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), port.dtype)
        for port in model.inputs
        if port.name.startswith("past_key_values")
    }
    tokens, seen = prompt, 0
    while True:
        feeds = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, seen + len(tokens)), np.int64),
            "position_ids": seen + np.arange(len(tokens))[None],
        }
        logits, *present = model.run(feeds | cache).values()
        cache = dict(zip(cache, present, strict=True))
        tokens, seen = [int(logits[0, -1].argmax())], seen + len(tokens)
        yield tokens[0]


def main(path, text):
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    # Sizes stay free, but the kernels are tuned for one new token at a time.
    step = ("batch", tenfuse.Dim("sequence", typical=1))
    model = tenfuse.compile(path, shapes={"input_ids": step, "position_ids": step})
    end = tokenizer.token_to_id("<|im_end|>")
    tokens = takewhile(lambda token: token != end, generate(model, tokenizer.encode(text).ids))
    print(text + tokenizer.decode(list(islice(tokens, NEW_TOKENS))))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
