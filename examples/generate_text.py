"""Chat with SmolLM2. A stream keeps the key-value cache, so each turn feeds only its new tokens.

    python examples/export_language_model.py HuggingFaceTB/SmolLM2-135M-Instruct smollm2.onnx
    python examples/generate_text.py smollm2.onnx

It answers each line of its input. The 4-bit file of onnxruntime-genai's builder works too.
Needs huggingface-hub and tokenizers.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tenfuse

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful assistant."
MOST_TOKENS = 256


def main(path):
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    model = tenfuse.compile(path, state={"past_key_values.*": "present.*"})
    positioned = any(port.name == "position_ids" for port in model.inputs)
    stream, seen = model.start(), 0
    tokens = tokenizer.encode(f"<|im_start|>system\n{SYSTEM}").ids  # those yet to be fed
    for line in sys.stdin:
        turn = f"<|im_end|>\n<|im_start|>user\n{line.strip()}<|im_end|>\n<|im_start|>assistant\n"
        tokens, text = tokens + tokenizer.encode(turn).ids, DecodeStream()
        for _ in range(MOST_TOKENS):
            seen += len(tokens)
            feeds = {"input_ids": [tokens], "attention_mask": np.ones((1, seen), np.int64)}
            if positioned:
                feeds["position_ids"] = np.arange(seen - len(tokens), seen)[None]
            tokens = [int(stream.run(feeds)["logits"][0, -1].argmax())]
            if tokens == [tokenizer.token_to_id("<|im_end|>")]:
                tokens = []
                break
            print(text.step(tokenizer, tokens[0]) or "", end="", flush=True)
        print()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
