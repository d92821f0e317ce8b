import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper
from support.onnx_text import floats, parse, run

from tenfuse import Dim, InputError, ModelError, UnsupportedError
from tenfuse.frontends.known import NeedsShapes, NeedsValues
from tenfuse.frontends.onnx import import_onnx, list_problems
from tenfuse.ir import graph as g
from tenfuse.ir.evaluate import evaluate

X = floats(2, 3)
PAIR = parse("(float[n, 3] x, float[n, 3] z) => (float[n, 3] y) { a = Relu(x) y = Add(a, z) }")


def test_shape_arithmetic_folds_into_sizes():
    graph = import_onnx(
        parse("""(float[b, s, 12] x) => (float[b, s, 3, 4] y)
            <int64 zero = {0}, int64 one = {1}, int64[1] front = {0}, int64[2] heads = {3, -1}> {
            shape = Shape(x)
            b = Gather(shape, zero)
            s = Gather(shape, one)
            rows = Mul(b, s)
            row = Unsqueeze(rows, front)
            target = Concat<axis = 0>(row, heads)
            y = Reshape(x, target)
        }""")
    )
    assert [type(node.primitive) for node in graph.nodes] == [g.Input, g.Reshape]
    assert str(graph.signature.outputs[0].shape) == "(n0*n1, 3, 4)"


def test_what_shapes_says_of_a_named_dim_holds_for_every_input():
    signature = import_onnx(PAIR, {"z": (Dim("rows", max=9, typical=5), 3)}).signature
    assert [(symbol.label, symbol.typical) for symbol in signature.symbols] == [("rows", 5)]
    assert [str(x.shape) for x in import_onnx(PAIR, {"x": (2, 3)}).signature.inputs] == [
        "(2, 3)"
    ] * 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shapes": {"w": (1,)}}, "the inputs are 'x', 'z'"),
        ({"shapes": {"x": (2, 4)}}, "the model takes"),
        ({"shapes": {"x": (2,)}}, "the model takes"),
        ({"shapes": {"x": (-1, 3)}}, "Give a tuple"),
        ({"shapes": {"x": "n3"}}, "Give a tuple"),
        ({"shapes": [(2, 3)]}, "must be a dict"),
        ({"outputs": "y"}, "list of one or more names"),
        ({"outputs": []}, "list of one or more names"),
        ({"outputs": ["yy"]}, "Did you mean 'y'"),
        ({"constants": {"w": 1}}, "the inputs are"),
        ({"constants": {"x": np.ones((2, 4))}}, "the model takes"),
        ({"constants": {"x": "text"}}, "not an array of float32"),
    ],
)
def test_a_mistaken_option_is_explained(options, cause):
    with pytest.raises(InputError, match=cause):
        import_onnx(PAIR, **options)


def test_outputs_trims_before_operators_are_checked():
    model = parse("(float[n, 3] x, string z) => (float y) { a = Relu(x) y = local.Odd(a, z) }")
    graph = import_onnx(model, outputs=["a"])
    assert [port.name for port in graph.signature.inputs] == ["x"]
    assert_array_equal(evaluate(graph, {"x": X})["a"], np.maximum(X, 0))


def test_constants_decides_a_branch_before_its_operators_are_checked():
    model = parse("""(float[n, 3] x, int64 rate) => (float[n, 3] y) <int64 high = {16000}> {
        odd = local.Odd(x)
        fast = Equal(rate, high)
        y = If(fast) <then_branch = a () => (float[n, 3] r) { r = Neg(x) },
                      else_branch = b () => (float[n, 3] r) { r = local.Other(odd) }>
    }""")
    assert_array_equal(evaluate(import_onnx(model, constants={"rate": 16000}), {"x": X})["y"], -X)
    with pytest.raises(UnsupportedError, match=r"(?s)Odd.*Other"):
        import_onnx(model, constants={"rate": 8000})
    with pytest.raises(InputError, match="int64 cannot hold"):
        import_onnx(model, constants={"rate": 0.5})


def test_an_initializer_listed_as_an_input_is_a_constant_unless_asked_for():
    model = parse("(float[2, 3] x, float[2, 3] w) => (float[2, 3] y) { y = Add(x, w) }", w=X)
    assert_array_equal(run(model, x=X), X + X)
    assert_array_equal(evaluate(import_onnx(model, constants={"w": -X}), {"x": X})["y"], 0)
    assert len(import_onnx(model, {"w": (2, 3)}).signature.inputs) == 2


def test_everything_unsupported_is_listed_at_once():
    model = parse("""(float[3] x, string[1] s) => (float[3] y, string[1] t) {
        [first] a = local.Odd(x)
        b = Relu(a)
        c = local.Odd(b)
        d = Relu<strange = 1>(c)
        e = Cast<to = 17>(x)
        y = Sum(d, e)
        t = StringNormalizer(s)
    }""")
    assert [str(problem) for problem in list_problems(model)] == [
        "the input 's': strings are not supported",
        "Odd: this operator of the domain 'local' is not supported (at 'first' and 1 more)",
        "Relu: the attribute 'strange' is not supported (at 'Relu_3')",
        "Cast: the element type float8_e4m3fn is not supported (at 'Cast_4')",
        "StringNormalizer: this operator of opset 18 is not supported (at 'StringNormalizer_6')",
    ]
    with pytest.raises(UnsupportedError, match=r"(?s)'s'.*Odd.*strange.*float8.*Normalizer"):
        import_onnx(model)


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(UnsupportedError, match="opset 99 is newer"):
        import_onnx(parse("(float[3] x) => (float[3] y) { y = Relu(x) }", 99))


def test_inputs_that_decide_an_axis_or_a_rank_are_named_together():
    model = parse("""(float[2, 3] x, int64[1] a, int64[1] b) => (float[?] y, float[?] z) {
        y = ReduceSum(x, a)
        z = Unsqueeze(x, b)
    }""")
    with pytest.raises(NeedsValues) as raised:
        import_onnx(model)
    assert raised.value.names == ("a", "b")
    with pytest.raises(NeedsShapes, match="'x'"):
        import_onnx(parse("(float[] x) => (float[] y) { y = Relu(x) }"))


def test_nodes_may_come_in_any_order():
    model = parse("(float[2, 3] x) => (float[2, 3] y) { y = Neg(b) b = Add(a, a) a = Relu(x) }")
    assert_array_equal(run(model, x=X), -2 * np.maximum(X, 0))


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("a = Add(x, y) y = Neg(a)", "depends on itself"),
        ("y = Neg(x) y = Relu(x)", "two nodes produce"),
        ("y = Neg(a)", "nothing produces"),
        ("y = Add(x)", "do not fit"),
        ("a, y = Neg(x)", "no output number 1"),
        ("y = Softmax<axis = 1.5>(x)", "must be of type INT"),
        ("y = Softmax<axis = 2>(x)", "no axis 2"),
        ("s = SequenceConstruct(x) y = Neg(s)", "wrong kind of value"),
        ("y = MatMul(x, x)", "MatMul 'MatMul_0': cannot multiply"),
        ("i = Constant<value_int = 2>() y = Gather(x, i)", "index 2 is out of range"),
    ],
)
def test_a_model_that_contradicts_itself_is_refused(nodes, cause):
    with pytest.raises(ModelError, match=cause):
        import_onnx(parse(f"(float[2, 3] x) => (float[2, 3] y) {{ {nodes} }}"))


FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'


def test_a_function_takes_attributes_defaults_and_optional_inputs():
    model = parse(f"""(float[2, 3] x) => (float[2, 3] y) <float top = {{0.25}}> {{
            [one] a = local.Outer<slope = 2.0>(x)
            [two] y = local.Leaky(a, top)
        }}
        {FUNCTION} Outer <slope> (x) => (y) {{ y = local.Leaky<alpha: float = @slope>(x) }}
        {FUNCTION} Leaky <alpha: float = 0.5> (x, high) => (y) {{
            a = LeakyRelu<alpha: float = @alpha>(x)
            y = Clip(a, , high)
        }}""")
    assert_array_equal(run(model, x=X), np.minimum(X, 0.25))
    names = [source.name for source in import_onnx(model).signature.sources]
    assert names == [
        "one/Leaky_0/LeakyRelu_0",
        "one/Leaky_0/Clip_1",
        "two/LeakyRelu_0",
        "two/Clip_1",
    ]


def test_the_standard_body_of_an_operator_counts_as_that_one_operator():
    graph = import_onnx(parse("(float[2, 3] x) => (float[2, 3] y) { y = SwiGLU(x, x) }", 28))
    assert [source.kind for source in graph.signature.sources] == ["SwiGLU"]


def test_functions_that_multiply_or_recurse_are_refused_without_expanding():
    calls = "".join(
        f"{FUNCTION} F{n} (x) => (y) {{ a = local.F{n + 1}(x) y = local.F{n + 1}(a) }}"
        for n in range(28)
    )
    text = f"(float x) => (float y) {{ y = local.F0(x) }} {calls} {FUNCTION} F28 (x) => (y)"
    with pytest.raises(UnsupportedError, match="more than 500000 nodes"):
        import_onnx(parse(text + "{ y = Neg(x) }"))
    with pytest.raises(UnsupportedError, match="calls itself"):
        import_onnx(parse(text + "{ y = local.F27(x) }"))


@pytest.mark.parametrize(("shape", "cause"), [([1] * 25, "24 axes"), ([1 << 31] * 2, "too large")])
def test_a_tensor_past_the_limits_is_refused(shape, cause):
    with pytest.raises(UnsupportedError, match=cause):
        import_onnx(parse("(float x) => (float y) { y = Expand(x, s) }", s=np.int64(shape)))


def test_a_long_chain_needs_no_deep_recursion():
    model = parse("(float[2, 3] v0) => (float[2, 3] v3000) { }")
    model.graph.node.extend(helper.make_node("Neg", [f"v{n}"], [f"v{n + 1}"]) for n in range(3000))
    assert_array_equal(run(model, v0=X), X)


def test_a_sequence_output_comes_item_by_item():
    model = parse("(float[2, 3] x) => (seq(float[3]) y) { y = SplitToSequence<keepdims = 0>(x) }")
    results = evaluate(import_onnx(model), {"x": X})
    assert list(results) == ["y[0]", "y[1]"]
    assert_array_equal(results["y[1]"], X[1])


def test_the_callers_message_is_left_as_it_was():
    model = onnx.ModelProto.FromString(PAIR.SerializeToString())
    import_onnx(model, {"x": (2, 3)}, ["a"], {"z": X})
    assert model == PAIR
