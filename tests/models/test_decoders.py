"""Published decoders run on a stream as they come, and give what ONNX Runtime gives by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.onnx_text import floats

import tenfuse

pytestmark = pytest.mark.models
STATE = {"past_key_values.*": "present.*"}


def test_a_merged_encoder_decoder_keeps_all_its_state_in_place():
    import onnxruntime
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx")
    model, peer = tenfuse.compile(path, state=STATE), onnxruntime.InferenceSession(path)
    stream, outputs = model.start(), [x.name for x in model.outputs if "present." in x.name]
    names = (name.replace("present", "past_key_values") for name in outputs)
    past = dict.fromkeys(names, np.zeros((2, 6, 0, 64), np.float32))
    for number, tokens in enumerate([[50258, 50259, 50359], [50363], [440], [1723]]):
        feeds = {
            "input_ids": np.array([tokens, tokens[::-1]]),
            "encoder_hidden_states": floats(2, 1500, 384),
            "use_cache_branch": np.array([number > 0]),
        }
        logits, *present = peer.run(["logits", *outputs], feeds | past)
        past |= {name: x for name, x in zip(past, present, strict=True) if x.size}
        assert_allclose(stream.run(feeds)["logits"], logits, 0, 1e-4 * abs(logits).max())
    for name, array in stream.state().items():
        assert_allclose(array, past[name], 0, 1e-4 * abs(array).max(), strict=True)
    (variant,) = model._variants.made.values()
    slots = variant.best.artifact.state.slots
    assert [x.once for x in slots] == [".encoder." in name for name in past]
    assert all(x.axis is not None for x in slots)
