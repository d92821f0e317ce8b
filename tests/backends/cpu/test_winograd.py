import numpy as np
import pytest
from support.programs import Program, normal

from tenfuse.frontends.composites.convolution import Slide, convolve
from tenfuse.frontends.composites.pooling import max_pool


def convolution(dims, slides, taps=(3, 3), outputs=80, groups=1):
    weights = normal(outputs, dims[1] // groups, *taps)
    return Program(lambda x: convolve(x, x.builder.constant(weights), None, slides, groups), dims)


def squares(program):
    """The size of the squares of each product that sums over the channels alone."""
    stages = program.stages
    stages.verify()
    products = [x for x in stages.stages if x.factors and len(x.inner_axes) == 1]
    return [x.shape[-2].value - 2 for x in products]


def test_free_sizes_and_uneven_padding():
    slides = [Slide(3, before=1, after=1), Slide(3, before=0, after=2)]
    program = convolution(("batch", 64, "height", "width"), slides)
    assert squares(program) == [4]
    for shape in ((1, 64, 1, 1), (2, 64, 9, 14), (1, 64, 8, 5)):
        program.check(normal(*shape))


def test_a_small_image_without_padding_takes_small_squares():
    program = convolution((1, 256, 9, 10), [Slide(3), Slide(3)], outputs=128)
    assert squares(program) == [2]
    program.check(normal(1, 256, 9, 10))


def test_a_pool_that_follows_does_not_cut_the_windows():
    def pooled(x):
        y = convolve(x, x.builder.constant(normal(48, 32, 3, 3)), None, [Slide(3, 1, 1, 1, 1)] * 2)
        return max_pool(y, [Slide(2, stride=2)] * 2)

    program = Program(pooled, (1, 32, 40, 48))
    assert squares(program) == [4]
    program.check(normal(1, 32, 40, 48))


@pytest.mark.parametrize(
    "near_miss",
    [
        {"slides": [Slide(3, stride=2), Slide(3)]},
        {"slides": [Slide(3), Slide(3, dilation=2)]},
        {"slides": [Slide(3), Slide(5)], "taps": (3, 5)},
        {"slides": [Slide(3), Slide(3)], "groups": 2},
    ],
)
def test_other_windows_stay_plain_sums(near_miss):
    assert not squares(convolution((1, 128, 40, 44), **near_miss))


def test_whole_weights_keep_sums_of_whole_numbers_exact():
    weights, slides = np.round(4 * normal(80, 64, 3, 3)), [Slide(3, before=1, after=1)] * 2
    program = Program(
        lambda x: convolve(x, x.builder.constant(weights), None, slides), (1, 64, 24, 24)
    )
    assert squares(program) == []
    program.check(np.round(9 * normal(1, 64, 24, 24)), tolerance=0)


def test_transformed_filters_are_held_only_packed():
    program = convolution((1, 64, 24, 24), [Slide(3, before=1, after=1)] * 2)
    assert squares(program) == [4]
    assert not any(isinstance(x, np.ndarray) for x in program.part.program.constants.values())
