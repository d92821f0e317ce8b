"""What is measured: each program, and seeded inputs for it.

    WORKLOADS["minilm:1x128"].feeds()    {"input_ids": ..., "attention_mask": ..., ...}
    at("minilm", 3, 33)                  the same program at another batch and sequence length

Importing this needs only NumPy.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial

import numpy as np

from benchmarks import published

Feeds = dict[str, np.ndarray]
Shape = tuple[int, ...]
Draw = Callable[[np.random.Generator, Shape], np.ndarray]


def _normal(random: np.random.Generator, shape: Shape) -> np.ndarray:
    return random.standard_normal(shape, dtype=np.float32)


def _fraction(random: np.random.Generator, shape: Shape) -> np.ndarray:
    return random.random(shape, dtype=np.float32)


def _mostly_true(random: np.random.Generator, shape: Shape) -> np.ndarray:
    return random.random(shape) < 0.8


def _integers(low: int, high: int, random: np.random.Generator, shape: Shape) -> np.ndarray:
    return random.integers(low, high, shape, dtype=np.int64)


def _bytes(random: np.random.Generator, shape: Shape) -> np.ndarray:
    return _integers(0, 256, random, shape).astype(np.int32)


def _fixed(value: np.ndarray, random: np.random.Generator, shape: Shape) -> np.ndarray:
    return value


def _page(random: np.random.Generator, shape: Shape) -> np.ndarray:
    """Lines of dark marks on white. In plain noise a detector of text finds only zeros."""
    batch, channels, height, width = shape
    marks = random.random((batch, 1, height // 2 + 1, width // 2 + 1)) < 0.35
    rows, columns = np.arange(height)[:, None], np.arange(width)
    ink = marks[:, :, rows // 2, columns // 2] & (rows % 48 // 16 == 1) & (columns % 14 < 10)
    return np.where(ink, -1, 1).astype(np.float32).repeat(channels, 1)


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int | str, ...]
    draw: Draw = _normal


@dataclass(frozen=True)
class Source:
    """One program, and so one ONNX file."""

    name: str
    inputs: tuple[Input, ...]
    _: KW_ONLY
    outputs: tuple[str, ...] = ("y",)
    tolerance: float = 1e-4
    """How far an engine's output may be from the reference, as a share of the largest value."""

    def feeds(self, sizes: Mapping[str, int]) -> Feeds:
        random = np.random.default_rng(0)
        return {
            item.name: item.draw(
                random, tuple(sizes[size] if isinstance(size, str) else size for size in item.shape)
            )
            for item in self.inputs
        }


@dataclass(frozen=True, kw_only=True)
class Chain(Source):
    """A class of `chains.py`."""

    flops: int = 0
    """The floating-point operations that its matrix products cannot avoid."""


@dataclass(frozen=True, kw_only=True)
class Network(Source):
    """A pretrained model, which the class `loader` of transformers reads from `repository`."""

    repository: str
    loader: str = "AutoModel"
    part: str = ""
    old_exporter: bool = False
    published: tuple[str, str] | None = None
    """The repository and file of an ONNX version, which is then used unmodified."""
    quantized: bool = False
    """Only the published file is, so torch cannot run the same program."""
    config: tuple[tuple[str, object], ...] = ()
    """If given, the model is built from these with seeded weights, and nothing is downloaded."""


@dataclass(frozen=True, kw_only=True)
class Family(Source):
    """A function of `families.py`."""

    old_exporter: bool = False


@dataclass(frozen=True, kw_only=True)
class Published(Source):
    """An ONNX file as it comes, with no torch module. `obtain` writes it to a path."""

    obtain: Callable[..., None]
    made_from: tuple[str, ...] = ()
    """The sources whose files `obtain` takes first."""


@dataclass(frozen=True, kw_only=True)
class Decoder(Published):
    """Its mask covers the cached tokens and the new ones, whose positions follow on."""

    def feeds(self, sizes: Mapping[str, int]) -> Feeds:
        total = sizes["past"] + sizes["sequence"]
        positions = np.tile(np.arange(sizes["past"], total), (sizes["batch"], 1))
        return super().feeds({**sizes, "total": total}) | {"position_ids": positions}


@dataclass(frozen=True)
class Workload:
    """A program at one size."""

    source: Source
    sizes: Mapping[str, int] = field(default_factory=dict)

    @property
    def name(self) -> str:
        sizes = "x".join(map(str, self.sizes.values()))
        return f"{self.source.name}:{sizes}" if sizes else self.source.name

    def feeds(self) -> Feeds:
        return self.source.feeds(self.sizes)

    def shapes(self) -> dict[str, Shape]:
        return {name: array.shape for name, array in self.feeds().items()}


def _alike(names: str, *shape: int) -> tuple[Input, ...]:
    return tuple(Input(name, shape) for name in names.split())


_CHAINS = (
    Chain("add_layernorm", _alike("x residual", 4096, 1024)),
    Chain(
        "masked_softmax",
        (Input("x", (4, 12, 384, 384)), Input("mask", (4, 1, 1, 384), _mostly_true)),
    ),
    Chain("rmsnorm_rope", (Input("x", (2, 16, 1024, 128)), *_alike("cos sin", 1024, 128))),
    Chain("swiglu", _alike("x", 1024, 8192)),
    Chain(
        "adam",
        (*_alike("parameter gradient first", 2048, 1024), Input("second", (2048, 1024), _fraction)),
        outputs=("new_parameter", "new_first", "new_second"),
    ),
    Chain(
        "cross_entropy",
        (Input("x", (256, 32000)), Input("label", (256,), partial(_integers, 0, 32000))),
    ),
    Chain("groupnorm_silu", _alike("x", 2, 320, 64, 64)),
    Chain("psum", _alike("x", 4096, 1024)),
    Chain("attention", _alike("q k v", 1, 8, 2048, 64), flops=4 * 8 * 2048 * 2048 * 64),
)

# Variations that no engine has a pattern for. They show whether fusion is general.
_HELD_OUT = (
    Chain("capped_attention", _alike("q k v", 2, 6, 1024, 64), flops=4 * 12 * 1024 * 1024 * 64),
    Chain(
        "windowed_attention",
        _alike("q k v", 1, 8, 1536, 64),
        flops=4 * 8 * 64 * sum(min(query + 1, 256) for query in range(1536)),
    ),
    Chain("deviation_norm", _alike("x", 3000, 1536)),
    Chain("geglu", _alike("x", 1500, 5120)),
)

_SEARCH = Chain(
    "nearest_neighbor",
    (Input("queries", (512, 32)), Input("points", (4096, 32))),
    flops=3 * 512 * 4096 * 32,
)

_TEXT = (
    Input("input_ids", ("batch", "sequence"), partial(_integers, 1000, 30000)),
    Input("attention_mask", ("batch", "sequence"), partial(_integers, 1, 2)),
)
_IMAGE = _alike("pixel_values", 1, 3, 224, 224)
_CLASSIFIER = "AutoModelForImageClassification"
_MINILM = Network(
    "minilm",
    (*_TEXT, Input("token_type_ids", ("batch", "sequence"), partial(_integers, 0, 1))),
    repository="sentence-transformers/all-MiniLM-L6-v2",
    published=("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
)
_NETWORKS = (
    _MINILM,
    replace(
        _MINILM,
        name="minilm_int8",
        published=("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
        quantized=True,
        # A last-bit difference moves an activation by a whole quantization step.
        tolerance=0.1,
    ),
    replace(_MINILM, name="minilm_old_exporter", published=None, old_exporter=True),
    replace(_MINILM, name="minilm_new_exporter", published=None),
    Network("distilgpt2", _TEXT, repository="distilbert/distilgpt2"),
    Network("smollm2", _TEXT, repository="HuggingFaceTB/SmolLM2-135M-Instruct"),
    Network("vit", _IMAGE, repository="google/vit-base-patch16-224", loader=_CLASSIFIER),
    Network("resnet50", _IMAGE, repository="microsoft/resnet-50", loader=_CLASSIFIER),
    Network(
        "whisper_encoder",
        _alike("input_features", 1, 80, 3000),
        repository="openai/whisper-tiny",
        part="encoder",
    ),
)

_SEEDED = (
    replace(
        _MINILM,
        name="minilm_seeded",
        published=None,
        config=(
            ("model_type", "bert"),
            ("hidden_size", 384),
            ("intermediate_size", 1536),
            ("num_hidden_layers", 6),
        ),
    ),
    Network(
        "resnet50_seeded",
        _IMAGE,
        repository="microsoft/resnet-50",
        loader=_CLASSIFIER,
        config=(("model_type", "resnet"), ("num_labels", 1000)),
        # Batch norms that are fitted to one image magnify rounding, to 4e-5 between plain sums.
        tolerance=1e-3,
    ),
)

_NODES = partial(_integers, 0, 20_000)
_FAMILIES = (
    Family("efficientnet", _IMAGE, tolerance=1e-3),
    Family("regnet", _IMAGE, tolerance=1e-3),
    Family("segformer", _alike("pixel_values", 1, 3, 512, 512)),
    Family("deberta", _TEXT, old_exporter=True),
    Family("conformer", _alike("input_values", 1, 32_000), old_exporter=True),
    Family("lstm", _alike("x", 1, 200, 128), old_exporter=True),
    Family("unet", _alike("x", 1, 3, 128, 128)),
    Family(
        "graph_network",
        (
            Input("x", (20_000, 64)),
            Input("senders", (200_000,), _NODES),
            Input("receivers", (200_000,), _NODES),
        ),
    ),
)

_OCR = partial(published.from_wheel, "rapidocr-onnxruntime==1.4.4")
_OCR_INPUTS = (Input("x", ("batch", 3, "height", "width"), _page),)
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_CACHE_NAMES = [f"{layer}.{part}" for layer in range(30) for part in ("key", "value")]
_PUBLISHED = (
    Published(
        "magika",
        (Input("bytes", ("batch", 2048), _bytes),),
        obtain=partial(
            published.from_wheel, "magika==0.6.3", "magika/models/standard_v3_3/model.onnx"
        ),
    ),
    Published(
        "ocr_detector",
        _OCR_INPUTS,
        obtain=partial(_OCR, "rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx"),
    ),
    Published(
        "ocr_recognizer",
        _OCR_INPUTS,
        obtain=partial(_OCR, "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx"),
    ),
    Published(
        "minilm_optimized",
        _MINILM.inputs,
        obtain=published.optimized_bert,
        made_from=("minilm",),
    ),
    Decoder(
        "smollm2_cached",
        (
            _TEXT[0],
            replace(_TEXT[1], shape=("batch", "total")),
            Input("position_ids", ("batch", "sequence")),
            *(Input(f"past_key_values.{name}", ("batch", 3, "past", 64)) for name in _CACHE_NAMES),
        ),
        obtain=partial(published.with_cache, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ),
    Published(
        "silero_vad",
        (
            Input("input", ("batch", 576)),
            Input("state", (2, "batch", 128)),
            Input("sr", (), partial(_fixed, np.array(16000))),
        ),
        obtain=partial(published.from_wheel, "silero-vad==6.3", "silero_vad/data/silero_vad.onnx"),
    ),
    Published(
        "piper",
        (
            Input("input", (1, 100), partial(_integers, 3, 130)),
            Input("input_lengths", (1,), partial(_integers, 100, 101)),
            # No noise, since no two engines draw the same numbers.
            Input("scales", (3,), partial(_fixed, np.array([0, 1, 0], np.float32))),
        ),
        obtain=partial(published.from_hub, "rhasspy/piper-voices", _VOICE),
        tolerance=1e-3,
    ),
)

SOURCES: dict[str, Source] = {
    item.name: item
    for item in (*_CHAINS, *_HELD_OUT, _SEARCH, *_NETWORKS, *_SEEDED, *_FAMILIES, *_PUBLISHED)
}


def at(name: str, batch: int, sequence: int) -> Workload:
    return Workload(SOURCES[name], {"batch": batch, "sequence": sequence})


GROUPS: dict[str, tuple[Workload, ...]] = {
    "chains": tuple(map(Workload, _CHAINS)),
    "held-out": tuple(map(Workload, _HELD_OUT)),
    "search": (Workload(_SEARCH),),
    "models": (
        at("minilm", 1, 16),
        at("minilm", 1, 128),
        at("minilm", 8, 256),
        at("distilgpt2", 1, 128),
        at("smollm2", 1, 128),
        at("smollm2", 1, 1),
        *(Workload(SOURCES[name]) for name in ("vit", "resnet50", "whisper_encoder")),
    ),
    "families": tuple(at(x.name, 1, 128) if x.inputs == _TEXT else Workload(x) for x in _FAMILIES),
    "int8": (at("minilm_int8", 1, 128),),
    "published": (
        Workload(SOURCES["magika"], {"batch": 1}),
        Workload(SOURCES["ocr_detector"], {"batch": 1, "height": 640, "width": 480}),
        Workload(SOURCES["ocr_recognizer"], {"batch": 1, "height": 48, "width": 320}),
        at("minilm_optimized", 1, 128),
        Workload(SOURCES["smollm2_cached"], {"batch": 1, "sequence": 1, "past": 128}),
        Workload(SOURCES["smollm2_cached"], {"batch": 1, "sequence": 1, "past": 2048}),
        Workload(SOURCES["silero_vad"], {"batch": 1}),
        Workload(SOURCES["piper"]),
    ),
    "exporters": (at("minilm_old_exporter", 1, 128), at("minilm_new_exporter", 1, 128)),
}
WORKLOADS = {workload.name: workload for group in GROUPS.values() for workload in group}
# For a machine with no network. They are in no group, since they time as the pretrained ones do.
SEEDED = (at("minilm_seeded", 1, 128), at("minilm_seeded", 8, 256), Workload(_SEEDED[1]))
