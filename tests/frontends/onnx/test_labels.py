import numpy as np
import onnx
import onnxruntime
import pytest
from support.ml_models import parse
from support.onnx_text import floats

import tenfuse
from tenfuse import onnx_backend
from tenfuse.cli import main

FEEDS = {"x": floats(6, 2)}
CLASSIFIER = """label, scores = ai.onnx.ml.LinearClassifier<
    coefficients = [1.0, 0.0, 0.0, 1.0, -1.0, -1.0], intercepts = [0.0, 0.0, 0.0],
    classlabels_strings = ["ü", "3", "a"]>(x)
"""
ZIPPED = f"""g (float[n, 2] x) => (string[n] y, seq(map(string, float)) p) {{ {CLASSIFIER}
    y = Identity(label)
    p = ai.onnx.ml.ZipMap<classlabels_strings = ["ü", "3", "a"]>(scores)
}}"""
CHOSEN = """g (float[n, 2] x) => (string[n] y, seq(map(int64, float)) p) {
    best = ArgMax<axis = 1>(x)
    row = ai.onnx.ml.ArrayFeatureExtractor(classes, best)
    flat = Reshape(row, shape)
    y = Cast<to = 8>(flat)
    p = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 9]>(x)
}"""
ENCODED = """g (float[n, 2] x) => (string[n] y) {
    best = ArgMax<axis = 1, keepdims = 0>(x)
    y = ai.onnx.ml.LabelEncoder<keys_int64s = [1], values_strings = ["one"]>(best)
}"""
WEIGHTS = {"classes": np.array(["no", "yes"], object), "shape": np.array([-1])}


def comparable(outputs):
    return [
        (x.dtype, x.tolist()) if isinstance(x, np.ndarray) else [list(row.items()) for row in x]
        for x in outputs
    ]


@pytest.mark.parametrize("graph", [ZIPPED, CHOSEN, ENCODED])
def test_strings_and_maps_come_out_of_a_session_as_from_onnxruntime(graph):
    data = parse(graph, **WEIGHTS).SerializeToString()
    sessions = [x.InferenceSession(data) for x in (tenfuse, onnxruntime)]
    ours, theirs = (
        (comparable(x.run(None, FEEDS)), [(y.type, y.shape) for y in x.get_outputs()])
        for x in sessions
    )
    assert ours == theirs


def test_a_model_gives_positions_and_scores_and_its_saved_file_keeps_the_labels(tmp_path):
    onnx.save(parse(ZIPPED), source := tmp_path / "model.onnx")
    (model := tenfuse.compile(source)).save(saved := tmp_path / "model.tenfuse")
    results = model.run(FEEDS)
    assert results["y"].tolist() == results["p"].argmax(1).tolist()
    expected = comparable(onnxruntime.InferenceSession(source).run(None, FEEDS))
    assert comparable(tenfuse.InferenceSession(saved).run(None, FEEDS)) == expected
    assert comparable(onnx_backend.prepare(parse(ZIPPED)).run(FEEDS)) == expected
    assert main(["verify", str(saved), str(source)]) == 0


@pytest.mark.parametrize(
    "body",
    [
        f"{CLASSIFIER} y = Identity(label) z = Cast<to = 7>(label)",
        f"{CLASSIFIER} z = Cast<to = 7>(label) y = Cast<to = 8>(z)",
        "z = ArgMax<axis = 1, keepdims = 0>(x) y = Cast<to = 8>(z)",
    ],
)
def test_a_string_that_is_more_than_a_label_is_refused(body):
    model = parse(f"g (float[n, 2] x) => (string[n] y, int64[n] z) {{ {body} }}")
    with pytest.raises(tenfuse.UnsupportedError, match="strings"):
        tenfuse.InferenceSession(model.SerializeToString())
