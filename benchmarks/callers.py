"""Libraries that call onnxruntime, each used as its own documentation has it.

    with Worker(Caller, "tenfuse", "whisper", exported("whisper")) as worker:
        tokens = worker.call("answer", "beams")

They need the extra `callers`. A library is imported only in the worker, once the engine is chosen.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contestant import time_burst
from benchmarks.files import CACHE

ENGINES = ("tenfuse", "onnxruntime")
MINILM = "Xenova/all-MiniLM-L6-v2"
EXPORTS = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
    "flan-t5": ("google/flan-t5-small", "text2text-generation-with-past"),
    "whisper": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
}
_EXPORT = """
import sys
from optimum.exporters.onnx import main_export
model, task, folder = sys.argv[1:]
merged = "speech" in task
main_export(model, folder, task, do_validation=False, no_post_process=not merged)
"""
PROMPTS = [
    "Explain to a child, in a few plain sentences, why the sky is blue in the day and red at dusk.",
    "Translate to German: The old bridge is closed.",
    "Name three rivers of Europe and the seas that they flow into.",
]
DOCUMENTS = [" ".join(PROMPTS[(n + k) % 3] for k in range(1 + n % 5)) for n in range(32)]

Uses = dict[str, Callable[[], Any]]


def exported(name: str, cache: Path = CACHE) -> Path | None:
    """The folder that optimum exports for a caller, if it needs one."""
    name = "whisper" if name == "onnx-asr" else name
    if name not in EXPORTS:
        return None
    if not (folder := cache / f"optimum-{name}").exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            command = [sys.executable, "-W", "ignore", "-c", _EXPORT, *EXPORTS[name]]
            subprocess.run([*command, draft := Path(scratch, name)], check=True)
            draft.replace(folder)
    return folder


class Caller:
    def __init__(self, engine: str, name: str, folder: Path | None, tokens: int = 32) -> None:
        if engine == "tenfuse":
            import tenfuse

            tenfuse.replace_onnxruntime()
        self._uses = CALLERS[name](folder, tokens)

    def engine(self) -> str:
        return sys.modules["onnxruntime"].InferenceSession.__module__.partition(".")[0]

    def uses(self) -> list[str]:
        return list(self._uses)

    def answer(self, use: str) -> np.ndarray:
        return np.asarray(self._uses[use]())

    def choose(self, use: str) -> None:
        self._chosen = self._uses[use]

    def burst(self, seconds: float) -> float:
        return time_burst(self._chosen, seconds)


def _fastembed(*_: object) -> Uses:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), 384)
    model = TextEmbedding(MINILM, cache_dir=str(CACHE / "fastembed"))
    return _embeddings(lambda texts: list(model.embed(texts)))


def _sentence_transformers(*_: object) -> Uses:
    from sentence_transformers import SentenceTransformer

    files = {"file_name": "onnx/model.onnx"}
    return _embeddings(SentenceTransformer(MINILM, backend="onnx", model_kwargs=files).encode)


def _embeddings(embed: Callable[[list[str]], Any]) -> Uses:
    return {"one query": partial(embed, PROMPTS[:1]), "32 documents": partial(embed, DOCUMENTS)}


def _text_model(kind: str, side: str, folder: Path, tokens: int, **options: Any) -> Uses:
    import optimum.onnxruntime
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side=side)
    model = getattr(optimum.onnxruntime, kind).from_pretrained(folder, **options)
    encode = partial(tokenizer, padding=True, return_tensors="pt")
    return _generations(model, encode, PROMPTS, tokens)


def _whisper(folder: Path, tokens: int) -> Uses:
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoFeatureExtractor

    extractor = AutoFeatureExtractor.from_pretrained(folder)
    model = ORTModelForSpeechSeq2Seq.from_pretrained(folder)
    model.generation_config.update(language="en", task="transcribe", forced_decoder_ids=None)
    encode = partial(
        extractor, sampling_rate=16000, return_tensors="pt", return_attention_mask=True
    )
    return _generations(model, encode, _sounds(), tokens)


def _generations(model: Any, encode: Callable[..., Any], inputs: list[Any], tokens: int) -> Uses:
    """Each gives just `tokens` new ones, so that the engines do equal work."""

    def generate(count: int, bound: bool = False, **options: Any) -> Any:
        model.use_io_binding = bound
        limits = {"min_new_tokens": tokens, "max_new_tokens": tokens, "do_sample": False}
        return model.generate(**encode(inputs[:count]), **limits, **options)

    uses = {
        "greedy": partial(generate, 1),
        "padded batch of 3": partial(generate, 3),
        "3 beams": partial(generate, 1, num_beams=3),
    }
    binds = model.config.model_type != "t5"
    return uses | ({"greedy, with IOBinding": partial(generate, 1, bound=True)} if binds else {})


def _onnx_asr(folder: Path, _: int) -> Uses:
    import onnx_asr

    model = onnx_asr.load_model("whisper", folder)
    return {"one sound": partial(model.recognize, _sounds()[0], language="en")}


def _sounds() -> list[np.ndarray]:
    """Rising tones of different lengths."""
    times = [np.arange(seconds * 16000) / 16000 for seconds in (5, 2, 3)]
    return [np.float32(0.3 * np.sin(2 * np.pi * (200 + 60 * t) * t)) for t in times]


CALLERS: dict[str, Callable[..., Uses]] = {
    "fastembed": _fastembed,
    "sentence-transformers": _sentence_transformers,
    "smollm2": partial(_text_model, "ORTModelForCausalLM", "left"),
    # optimum takes this model's heads for wider than they are. So with either engine it can use
    # neither the merged decoder nor an IOBinding.
    "flan-t5": partial(_text_model, "ORTModelForSeq2SeqLM", "right", use_merged=False),
    "whisper": _whisper,
    "onnx-asr": _onnx_asr,
}
