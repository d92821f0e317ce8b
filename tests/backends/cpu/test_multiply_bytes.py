import numpy as np
import pytest
from support.programs import Program, normal

from tenfuse.backends.cpu.multiply_bytes import multiply_bytes
from tenfuse.base.dtypes import DType
from tenfuse.frontends import views
from tenfuse.frontends.composites.convolution import Slide, convolve
from tenfuse.frontends.composites.matmul import matmul
from tenfuse.frontends.composites.quantization import dequantize, spread
from tenfuse.ir import graph as g
from tenfuse.ir.evaluate import evaluate
from tenfuse.system.target import named_target


def any_bytes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def real(x, zero, axis=None):
    """With one scale, or one for each place along `axis`."""
    scales = 0.01 + abs(normal(1 if axis is None else x.shape[axis].value))
    scale = spread(x.builder.constant(scales), x, axis or 0)
    return dequantize(x, scale, x.builder.constant(np.array(zero, x.dtype.numpy)))


def convolution(dtype, zero, **options):
    def layer(x):
        weights = real(x.builder.constant(any_bytes(np.int8, 24, 8, 3, 3)), 0, axis=0)
        slides = [Slide(3, before=1, after=2), Slide(3, stride=2, before=1)]
        return convolve(real(x, zero), weights, None, slides, groups=2)

    return Program(layer, (dtype, ("batch", 16, "height", 9)), **options)


def product(x_axis=None, w_axis=0, w_zero=128, depth=32):
    def layer(x):
        weights = real(x.builder.constant(any_bytes(np.uint8, 20, depth)), w_zero, w_axis)
        return matmul(real(x, 7, x_axis), views.transpose(weights, [1, 0]))

    return Program(layer, (DType.INT8, ("batch", 5, depth)))


def summed_type(program, operand, x):
    graph = multiply_bytes(program.graph, operand)
    graph.verify()
    (wanted,), (found,) = (evaluate(each, {"x0": x}).values() for each in (program.graph, graph))
    np.testing.assert_allclose(found, wanted, 0, 1e-6 * abs(wanted).max(), strict=True)
    (dtype,) = (node.dtype for node in graph.nodes if isinstance(node.primitive, g.Contract))
    return dtype


@pytest.mark.parametrize("operand", [DType.UINT8, DType.INT8])
def test_quantized_operands_are_multiplied_as_integers(operand):
    for dtype, zero in (np.uint8, 0), (np.uint8, 200), (np.int8, -128), (np.int8, 3):
        program = convolution(DType.of(np.dtype(dtype)), zero)
        assert summed_type(program, operand, any_bytes(dtype, 2, 16, 5, 9)) is DType.INT32
    assert summed_type(product(), operand, any_bytes(np.int8, 3, 5, 32)) is DType.INT32


@pytest.mark.parametrize(
    "near_miss", [{"x_axis": 2}, {"x_axis": 1}, {"w_axis": 1}, {"w_zero": 100}, {"depth": 30}]
)
def test_other_products_stay_in_floats(near_miss):
    x = any_bytes(np.int8, 3, 5, near_miss.get("depth", 32))
    assert summed_type(product(**near_miss), DType.UINT8, x) is DType.FLOAT32


def test_padding_with_a_zero_point_still_takes_four_bytes_at_a_time():
    program = convolution(DType.INT8, 3, target=named_target("x86-64-v4+vnni"))
    (stage,) = (x for x in program.stages.stages if x.factors)
    assert all(factor.operand in stage.loads for factor in stage.factors)
    convolution(DType.INT8, 3).check(any_bytes(np.int8, 2, 16, 5, 9))
