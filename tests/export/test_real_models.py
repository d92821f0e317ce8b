"""Published models, exported and built as the docs say."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.exported import ARM_GCC, GCC

import tenfuse
from benchmarks.exported import code_bytes
from benchmarks.files import onnx_path
from tenfuse.cli import main

pytestmark = pytest.mark.models
RATE = 16000


@pytest.mark.parametrize(("cpu", "toolchain"), [("native", GCC), ("armv8-a", ARM_GCC)])
def test_minilm_is_small_and_passes_its_check(cpu, toolchain, tmp_path):
    short = ("batch", tenfuse.Dim("seq", typical=16))  # An emulator is slow.
    names = ("input_ids", "attention_mask", "token_type_ids")
    model = tenfuse.compile(onnx_path("minilm"), shapes=dict.fromkeys(names, short), cpu=cpu)
    model.export_c(tmp_path)
    assert "passed" in toolchain.make(tmp_path, "check")
    assert 10_000 < code_bytes(tmp_path / "libmodel.a") < 1_000_000


def syllables():
    """Quiet, then a voice of gliding pitch through the resonances of some vowels, then quiet."""
    time, sounds = np.arange(RATE // 4) / RATE, []
    for number, formants in enumerate([(730, 1090), (270, 2290), (570, 840), (530, 1840)] * 2):
        pitch = 150 - 5 * number - 90 * time
        phase = 2 * np.pi * np.cumsum(pitch) / RATE
        voice = sum(
            np.sin(k * phase) / k / (1 + ((k * pitch - centre) / 70) ** 2)
            for k in range(1, 30)
            for centre in (*formants, 2600)
        )
        sounds.append(voice / abs(voice).max() * np.sin(4 * np.pi * time) ** 0.5)
    audio = np.r_[np.zeros(RATE), *sounds, np.zeros(RATE)]
    return (12000 * audio + np.random.default_rng(0).normal(0, 20, len(audio))).astype(np.int16)


def test_audio_streams_through_silero(tmp_path):
    import onnxruntime

    source = str(onnx_path("silero_vad"))
    flags = ["--output", str(tmp_path), "--name", "vad", "--shape", "input:1x576"]
    assert main(["export", source, *flags, "--state", "state=stateN", "--cpu", "native"]) == 0
    GCC.make(tmp_path, "check")
    command = GCC.link(Path(__file__).parents[2] / "examples" / "detect_speech.c", tmp_path)
    audio = syllables()
    each, spans = (
        subprocess.check_output([*command, *words], input=audio.tobytes()).decode()
        for words in (["-v"], [])
    )

    session, wanted = onnxruntime.InferenceSession(source), []
    samples, state = np.float32(np.r_[np.zeros(64), audio / 32768]), np.zeros((2, 1, 128), "f")
    for start in range(0, len(audio) - 511, 512):
        feeds = {"input": samples[None, start : start + 576], "state": state, "sr": np.array(RATE)}
        speech, state = session.run(None, feeds)
        wanted.append(speech.item())
    np.testing.assert_allclose(list(map(float, each.split())), wanted, atol=1e-4)
    assert 0.95 < float(spans.split()[0]) < float(spans.split()[-2]) < 3.5
