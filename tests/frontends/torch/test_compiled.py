"""Whole modules through torch.compile and torch.export, as real compiled code."""

import subprocess
import sys
import warnings

import pytest

import tenfuse

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.models

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "intermediate_size": 64,
}


@pytest.fixture(autouse=True)
def _nothing_in_eager():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "tenfuse")
        yield


def untrained(kind, **settings):
    transformers = pytest.importorskip("transformers")
    return transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, **settings)
    ).eval()


def padded_text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[0, length // 2 :] = 0
    return {"input_ids": torch.randint(100, (batch, length)), "attention_mask": mask}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("bert", {}),
        ("llama", {"num_key_value_heads": 2, "use_cache": False}),
    ],
)
def test_text_models_at_two_sizes(kind, settings):
    model = untrained(kind, vocab_size=100, **SMALL, **settings)
    compiled = torch.compile(model, backend="tenfuse", dynamic=True)
    for shape, stance in (((2, 9), "default"), ((3, 70), "fail_on_recompile")):
        feeds = padded_text(*shape)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(**feeds)[0], model(**feeds)[0], **CLOSE)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("vit", {**SMALL, "image_size": 32, "patch_size": 8}),
        ("resnet", {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}),
    ],
)
def test_image_models_before_and_after_new_weights(kind, settings):
    model, image = untrained(kind, **settings), torch.randn(2, 3, 32, 32)
    compiled = torch.compile(model, backend="tenfuse")
    for _ in range(2):
        torch.testing.assert_close(compiled(image).to_tuple(), model(image).to_tuple(), **CLOSE)
        model.load_state_dict(untrained(kind, **settings).state_dict())


def test_an_exported_model_runs_and_keeps_its_own_weights():
    model, feeds = untrained("bert", vocab_size=100, **SMALL), padded_text(2, 9)
    free = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
    program = torch.export.export(model, (), feeds, dynamic_shapes=dict.fromkeys(feeds, free))
    compiled, feeds = tenfuse.compile(program), padded_text(1, 20)
    expected = model(**feeds).to_tuple()
    for weight in model.parameters():
        weight.zero_()
    results = compiled.run({name: x.numpy() for name, x in feeds.items()})
    torch.testing.assert_close(tuple(map(torch.from_numpy, results.values())), expected, **CLOSE)


def test_the_backend_needs_no_import_and_loads_no_onnx():
    script = (
        "import sys, torch; y = torch.compile(lambda x: x * 2, backend='tenfuse')(torch.ones(1));"
        "print(y.item(), 'tenfuse.pipeline' in sys.modules, 'onnx' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2.0 True False\n"
