"""Generate tokens with 4-bit weights, beside onnxruntime-genai and llama.cpp, on 2 threads.

    python -m benchmarks.generation                    speed, then memory over 10,000 tokens
    python -m benchmarks.generation prepare            only make the files and compile
    python -m benchmarks.generation start              the time to a first result, with no cache
    python -m benchmarks.generation speed --prompts 128 --rounds 5 --model Qwen/Qwen2.5-0.5B

Each round is one prompt and then 48 given tokens, one at a time. Every engine has a process of its
own, and they take turns. The peers are in the extra `generation`. The exit status is 1 if an
engine's logits are not the model's.
"""

import sys

if __name__ == "__main__":
    # Each worker imports this module again, and its peak memory must not include the harness.
    from benchmarks.generation.race import main

    sys.exit(main(__doc__))
