import pytest
from support.programs import Program, normal

from tenfuse.frontends.composites.convolution import Slide, convolve


def convolution(dims, slides, taps=(3, 3), outputs=80, groups=1):
    weights = normal(outputs, dims[1] // groups, *taps)
    return Program(lambda x: convolve(x, x.builder.constant(weights), None, slides, groups), dims)


def transforms(program):
    return [name for name in program.stages.constants if name.startswith("spread")]


def test_free_sizes_and_uneven_padding():
    slides = [Slide(3, before=1, after=1), Slide(3, before=0, after=2)]
    program = convolution(("batch", 64, "height", "width"), slides)
    assert transforms(program) == ["spread4"]
    for shape in ((1, 64, 1, 1), (2, 64, 9, 14), (1, 64, 8, 5)):
        program.check(normal(*shape))


def test_a_small_image_without_padding_takes_small_squares():
    program = convolution((1, 256, 9, 10), [Slide(3), Slide(3)], outputs=128)
    assert transforms(program) == ["spread2"]
    program.check(normal(1, 256, 9, 10))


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
    assert not transforms(convolution((1, 128, 40, 44), **near_miss))
