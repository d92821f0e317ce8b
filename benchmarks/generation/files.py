"""A Hugging Face model in 4 bits: as onnxruntime-genai's builder writes it, and as Q4_0 in GGUF.

Both are made on first use. Every matrix has 4 bits in both, the embedding too.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.files import CACHE

_DOWNLOADED = "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"
# llama.cpp's name for each kind of model.
_ARCHITECTURES = {"llama": "LLAMA", "mistral": "LLAMA", "qwen2": "QWEN2", "qwen3": "QWEN3"}


def onnx_folder(name: str) -> Path:
    def build(folder: Path) -> None:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", _source(name)]
        builder += ["-o", folder, "-c", folder.with_name("cache"), "-p", "int4", "-e", "cpu"]
        builder += ["--extra_options", "prune_lm_head=true"]
        subprocess.run(builder, check=True, stdout=sys.stderr)

    return made(name, "onnx", build)


def gguf_path(name: str) -> Path:
    return made(name, "model.gguf", lambda path: _write_gguf(_source(name), path))


def made(name: str, file: str, make: Callable[[Path], None]) -> Path:
    path = CACHE / "generation" / re.sub(r"[^\w.-]+", "--", name).strip(".-") / file
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            make(draft := Path(folder, file))
            draft.replace(path)
    return path


def _source(name: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    if Path(name).is_dir():
        return Path(name)
    try:
        index = Path(hf_hub_download(name, "model.safetensors.index.json"))
        weights = set(json.loads(index.read_text())["weight_map"].values())
    except EntryNotFoundError:
        weights = {"model.safetensors"}
    *_, last = (hf_hub_download(name, file) for file in (*_DOWNLOADED, *weights))
    return Path(last).parent


def _write_gguf(source: Path, path: Path) -> None:
    """With no vocabulary, since the tokens are given."""
    import gguf

    config = json.loads((source / "config.json").read_text())
    if config["model_type"] not in _ARCHITECTURES:
        raise ValueError(f"{config['model_type']!r} is none of {', '.join(_ARCHITECTURES)}")
    architecture = gguf.MODEL_ARCH[_ARCHITECTURES[config["model_type"]]]
    heads = config["num_attention_heads"]
    features = config.get("head_dim") or config["hidden_size"] // heads
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads", heads))
    writer.add_key_length(features)
    writer.add_value_length(features)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base((config.get("rope_parameters") or config).get("rope_theta", 1e4))
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for name, array in _tensors(source):
        if architecture == gguf.MODEL_ARCH.LLAMA and re.search(r"[qk]_proj", name):
            # It turns neighbours, where Hugging Face turns one feature from each half.
            halves = array.reshape(-1, 2, features // 2, *array.shape[1:])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        kind = gguf.GGMLQuantizationType["Q4_0" if array.ndim == 2 else "F32"]
        if own := names.get_name(name, try_suffixes=(".weight", ".bias")):
            writer.add_tensor(own, gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(source: Path) -> Iterator[tuple[str, np.ndarray]]:
    from safetensors import safe_open

    for path in sorted(source.glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118 (it is no mapping)
                yield name, file.get_tensor(name).float().numpy()
