import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from support.small_models import parse, weights

import tenfuse
from tenfuse.api.session.values import OrtValue

GRAPH = """step (float[n, 2] x, float[past, 2] cache) => (float[n, 2] y, float[total, 2] present) {
    y = Neg(x)
    present = Concat<axis = 0>(cache, x)
}"""
X = weights(3, 2)


@pytest.fixture(scope="module", params=[(tenfuse, OrtValue), (onnxruntime, onnxruntime.OrtValue)])
def engine(request):
    """What a test expects of tenfuse, it also expects of onnxruntime."""
    module, value = request.param
    return module.InferenceSession(parse(GRAPH).SerializeToString()), value


def test_a_value_shares_its_array(engine):
    array = X.copy()
    value = engine[1].ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([3, 2], "tensor(float)", 1)
    assert (value.data_ptr(), value.tensor_size_in_bytes()) == (array.ctypes.data, 24)
    assert (value.device_name(), value.is_tensor(), value.has_value()) == ("cpu", True, True)
    value.update_inplace(-X)
    for view in (array, value.numpy(), np.asarray(value)):
        assert_array_equal(view, -X)
    with pytest.raises(RuntimeError):
        value.update_inplace(X[:1])
    with pytest.raises(RuntimeError):
        engine[1].ortvalue_from_numpy(array, "cuda")


def test_outputs_come_in_the_order_of_binding_and_feed_the_next_step(engine):
    """As onnx-asr calls."""
    session, value = engine
    cache = value.ortvalue_from_numpy(X[:0])
    for _ in range(2):
        binding = session.io_binding()
        binding.bind_cpu_input("x", X)
        binding.bind_ortvalue_input("cache", cache)
        binding.bind_output("present", "cpu", 0)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        cache, y = binding.get_outputs()
    assert_array_equal(cache.numpy(), np.concatenate([X, X]))
    assert_array_equal(binding.copy_outputs_to_cpu()[1], -X)
    (again,) = session.run_with_ort_values(["y"], {"x": y, "cache": cache})
    assert_array_equal(again.numpy(), X)
    assert_array_equal(session.run(["y"], {"x": y, "cache": cache})[0], X)


@pytest.mark.parametrize("element_type", [np.float32, 1])
def test_addresses_are_read_and_written_at_each_run(engine, element_type):
    """As optimum calls."""
    (session, value), x, y = engine, X.copy(), np.zeros_like(X)
    binding, present = session.io_binding(), value.ortvalue_from_shape_and_type([3, 2], np.float32)
    binding.bind_input("x", "cpu", 0, element_type, x.shape, x.ctypes.data)
    binding.bind_input("cache", "cpu", 0, element_type, (0, 2), x.ctypes.data)
    binding.bind_output("y", "cpu", 0, element_type, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("present", present)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_array_equal(y, -x)
        assert_array_equal(present.numpy(), x)
    assert binding.get_outputs()[0].data_ptr() == y.ctypes.data


def test_mistakes_in_a_binding_are_runtime_errors(engine):
    session, value = engine
    binding = session.io_binding()
    with pytest.raises(RuntimeError, match="other"):
        binding.bind_cpu_input("other", X)
    binding.bind_cpu_input("x", X)
    binding.bind_cpu_input("cache", X)
    with pytest.raises(RuntimeError, match="output"):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("y", value.ortvalue_from_numpy(X[:2].copy()))
    with pytest.raises(RuntimeError, match="shape"):
        session.run_with_iobinding(binding)


def test_an_output_may_be_bound_to_the_memory_of_an_input():
    session = tenfuse.InferenceSession(parse(GRAPH).SerializeToString())
    binding, x = session.io_binding(), OrtValue.ortvalue_from_numpy(X.copy())
    binding.bind_ortvalue_input("x", x)
    binding.bind_cpu_input("cache", X)
    binding.bind_ortvalue_output("y", x)
    binding.bind_output("present")
    session.run_with_iobinding(binding)
    assert_array_equal(x.numpy(), -X)
    assert_array_equal(binding.get_outputs()[1].numpy(), np.concatenate([X, X]))
