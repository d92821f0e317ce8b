from hypothesis import given
from hypothesis import strategies as st
from support.memory_programs import LENGTH, SYMBOLIC_SIZES, at

from tenfuse.expr import maximum
from tenfuse.memory.compare_sizes import covers, largest


def test_a_covered_size_leaves_the_maximum():
    assert largest([LENGTH * 64, LENGTH * 128, LENGTH * LENGTH]) is maximum(
        LENGTH * 128, LENGTH * LENGTH
    )


def test_numbers_alone_prove_nothing():
    assert not covers(LENGTH * 10**9, LENGTH * LENGTH)


@given(st.lists(st.sampled_from(SYMBOLIC_SIZES)), st.integers(0, 99), st.integers(0, 999))
def test_the_largest_is_the_maximum_at_every_shape(sizes, batch, length):
    values = [size.evaluate(at(batch, length)) for size in sizes]
    assert largest(sizes).evaluate(at(batch, length)) == max(values, default=0)
