import pytest
from support.programs import Program, normal

from tenfuse.frontends.composites.convolution import Slide, convolve
from tenfuse.frontends.composites.sampling import grid_sample


def stored_inputs(program):
    return [
        [x.value for x in stage.shape] for stage in program.stages.stages if stage.reads == ("in0",)
    ]


@pytest.mark.parametrize("channels", [3, 20])
def test_a_convolution_reads_many_channels_from_a_transposed_copy(channels):
    def layer(x):
        weights = x.builder.constant(normal(16, channels, 3, 2))
        return convolve(x, weights, None, [Slide(3, 2, 1, 1, 1), Slide(2)])

    program = Program(layer, (2, channels, 9, 11))
    assert stored_inputs(program) == [[2, 9, 11, 20]] * (channels == 20)
    program.check(normal(2, channels, 9, 11))


def test_so_does_a_gather_of_pixels_unless_it_takes_few():
    def sampled(points):
        def sample(x, grid):
            return grid_sample(x, grid, "linear", "zeros", corners=False)

        return Program(sample, (2, 20, 9, 11), (2, points, 3, 2))

    assert stored_inputs(sampled(2)) == []
    program = sampled(12)
    assert stored_inputs(program) == [[2, 9, 11, 20]]
    program.check(normal(2, 20, 9, 11), normal(2, 12, 3, 2))
