"""Published files, as they come, against ONNX Runtime. Each is compiled once for all its sizes."""

import numpy as np
import onnx
import onnxruntime
import pytest

import tenfuse
from benchmarks.files import onnx_path
from benchmarks.race import relative_error
from benchmarks.workloads import SOURCES

pytestmark = pytest.mark.models

_TEXTS = [{"batch": 1, "sequence": 128}, {"batch": 3, "sequence": 7}]
SIZES = {
    "magika": [{"batch": 1}, {"batch": 3}],
    "ocr_detector": [
        {"batch": 1, "height": 96, "width": 160},
        {"batch": 2, "height": 128, "width": 64},
    ],
    "minilm_int8": _TEXTS,
    "minilm_optimized": _TEXTS,
}


def session(name):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(onnx_path(name), options)


@pytest.mark.parametrize("name", SIZES)
def test_agrees_with_onnx_runtime(name):
    model, reference = tenfuse.compile(onnx_path(name)), session(name)
    for sizes in SIZES[name]:
        feeds = SOURCES[name].feeds(sizes)
        if "attention_mask" in feeds:
            feeds["attention_mask"][-1, -3:] = 0
        error = relative_error(list(model.run(feeds).values()), reference.run(None, feeds))
        assert error <= SOURCES[name].tolerance, sizes


def test_one_compile_of_minilm_serves_every_shape_with_padded_masks():
    model, reference = tenfuse.compile(onnx_path("minilm")), session("minilm")
    for batch, sequence in ((1, 1), (1, 7), (3, 33), (2, 128), (1, 512)):
        feeds = SOURCES["minilm"].feeds({"batch": batch, "sequence": sequence})
        feeds["attention_mask"][-1, sequence - sequence // 3 :] = 0
        assert relative_error(list(model.run(feeds).values()), reference.run(None, feeds)) <= 1e-4


def test_the_recognizer_reads_lines_of_any_width():
    from PIL import Image, ImageDraw

    path = onnx_path("ocr_recognizer")
    (letters,) = (
        entry.value for entry in onnx.load(path).metadata_props if entry.key == "character"
    )
    alphabet = ["", *letters.splitlines(), " "]
    model, reference = tenfuse.compile(path), session("ocr_recognizer")
    for text, width in [("Kernel", 131), ("Workspace2048", 320)]:
        picture = Image.new("RGB", (width, 48), "white")
        ImageDraw.Draw(picture).text((6, 4), text, "black", font_size=34)
        feeds = {"x": (np.float32(picture) / 127.5 - 1).transpose(2, 0, 1)[None]}
        (scores,) = model.run(feeds).values()
        assert relative_error([scores], reference.run(None, feeds)) <= 1e-4
        best = scores[0].argmax(axis=1)
        assert "".join(alphabet[n] for n in best[np.diff(best, prepend=0) != 0]) == text


def test_silero_follows_a_stream_at_both_rates_from_one_compile():
    model, reference = tenfuse.compile(onnx_path("silero_vad")), session("silero_vad")
    random = np.random.default_rng(0)
    for rate, batch, samples in [(16000, 1, 576), (8000, 3, 288)]:
        state = np.zeros((2, batch, 128), np.float32)
        for _ in range(5):
            sound = random.uniform(-1, 1, (batch, samples)).astype(np.float32)
            feeds = {"input": sound, "state": state, "sr": np.array(rate)}
            chance, state = model.run(feeds).values()
            assert relative_error([chance, state], reference.run(None, feeds)) <= 1e-4
    assert len(model._variants.made) == 1


def test_piper_speaks_for_as_long_as_it_predicts():
    model, reference = tenfuse.compile(onnx_path("piper")), session("piper")
    for phonemes, slowness in [(100, 1), (13, 1.5)]:
        feeds = SOURCES["piper"].feeds({})
        feeds["input"], feeds["input_lengths"][0] = feeds["input"][:, :phonemes], phonemes
        feeds["scales"][1] = slowness
        (sound,), (expected,) = model.run(feeds).values(), reference.run(None, feeds)
        assert sound.shape == expected.shape
        assert relative_error([sound], [expected]) <= SOURCES["piper"].tolerance
    assert len(model._variants.made) == 1
    assert model.explain().planned_at_run_time_from is not None


def test_the_optimized_file_has_the_operators_that_it_is_here_for():
    nodes = onnx.load(onnx_path("minilm_optimized")).graph.node
    found = {node.op_type for node in nodes if node.domain == "com.microsoft"}
    assert found >= {"Attention", "SkipLayerNormalization", "EmbedLayerNormalization"}
