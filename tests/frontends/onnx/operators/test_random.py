import numpy as np
import pytest
from onnx import parser
from support.one_node import OneNode, fixed

import tenfuse
from tenfuse.base.dtypes import DType
from tenfuse.frontends import known
from tenfuse.frontends.builder import Builder
from tenfuse.frontends.composites.random import threefry
from tenfuse.frontends.onnx import import_onnx
from tenfuse.ir.evaluate import evaluate

MANY = np.zeros((200, 100), np.float32)


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        ((0, 0), (0, 0), [0x6B200159, 0x99BA4EFE]),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), [0xC4923A9C, 0x483DF7A0]),
    ],
)
def test_the_generator_gives_the_known_answers_of_threefry(key, counter, expected):
    builder = Builder()
    key, counter = ([builder.constant(x, DType.UINT32) for x in pair] for pair in (key, counter))
    words = threefry(key, *counter)
    assert [known.value(word) for word in words] == expected


def test_uniform_draws_fill_their_range_evenly():
    (y,) = OneNode("RandomUniformLike", MANY, low=2.0, high=6.0).run()
    counts, _ = np.histogram(y, 4, (2, 6))
    assert counts.sum() == y.size
    np.testing.assert_allclose(counts / y.size, 0.25, atol=0.015)


def test_normal_draws_have_their_moments_and_tails():
    (y,) = OneNode("RandomNormal", shape=[200, 100], mean=3.0, scale=2.0).run()
    np.testing.assert_allclose([y.mean(), y.std()], [3, 2], atol=0.05)
    assert np.mean(abs(y - 3) > 4) == pytest.approx(0.0455, abs=0.006)


def test_only_equal_seeds_draw_alike():
    text = """<ir_version: 10, opset_import: ["": 21]>
        draws () => (float a, float b, float c, float d, float e) {
            a = RandomNormal<shape = [999]>()
            b = RandomNormal<shape = [999]>()
            c = RandomNormal<shape = [999], seed = 1.5>()
            d = RandomNormal<shape = [999], seed = 1.5>()
            e = RandomNormal<shape = [999], seed = 1.25>()
        }"""
    draws = list(evaluate(import_onnx(parser.parse_model(text)), {}).values())
    expected = np.eye(5)
    expected[2, 3] = expected[3, 2] = 1
    np.testing.assert_allclose(np.corrcoef(draws), expected, atol=0.12)


def test_bernoulli_follows_its_chances():
    (y,) = OneNode("Bernoulli", np.tile(np.float32([0, 0.3, 1]), (9999, 1))).run()
    assert y.mean(0).tolist() == [0, pytest.approx(0.3, abs=0.02), 1]


def test_multinomial_follows_its_logits():
    logits = np.float32([[-np.inf, 0, np.log(3), -np.inf]])
    (y,) = OneNode("Multinomial", logits, sample_size=9999).run()
    shares = np.bincount(y[0], minlength=4) / y.size
    assert shares.tolist() == [0, pytest.approx(0.25, abs=0.02), pytest.approx(0.75, abs=0.02), 0]


@pytest.mark.parametrize(("training", "share"), [(True, 0.75), (False, 1)])
def test_dropout_scales_what_it_keeps(training, share):
    y, kept = OneNode("Dropout", MANY + 3, fixed(0.25), np.array(training), outputs=2).run()
    assert kept.mean() == pytest.approx(share, abs=0.015)
    np.testing.assert_allclose(y, kept * 3 / share, rtol=1e-6)


@pytest.mark.slow
def test_compiled_code_draws_the_same_bits():
    node = OneNode("RandomUniformLike", MANY[:7, :37], seed=2.0)
    (y,) = tenfuse.compile(node.model()).run(node.feeds).values()
    np.testing.assert_array_equal(y, node.run()[0])
