from tenfuse.base.dtypes import DType
from tenfuse.expr import constant, less
from tenfuse.expr.value import InRange, Lookup, axis, load

i, j = axis("i", 8).index, axis("j", 6).index


def test_a_guard_settles_a_division():
    assert load(DType.FLOAT32, "x", (i // 4,), less(3, i)).index == (constant(1),)


def test_an_index_that_is_looked_up_keeps_its_guard_under_a_like_one():
    """It is read first, whatever the outer guard says."""
    place, rows = load(DType.INT64, "places", (i,), less(i, 5)), constant(10)
    guard = less(i, 5) * InRange(place, rows, 0).index
    element = load(DType.FLOAT32, "table", (Lookup(place, rows).index * 3 + j // 2,), guard)
    assert element.loads == (place, element)


def test_a_long_chain_of_lookups_has_a_short_text():
    """Each step names the one before it twice."""
    rows, places = constant(10), []
    for table in ("a", "b"):
        place = load(DType.INT64, table, (i,))
        for _ in range(40):
            place = load(
                DType.INT64, "next", (Lookup(place, rows).index,), InRange(place, rows, 0).index
            )
        places.append(str(place))
    assert places[0] != places[1] and len(places[0]) < 2000
