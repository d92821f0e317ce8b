from support.programs import Program, normal

from tenfuse.frontends.composites.convolution import Slide, convolve
from tenfuse.frontends.composites.normalization import group_norm


def normalized(groups):
    def layer(x):
        weights, scale, bias = map(x.builder.constant, (normal(96, 8, 1, 1), *normal(2, 96)))
        return group_norm(convolve(x, weights, None, [Slide(1)] * 2), groups, scale, bias, 1e-5)

    return Program(layer, ("batch", 8, "height", 40))


def test_small_groups_of_channels_share_a_vector():
    program = normalized(groups=32)
    for plan in program.plans:
        for nest in plan.nests:
            if 40 in (plan.lengths[axis] for axis in (*nest.axes, *nest.inner)):
                assert plan.lengths[nest.lane] >= 40
    for shape in (1, 8, 1, 40), (2, 8, 13, 40):
        program.check(normal(*shape))


def test_groups_of_whole_vectors_are_left_alone():
    assert len(normalized(groups=3).stages.stages) < len(normalized(groups=32).stages.stages)
