import os

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper
from support.onnx_text import floats, parse, run

import tenfuse
from tenfuse import Error, InputError, ModelError
from tenfuse.frontends.onnx import import_onnx
from tenfuse.ir import graph as g

W = floats(64, 48)
X = floats(64, 48, seed=1)


def adder():
    return parse("(float[64, 48] x) => (float[64, 48] y) { y = Add(x, w) }", w=W)


def save_external(path, location="weights.bin"):
    onnx.save(adder(), path, save_as_external_data=True, location=location)
    return path


def point_at(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


def weights_of(source):
    nodes = import_onnx(source).nodes
    return next(node.primitive.array for node in nodes if isinstance(node.primitive, g.Constant))


def test_a_path_bytes_and_a_message_give_the_same(tmp_path):
    path = tmp_path / "模型 é.onnx"
    onnx.save(adder(), path)
    for source in (path, str(path), path.read_bytes(), bytearray(path.read_bytes()), adder()):
        assert_array_equal(run(source, x=X), X + W)
        assert weights_of(source).flags.aligned


def test_embedded_weights_outlive_their_file(tmp_path):
    onnx.save(adder(), path := tmp_path / "model.onnx")
    weights = weights_of(path)
    path.write_bytes(b"")
    assert_array_equal(weights, W)


def test_external_weights_are_mapped_not_copied(tmp_path):
    weights = weights_of(save_external(tmp_path / "model.onnx"))
    with open(tmp_path / "weights.bin", "r+b") as file:
        file.write(np.float32(7).tobytes())
    assert weights[0, 0] == 7


def test_external_weights_beyond_two_gigabytes_into_their_file(tmp_path):
    path, offset = save_external(tmp_path / "model.onnx"), 5 << 30
    with open(tmp_path / "weights.bin", "wb") as file:
        file.seek(offset)
        file.write(W.tobytes())
    point_at(path, offset=str(offset))
    assert_array_equal(run(path, x=X), X + W)


def test_the_links_of_a_hugging_face_cache_are_followed(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir(), snapshot.mkdir(parents=True)
    save_external(blobs / "a1", "model.onnx_data")
    (blobs / "model.onnx_data").rename(blobs / "b2")
    (snapshot / "model.onnx").symlink_to("../../blobs/a1")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/b2")
    assert_array_equal(run(snapshot / "model.onnx", x=X), X + W)


@pytest.mark.parametrize("location", ["../other.bin", "a/../../other.bin", "{}", "link", "..\\x"])
def test_weights_outside_the_folder_are_refused(tmp_path, location):
    (folder := tmp_path / "model").mkdir()
    (outside := tmp_path / "other.bin").write_bytes(W.tobytes())
    (folder / "link").symlink_to(outside)
    point_at(path := save_external(folder / "model.onnx"), location=location.format(outside))
    with pytest.raises(ModelError, match="outside the model's folder"):
        import_onnx(path)


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90387630\n"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (POINTER, "Git LFS pointer"),
        (adder().SerializeToString()[:9000], "cut off"),
        (adder().SerializeToString()[:20], "cut off"),
        (b"<!DOCTYPE html><html>Not found</html>", "not ONNX"),
        (b"\x08\x09", "no ONNX graph"),
    ],
    ids=["empty", "pointer", "cut in a weight", "cut early", "web page", "no graph"],
)
def test_a_bad_file_is_named_for_what_it_is(tmp_path, data, cause):
    (path := tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(ModelError, match=cause):
        import_onnx(path)


def test_what_is_no_file_is_refused(tmp_path):
    with pytest.raises(ModelError, match="No such file"):
        import_onnx(tmp_path / "missing.onnx")
    with pytest.raises(ModelError, match="directory"):
        import_onnx(tmp_path)
    with pytest.raises(InputError, match="not int"):
        import_onnx(3)


def test_a_bad_weights_file_is_named_for_what_it_is(tmp_path):
    path, weights = save_external(tmp_path / "model.onnx"), tmp_path / "weights.bin"
    with pytest.raises(ModelError, match="Give the model as a path"):
        import_onnx(path.read_bytes())
    os.truncate(weights, 100)
    with pytest.raises(ModelError, match=r"weights\.bin is cut off"):
        import_onnx(path)
    weights.write_bytes(POINTER)
    with pytest.raises(ModelError, match=r"weights\.bin is a Git LFS pointer"):
        import_onnx(path)
    weights.unlink()
    with pytest.raises(ModelError, match=r"weights\.bin is missing"):
        import_onnx(path)


@pytest.mark.parametrize("dims", [[64, 49], [1 << 40, 1 << 40], [-64, -48]])
def test_a_weight_whose_shape_belies_its_bytes_is_refused(dims):
    model = adder()
    model.graph.initializer[0].dims[:] = dims
    for source in (model, model.SerializeToString()):
        with pytest.raises(ModelError, match="'w' is damaged"):
            import_onnx(source)


def test_a_sparse_initializer_is_made_dense():
    model = parse("(float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.float32([5, 6]), "w")
    places = numpy_helper.from_array(np.int64([[0, 1], [1, 0]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 2]))
    assert_array_equal(run(model, x=np.ones((2, 2), np.float32)), [[1, 6], [7, 1]])


def test_four_bit_weights_can_be_dequantized_but_not_quantized_to():
    def model_with(node):
        model = parse(f"(float x) => (float[n] y) {{ y = {node} }}", 21)
        values = np.resize([-8, 7, 3], 9001).astype(helper.tensor_dtype_to_np_dtype(22))
        model.graph.initializer.append(numpy_helper.from_array(values, "w"))
        return model.SerializeToString()

    y = run(model_with("DequantizeLinear(w, x)"), x=np.float32(0.5))
    assert_array_equal(y, np.resize([-4, 3.5, 1.5], 9001))
    with pytest.raises(Error, match="int4"):
        import_onnx(model_with("QuantizeLinear(x, x, w)"))


def test_a_damaged_byte_anywhere_gives_a_graph_or_an_error():
    data = parse(
        """(float[n, 4] x, bool c) => (float[n, 2] y) <int64[2] s = {0, -1}, int64[1] i = {1}> {
            [first] r = Reshape(x, s)
            t = Transpose<perm = [1, 0]>(r)
            a, b = Split<num_outputs = 2>(t)
            m = Gemm<transA = 1>(a, w)
            k = Gather<axis = 1>(m, i)
            z = Cast<to = 1>(c)
            y = Sum(m, k, z)
        }""",
        w=floats(2, 2),
    ).SerializeToString()
    refused = 0
    for position in range(len(data)):
        for flip in (0x01, 0x80, 0x0F):
            damaged = bytearray(data)
            damaged[position] ^= flip
            try:
                import_onnx(damaged).verify()
            except Error:
                refused += 1
    assert len(data) < refused < 3 * len(data)


@pytest.mark.parametrize("padding", range(4))
def test_a_model_outlives_the_file_that_its_large_weights_were_mapped_from(tmp_path, padding):
    w = np.random.default_rng(0).standard_normal((160, 128), np.float32)
    nodes = "p = MatMul(x, w)\n g = Gather(w, i)\n y = Add(p, g)"
    proto = parse(f"(float[2, 160] x, int64[2] i) => (float[] y) {{ {nodes} }}", w=w)
    proto.producer_name = "x" * padding  # which moves the weights to each alignment
    onnx.save(proto, path := tmp_path / "model.onnx")
    model = tenfuse.compile(path)
    path.write_bytes(b"")
    x = np.eye(2, 160, dtype=np.float32)
    assert_array_equal(model.run({"x": x, "i": np.array([5, 6])})["y"], w[:2] + w[5:7])
