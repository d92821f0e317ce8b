"""Export a causal language model to ONNX, with its key-value cache as inputs and outputs.

    python examples/export_language_model.py HuggingFaceTB/SmolLM2-135M-Instruct smollm2.onnx

Needs torch, transformers and onnxscript. `generate_text.py` runs the result.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, DynamicCache


class Step(torch.nn.Module):
    """One step of decoding, with the cache as flat lists of tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = DynamicCache(config=self.model.config)
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        result = self.model(input_ids, attention_mask, position_ids, cache, use_cache=True)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export(repository, path):
    model = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32).eval()
    # Example sizes are distinct and above 1, or torch would fix them or take them for equal.
    tokens = torch.ones(2, 5, dtype=torch.int64)
    with torch.no_grad():
        layers = model(torch.ones(2, 7, dtype=torch.int64), use_cache=True).past_key_values.layers
    past = [x.contiguous() for layer in layers for x in (layer.keys, layer.values)]
    names = [f"{layer}.{part}" for layer in range(len(layers)) for part in ("key", "value")]
    new = {0: "batch", 1: "sequence"}
    torch.onnx.export(
        Step(model).eval(),
        (tokens, torch.ones(2, 12, dtype=torch.int64), tokens.cumsum(1) + 6, past),
        str(path),
        input_names=["input_ids", "attention_mask", "position_ids"]
        + [f"past_key_values.{name}" for name in names],
        output_names=["logits"] + [f"present.{name}" for name in names],
        dynamic_shapes=(new, {0: "batch", 1: "total"}, new, [{0: "batch", 2: "past"}] * len(past)),
        opset_version=18,
        external_data=False,
        verbose=False,
    )


if __name__ == "__main__":
    export(*sys.argv[1:])
