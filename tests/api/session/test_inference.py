import json
import pickle
import queue
import signal
import threading

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from onnxruntime.capi import onnxruntime_pybind11_state as theirs
from support.small_models import dense, parse, weights

import tenfuse
from tenfuse.api.session import RunOptions

FEEDS = {"x": weights(3, 8), "bias": weights(3, 1).tolist(), "pick": [2, 0]}


def both(model, configure=lambda options, module: None):
    made = []
    for module in (tenfuse, onnxruntime):
        configure(options := module.SessionOptions(), module)
        made.append(module.InferenceSession(model.SerializeToString(), options))
    return made


def check_alike(sessions, feeds, names=None):
    for ours, expected in zip(*(session.run(names, feeds) for session in sessions), strict=True):
        assert_array_equal(ours, expected, strict=True)


def ports(session):
    listed = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [[(x.name, x.type, x.shape) for x in side] for side in listed]


@pytest.fixture(scope="module")
def sessions():
    model = dense()
    model.producer_name, model.model_version, model.doc_string = "maker", 4, "about"
    model.graph.input[2].type.tensor_type.shape.dim[0].Clear()
    onnx.helper.set_model_props(model, {"character": "a\nb"})
    return both(model)


@pytest.mark.parametrize("names", [None, [], ["picked"], ["picked", "y"]])
def test_run_answers_as_onnxruntime_does(sessions, names):
    check_alike(sessions, FEEDS, names)


def test_a_model_is_described_as_onnxruntime_does(sessions):
    def described(session):
        fields = vars(sessions[0].get_modelmeta())
        return ports(session), {name: getattr(session.get_modelmeta(), name) for name in fields}

    assert described(sessions[0]) == described(sessions[1])


def test_an_unknown_output_is_named(sessions):
    with pytest.raises(tenfuse.InputError, match="no output 'z'"):
        sessions[0].run(["z"], FEEDS)


def test_options_set_threads_and_dims_and_a_missing_provider_warns():
    options = tenfuse.SessionOptions()
    options.intra_op_num_threads = 3
    options.add_free_dimension_override_by_name("n", 3)
    providers = [("CUDAExecutionProvider", {}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        session = tenfuse.InferenceSession(dense().SerializeToString(), options, providers)
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_inputs()[0].shape == list(session._model.inputs[0].shape) == [3, 8]
    assert session._model._resources.threads == 3


def test_arguments_in_the_wrong_place_are_named(sessions):
    with pytest.raises(tenfuse.InputError, match="providers="):
        tenfuse.InferenceSession(dense().SerializeToString(), ["CPUExecutionProvider"])
    for names in ("y", {"x": [1]}):
        with pytest.raises(tenfuse.InputError, match="list of names"):
            sessions[0].run(names, {})


def test_a_sequence_comes_back_as_a_list():
    graph = "pair (float[n] x) => (seq(float[n]) y) { z = Neg(x) y = SequenceConstruct(x, z) }"
    session = tenfuse.InferenceSession(parse(graph).SerializeToString())
    assert session.get_outputs()[0].type == "seq(tensor(float))"
    assert [x.tolist() for x in session.run(None, {"x": [1, 2]})[0]] == [[1, 2], [-1, -2]]


def test_output_shapes_are_inferred_where_the_file_leaves_them_open():
    graph = """g (float[n, 3] x) => (float[a, b] y, float[?, ?] z, float[] twice) {
        y = Neg(x) z = Abs(x) twice = Concat<axis = 0>(x, x)
    }"""
    ours, expected = map(ports, both(parse(graph)))
    assert ours == expected
    assert [shape for *_, shape in ours[1]] == [["a", 3], ["n", 3], [None, 3]]


@pytest.mark.parametrize(
    "changes",
    [{"k": np.float32([2])}, {"speaker": None}, {"unread": None}, {"x": [[1, 2]], "flags": [1, 0]}],
)
def test_feeds_that_onnxruntime_is_lenient_about(changes):
    graph = """g (float[n, 2] x, float k, bool[2] flags, int64[n] unread) => (float[n, 2] y) {
        scaled = Mul(x, k) y = Where(flags, scaled, x)
    }"""
    feeds = {"x": weights(1, 2), "k": np.array(2, "f"), "flags": np.bool([1, 0]), "unread": [1]}
    check_alike(both(parse(graph)), feeds | changes)


def test_sequences_and_optionals_can_be_fed():
    graph = """g (optional(float[n]) x, seq(float[m]) parts) => (bool has, float[k] joined) {
        has = OptionalHasElement(x) joined = ConcatFromSequence<axis = 0>(parts)
    }"""
    sessions, part = both(parse(graph)), weights(1, 3)[0]
    assert ports(sessions[0]) == ports(sessions[1])
    for feeds in ({}, {"x": None}, {"x": part}, {"parts": [part[:1], part]}):
        check_alike(sessions, {"parts": [part, part[:2]]} | feeds)
    assert len(sessions[0]._program.others) == 2


SCALED = "g (float[n, 2] x, float[2] w) => (float[n, 2] y) { z = Mul(x, w) y = Add(z, b) }"
STORED = {"w": np.float32([1, 2]), "b": np.float32([3, 4])}


def test_a_feed_overrides_an_initializer_even_after_pickling():
    ours, expected = both(parse(SCALED, **STORED))
    assert ports(ours) == ports(expected)
    for session in (ours, pickle.loads(pickle.dumps(ours))):
        for more in ({}, {"w": np.float32([5, 6])}, {"w": np.float32([7, 8])}, {"w": None}, {}):
            check_alike([session, expected], {"x": weights(3, 2), **more})


@pytest.mark.parametrize("module", [tenfuse, onnxruntime])
def test_options_override_dims_and_initializers_whoever_made_them(module):
    graph = (
        "g (float[n, m, 2] x, float[k] u) => (float[n, m, 2] y, float[k] v) {y=Add(x,b) v=Neg(u)}"
    )
    model = parse(graph, b=STORED["b"], unchanged=STORED["w"])
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_TIME"
    value = onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([10, 20]))
    options = module.SessionOptions()
    options.add_free_dimension_override_by_name("n", 1)
    options.add_free_dimension_override_by_denotation("DATA_TIME", 3)
    options.add_initializer("b", value)
    session = tenfuse.InferenceSession(model.SerializeToString(), options)
    assert [x.shape for x in session.get_inputs() + session.get_outputs()] == [[1, 3, 2], ["k"]] * 2
    (y,) = session.run(["y"], {"x": weights(3, 2)[None], "u": [1]})
    assert_array_equal(y[0], weights(3, 2) + value.numpy())
    with pytest.raises(tenfuse.InputError, match="axis 1 of the input 'x' is 2"):
        session.run(None, {"x": weights(2, 2)[None], "u": [1]})


@pytest.mark.parametrize(
    "changes",
    [
        {"x": np.ones((3, 8))},
        {"x": weights(3, 7)},
        {"other": weights()},
        {"pick": [9]},
        {"bias": weights(2, 1)},
        {"x": None},
        {"x": ...},
    ],
)
def test_a_failed_call_raises_what_onnxruntime_would(sessions, changes):
    feeds = {name: x for name, x in (FEEDS | changes).items() if x is not ...}
    with pytest.raises((ValueError, theirs.InvalidArgument, theirs.Fail)) as expected:
        sessions[1].run(None, feeds)
    with pytest.raises(expected.type) as caught:
        sessions[0].run(None, feeds)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, tenfuse.InputError) and isinstance(error, expected.type)


@pytest.mark.parametrize(
    ("source", "own", "expected"),
    [
        ("no such file.onnx", tenfuse.ModelError, theirs.NoSuchFile),
        (b"not a model", tenfuse.ModelError, theirs.InvalidProtobuf),
        (3, tenfuse.InputError, TypeError),
        (
            parse("g (float[n] x) => (float[n] y) { y = Unheard(x) }").SerializeToString(),
            tenfuse.UnsupportedError,
            theirs.InvalidGraph,
        ),
    ],
)
def test_a_failed_load_raises_what_onnxruntime_would(source, own, expected):
    for module in (onnxruntime, tenfuse):
        with pytest.raises(expected) as caught:
            module.InferenceSession(source)
    assert isinstance(caught.value, own)


@pytest.fixture(scope="module")
def counting():
    graph = """g (int64 steps, float[4] x) => (float[4] y) {
        y = Loop(steps, "", x) <body = g (int64 i, bool go, float[4] a) => (bool go, float[4] b) {
            b = Cos(a)
        }>
    }"""
    session = tenfuse.InferenceSession(parse(graph).SerializeToString())
    return lambda steps, options: session.run(None, {"steps": steps, "x": [0] * 4}, options)


@pytest.mark.parametrize("kind", [RunOptions, onnxruntime.RunOptions])
def test_terminate_stops_a_call_in_any_thread(counting, kind):
    options, errors = kind(), []

    def endless():
        with pytest.raises(theirs.Fail, match="terminate") as caught:
            counting(1 << 50, options)
        errors.append(caught.value)

    (other := threading.Thread(target=endless, daemon=True)).start()
    threading.Timer(0.15, setattr, (options, "terminate", True)).start()
    endless()
    other.join(30)
    endless()  # which does not start
    assert [isinstance(error, tenfuse.Error) for error in errors] == [True] * 3
    options.terminate = False
    assert counting(1, options)[0].tolist() == [1] * 4


def test_ctrl_c_still_stops_a_call_with_run_options(counting):
    main = threading.main_thread().ident
    threading.Timer(0.15, signal.pthread_kill, (main, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        counting(1 << 50, RunOptions())


def test_shrinking_the_arena_gives_the_workspace_back(sessions):
    held, options = sessions[0]._model._resources.workspaces._idle, RunOptions()
    sessions[0].run(None, FEEDS, options)
    assert held
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    sessions[0].run(None, FEEDS, options)
    assert not held


def test_run_async_calls_back_with_outputs_or_an_error(sessions):
    answers = queue.Queue()
    sessions[0].run_async(["y"], FEEDS, lambda *given: answers.put(given), "mine")
    (y,), data, error = answers.get(timeout=30)
    assert (y.shape, data, error) == ((3, 5), "mine", "")
    sessions[0].run_async(["y"], {}, lambda *given: answers.put(given), None)
    assert "missing" in answers.get(timeout=30)[2]


def test_a_profile_and_the_graph_are_written_on_request(tmp_path):
    options = tenfuse.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    session = tenfuse.InferenceSession(dense().SerializeToString(), options)
    check_alike([session, onnxruntime.InferenceSession(tmp_path / "optimized.onnx")], FEEDS)
    with open(session.end_profiling()) as file:
        assert [event["name"] for event in json.load(file)] == ["model_run"]


def test_placeholders_for_the_other_arm_need_no_second_compile():
    graph = """g (bool cached, float[n, 2] x, float[n, 2] cache) => (float[n, 2] y) {
        y = If(cached) <
            then_branch = old () => (float[n, 2] a) { a = Add(x, cache) },
            else_branch = new () => (float[n, 2] b) { b = Neg(x) }
        >
    }"""
    sessions, x = both(parse(graph)), weights(3, 2)
    assert ports(sessions[0]) == ports(sessions[1])
    check_alike(sessions, {"cached": np.array(False), "x": x, "cache": x[:0]})
    check_alike(sessions, {"cached": np.array(True), "x": x, "cache": x})
    assert len(sessions[0]._model._variants.made) == 1


def test_a_saved_file_opens_as_the_session_of_its_source(tmp_path, monkeypatch):
    model = dense()
    onnx.helper.set_model_props(model, {"character": "a"})
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "rows + 0"
    onnx.save(model, source := tmp_path / "model.onnx")
    tenfuse.compile(source).save(saved := tmp_path / "saved.onnx")
    monkeypatch.setenv("CC", "missing")
    expected = onnxruntime.InferenceSession(source)
    for given in (saved, str(saved), saved.read_bytes()):
        session = tenfuse.InferenceSession(given)
        check_alike([session, expected], FEEDS)
        assert ports(session) == ports(expected)
        assert session.get_modelmeta().custom_metadata_map == {"character": "a"}
    assert tenfuse.InferenceSession(saved)._model_path == str(saved)


def test_a_saved_file_cannot_have_its_initializers_overridden(tmp_path):
    tenfuse.compile(parse(SCALED, **STORED)).save(saved := tmp_path / "model.tenfuse")
    with pytest.raises(tenfuse.InputError, match="'w' is a constant of the saved model"):
        tenfuse.InferenceSession(saved).run(None, {"x": weights(3, 2), "w": STORED["w"]})


class Pickable(tenfuse.InferenceSession):
    """As insightface has it."""

    def __init__(self, model_path, **keywords):
        super().__init__(model_path, **keywords)
        self.model_path = model_path

    def __getstate__(self):
        return {"model_path": self.model_path, "providers": self.get_providers()}

    def __setstate__(self, state):
        self.__init__(state["model_path"], providers=state["providers"], provider_options=[{}])


def test_a_subclass_finds_the_attributes_that_it_reads(tmp_path, sessions):
    onnx.save(dense(), path := tmp_path / "model.onnx")
    session = pickle.loads(pickle.dumps(Pickable(path)))
    session.disable_fallback()
    assert session._providers == sessions[1]._providers
    assert session._provider_options == sessions[1]._provider_options
    check_alike([session, sessions[1]], FEEDS)
